"""Whether RLPR or plain fine-tuning pays on this data: fine-tuning is cheap, so it gets a short trial."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from rlpr_lite.commands.common.measure import accuracy_on
from rlpr_lite.commands.common.prepare import Prepared
from rlpr_lite.commands.common.prompt_search import Candidate, PromptSearch, best_for
from rlpr_lite.commands.common.training import trainer_for
from rlpr_lite.config import Limits
from rlpr_lite.evaluation.labels import commonest_answer_hits, label_set
from rlpr_lite.loop import State
from rlpr_lite.model.policy import Policy
from rlpr_lite.records import Problem
from rlpr_lite.rewards import Mix

logger = logging.getLogger("rlpr_lite")

TRIAL_ROWS, TRIAL_ROWS_A_LABEL = 128, 6
LEARNT = 0.2  # of the way from the commonest answer's accuracy to 100%
MARGIN = 0.05  # fine-tuning is faster, and has only begun
CLEAR = 0.25  # a gap that needs no second measurement


@dataclass(frozen=True)
class FineTuningTrial:
    steps: int
    rows: int  # on which it was tested
    accuracy: float
    reasoning: float  # the accuracy that RLPR would start from
    commonest: float

    @property
    def has_learnt(self) -> bool:
        """Answers that must be worked out are not learnt by heart, however badly the model reasons at first."""
        return self.accuracy >= self.commonest + LEARNT * (1 - self.commonest)

    @property
    def pays(self) -> bool:
        return self.has_learnt and self.accuracy >= self.reasoning - MARGIN


@dataclass(frozen=True)
class Choice:
    method: str
    prepared: Prepared  # with its prompt
    candidates: Sequence[Candidate] = ()
    trial: FineTuningTrial | None = None
    tried: Prepared | None = None  # with the trial's prompt


def choose(search: PromptSearch, validation: Sequence[Problem], rivals: bool) -> Choice:
    """The adapter is left as it was. Without `validation` rows, the trial borrows those that tried the prompts."""
    settings = search.prepared.settings
    is_open = settings.recipe == "default" and settings.reward == "probability"
    method = settings.recipe if settings.recipe != "default" else "rlpr"
    prepared, candidates = search.settled(method, rivals)
    if is_open and settings.template != "auto":
        return Choice("sft" if prepared.template.style.direct else "rlpr", prepared, candidates)
    borrowed = {row.cluster for row in search.rows if not validation}
    training = [row for row in search.problems if row.cluster not in borrowed]
    if not (is_open and candidates and training):
        return Choice(method, prepared, candidates)
    own, rows = best_for("sft", candidates, training), validation or search.rows
    tuned, start = prepared.asking(own.style, own.max_new_tokens), search.policy.copy_weights()
    steps = _trial_steps(search, tuned, training)
    accuracy = accuracy_on(rows, tuned, search.policy, search.grade)
    search.policy.load_weights(start)
    reasoning = best_for("rlpr", candidates, training).accuracy
    commonest = fmean(commonest_answer_hits([row.answers for row in training]))
    trial = FineTuningTrial(steps, len(rows), accuracy, reasoning, commonest)
    if validation and trial.has_learnt and abs(accuracy - reasoning) < CLEAR:
        trial = replace(trial, reasoning=accuracy_on(rows, prepared, search.policy, search.grade))
    logger.info(
        "A short fine-tuning gets %.0f%% right, and untrained reasoning %.0f%%.", 100 * accuracy, 100 * trial.reasoning
    )
    method, chosen = ("sft", tuned) if trial.pays else ("rlpr", prepared)
    return Choice(method, chosen, candidates, trial, tuned)


def fine_tune(prepared: Prepared, policy: Policy, problems: Sequence[Problem]) -> Iterator[int]:
    """Without end. Gives the number of each step once it is taken."""
    trainer, state = trainer_for("sft", prepared, policy, problems, Mix((), {})), State()
    while True:
        state = trainer.step(state).state
        yield state.step


def _trial_steps(search: PromptSearch, prepared: Prepared, problems: Sequence[Problem]) -> int:
    """It takes no more steps or minutes than the run itself may."""
    settings, policy, started = prepared.settings, search.policy, time.perf_counter()
    limits = settings.part(Limits, max_new_tokens=prepared.max_new_tokens)
    rows = max(TRIAL_ROWS, TRIAL_ROWS_A_LABEL * len(label_set(problems)))
    wanted = min(math.ceil(rows / (settings.prompts_per_step * settings.group_size)), limits.step_limit or rows)
    for step in fine_tune(prepared, policy, problems):
        if search.on_progress is not None:
            search.on_progress("Trying fine-tuning", step, wanted)
        minutes = policy.processes.once(lambda: time.perf_counter() - started) / 60
        if step == wanted or minutes >= (limits.minutes or math.inf):
            break
    return step
