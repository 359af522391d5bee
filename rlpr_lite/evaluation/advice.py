"""What a trial's findings mean, in plain words."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rlpr_lite.config import METHOD_NAMES
from rlpr_lite.evaluation.results import Summary
from rlpr_lite.evaluation.ungraded import REMEDY, Ungraded

LITTLE_ACCURACY, SOME_ACCURACY, NEAR_CEILING = 0.05, 0.10, 0.95


@dataclass(frozen=True)
class DataFacts:
    rows: int
    reference_tokens: tuple[int, int]  # median and longest
    duplicates: int  # rows beyond the first of their group
    given_away: float  # share of rows whose answer stands in the question
    commonest_answer: float  # share of rows that have it
    labels: int = 0  # if the answers come from a small set
    groups: int = 0  # of rows that give each other away
    worked: int = 0  # rows with a worked solution


@dataclass(frozen=True)
class Trial:
    base: Summary | Ungraded
    r: float
    r_base: float
    lifted: float  # share of responses whose reasoning raises r above r′
    usable: float  # share of groups whose rewards differ enough to learn from
    reward_auc: float | None  # of r, against the grades

    @property
    def often_cut_off(self) -> bool:
        return (self.base.cut_off or 0) > 0.5


@dataclass(frozen=True)
class Prospect:
    method: str = "rlpr"  # that `train` would take
    best_prompt: tuple[str, float] | None = None  # its name and accuracy
    fine_tuned: float | None = None  # the accuracy after a short trial


@dataclass(frozen=True)
class Cost:
    step_seconds: float
    minutes: float  # of a whole run, evaluation included
    gigabytes: float  # weights included


def prompt_table(prompts: Sequence[Mapping[str, Any]]) -> str:
    lines = [f"{'prompt, on {rows} rows'.format(**prompts[0]):22}accuracy  tokens  cut off  budget"]
    row = "{template:22}{accuracy:8.0%}{mean_tokens:8.0f}{cut_off:9.0%}{max_new_tokens:8}"
    return "\n".join(lines + [row.format(**each) + "  ← for training" * each["chosen"] for each in prompts])


def _accuracy_findings(base: Summary | Ungraded) -> list[tuple[str, str]]:
    if isinstance(base, Ungraded):
        return [("accuracy", base.outcome)]
    return [
        ("accuracy", f"{base.accuracy:.0%} (95% CI {base.low:.0%} to {base.high:.0%})"),
        ("solved at least once", f"{base.pass_at_k[max(base.pass_at_k)]:.0%}"),
    ]


def findings(trial: Trial, data: DataFacts, cost: Cost, prospect: Prospect) -> list[tuple[str, str]]:
    base, tuned = trial.base, prospect.fine_tuned
    return [
        ("method", METHOD_NAMES[prospect.method]),
        *([("after a short fine-tuning", f"{tuned:.0%}")] if tuned is not None else []),
        ("tried", f"{base.problems} of {data.rows:,} rows, {base.samples} samples each"),
        *_accuracy_findings(base),
        (
            "r with reasoning, r′ without",
            f"{trial.r:.2f}, {trial.r_base:.2f}; higher in {trial.lifted:.0%} of responses",
        ),
        (
            "r tells right from wrong",
            "unknown" if trial.reward_auc is None else f"ROC-AUC {trial.reward_auc:.2f}",
        ),
        ("groups whose rewards differ", f"{trial.usable:.0%}"),
        ("responses", f"{base.mean_tokens:.0f} tokens; {base.cut_off:.0%} cut off"),
        ("references", "{} tokens, at most {}".format(*data.reference_tokens)),
        ("independent groups of rows", f"{data.groups:,}"),
        ("answer stands in the question", f"{data.given_away:.0%}"),
        ("commonest answer", f"{data.commonest_answer:.0%} of rows"),
        ("time", f"{cost.step_seconds:.1f} s a step, about {cost.minutes:.0f} min in all"),
        ("memory", f"up to {cost.gigabytes:.1f} GB"),
    ]


def outlook(trial: Trial, data: DataFacts, prospect: Prospect) -> tuple[str, str]:
    """Whether training is "likely", "uncertain" or "unlikely" to help, and why."""
    accuracy = trial.base.accuracy
    if accuracy is None:
        return "uncertain", f"Training may help, but its result cannot be graded. {REMEDY}"
    right = f"the model gets {accuracy:.0%} right"
    larger = "Try a larger model, or easier questions."
    if accuracy >= NEAR_CEILING:
        return "unlikely", f"Training is unlikely to help: {right} already. Try harder questions."
    name, asked = prospect.best_prompt or ("", 0.0)
    if asked >= NEAR_CEILING:
        return "unlikely", f"The prompt is enough: with --template {name}, the untrained model gets {asked:.0%} right."
    if prospect.method == "sft" and prospect.fine_tuned is not None:
        short = f"a short fine-tuning gets {prospect.fine_tuned:.0%} right, and the best prompt {asked:.0%}"
        if prospect.fine_tuned > asked:
            return "likely", f"Training is likely to help: {short}."
        return "uncertain", f"Training may help: {short}. A longer one often passes it."
    if prospect.method == "sft" and (data.labels or accuracy >= SOME_ACCURACY):
        return "uncertain", f"Training may help: {right}, and fine-tuning teaches it your answers."
    if name == "worked" and asked >= SOME_ACCURACY:
        return (
            "likely",
            f"Training is likely to help: it starts from your worked solutions, which get {asked:.0%} right.",
        )
    if accuracy < SOME_ACCURACY and data.given_away > 0.5:
        return "uncertain", f"Training may help: {right}, but it can be taught to pick answers out of the question."
    if trial.usable < 0.2:
        return (
            "unlikely",
            f"Training is unlikely to help: responses to a question nearly all score the same. {larger}",
        )
    if accuracy < LITTLE_ACCURACY:
        return "unlikely", f"Training is unlikely to help: {right}, so there is little to reinforce. {larger}"
    if accuracy < SOME_ACCURACY:
        if trial.r <= trial.r_base:
            return (
                "unlikely",
                f"Training is unlikely to help: {right}, and reasoning makes the reference no likelier. {larger}",
            )
        return (
            "uncertain",
            f"Training may help: {right}, which is few to learn from. A larger model is safer.",
        )
    if trial.r <= trial.r_base:
        return (
            "uncertain",
            f"Training may help: {right}, but its reasoning does not yet make the reference likelier.",
        )
    if accuracy <= data.commonest_answer and data.rows >= 10:
        return (
            "uncertain",
            f"Training may help: {right}, but always giving the commonest answer would do as well.",
        )
    return "likely", f"Training is likely to help: {right}, and its reasoning makes the reference likelier."


def remarks(trial: Trial, data: DataFacts, prospect: Prospect) -> Iterator[str]:
    accuracy = trial.base.accuracy
    if prospect.method != "sft" and not data.worked and accuracy is not None and accuracy < SOME_ACCURACY:
        yield (
            "Write out the solution of three or four rows, one of each kind, in a column named reasoning. "
            "That often helps more than an hour of training."
        )
    if trial.often_cut_off:
        yield f"{trial.base.cut_off:.0%} of responses are cut off. More --max-new-tokens lets them finish."
    if data.reference_tokens[0] > 20:
        yield (
            f"References are long, typically {data.reference_tokens[0]} tokens, so the reward follows their wording. "
            "If they hold a short final answer, keep only that."
        )
    if data.given_away > 0.2:
        yield (
            f"{data.given_away:.0%} of answers stand in their question. That is fine if the task is to pick them out; "
            "if not, the model can earn reward by copying."
        )
    if data.duplicates > data.rows / 20:
        yield (
            f"The {data.rows:,} rows are {data.groups:,} groups of copies, rewordings or questions on one passage. "
            "The split keeps each on one side."
        )
    if data.rows < 120:
        yield f"With {data.rows} rows, few can be held out, and only a large change will show. Add rows."
