"""The default reward on a model's own sampled responses, to questions of four kinds.

    python benchmarks/own_responses.py banking_test.jsonl mawps_test.jsonl

Each kind is asked with the reasoning prompt that does best on other rows. A response is labelled from its own words,
not from our closing, which shares its cue with the reward. It is right if its marked answer, or else its last sentence,
matches. It is wrong if that does not even mention the reference, and no earlier sentence matches. The rest, and those
that were cut off, are left out.
"""

import argparse
import json
import random
import re
from pathlib import Path
from statistics import median

import questions

import rlpr_lite
from rlpr_lite.cli.allocator import reuse_freed_memory
from rlpr_lite.commands.common.prepare import prepare
from rlpr_lite.commands.common.prompt_search import PromptSearch, best
from rlpr_lite.commands.common.quality import reward_quality
from rlpr_lite.evaluation.matching import marked_answer, matches
from rlpr_lite.evaluation.spellings import spellings
from rlpr_lite.rewards import rule

MODELS = ["ibm-granite/granite-4.0-350m", "HuggingFaceTB/SmolLM2-360M-Instruct"]
LABELS, OTHER_ROWS = 8, 43


def kinds(options):
    """Each kind's rows, and its instruction."""
    messages, count = rlpr_lite.data(options.labels), options.questions + OTHER_ROWS
    labels = random.Random(2).sample(sorted({each.answers[0] for each in messages}), LABELS)
    messages = [each for each in messages if each.answers[0] in labels]
    return {
        "word": (rlpr_lite.data(questions.words(count, seed=200)), None),
        "label": (random.Random(2).sample(messages, count), f"Which of these labels fits? {', '.join(labels)}"),
        "letter": (rlpr_lite.data(questions.letters(count, seed=201)), None),
        "number": (random.Random(2).sample(rlpr_lite.data(options.numbers), count), None),
    }


def label(rollout):
    problem, marked = rollout.problem, marked_answer(rollout.text)
    *earlier, said = (
        [marked] if marked else re.split(r"\n|(?<=\w\w[.!])\s", re.sub("</?answer>", "", rollout.text).strip())
    )
    if matches(said, problem):
        return True
    written = [text.replace("_", " ") for answer in problem.answers for text in spellings(answer, problem)]
    mentions = (
        re.search(rf"\b{re.escape(text)}\b", said.replace("_", " "), re.I * (len(text) > 1)) for text in written
    )
    return None if any(mentions) or any(matches(sentence, problem) for sentence in earlier) else False


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("labels")
    parser.add_argument("numbers")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--kinds", nargs="+", default=["word", "label", "letter", "number"])
    parser.add_argument("--questions", type=int, default=64)
    parser.add_argument("--samples", type=int, default=6)
    parser.add_argument("--out", type=Path, help="a file for the responses")
    options = parser.parse_args()
    reuse_freed_memory()
    print(
        "| model | kind | prompt | right | wrong | r after right | after wrong | questions | AUC of r | of the reward |"
    )
    print("|---" * 10 + "|")
    for model in options.models:
        policy = None
        for kind in options.kinds:
            rows, instruction = kinds(options)[kind]
            prepared = prepare(model, {"instruction": instruction, "max_new_tokens": 256})
            policy = policy or prepared.load(prepared.placed())
            others, rows = rows[:OTHER_ROWS], rows[OTHER_ROWS:]
            _, tried = PromptSearch(prepared, policy, rule, others).settled()
            style = best([each for each in tried if not each.style.direct]).style
            sampler = prepared.asking(style, 256).sampler(policy)
            groups = sampler.groups(rows, range(len(rows)), options.samples, sampler.baselines(rows), answer=False)
            graded = [(each, None, label(each)) for group in groups for each in group if not each.cut_off]
            if options.out:
                with options.out.open("a") as file:
                    for each, _, right in graded:
                        facts = {"question": each.problem.question, "answers": each.problem.answers, "text": each.text}
                        figures = {"right": right, "r": each.r, "r_base": each.r_base, "format": each.well_formed}
                        print(json.dumps({"model": model, "kind": kind} | facts | figures), file=file)
            graded = [row for row in graded if row[2] is not None]
            quality = reward_quality(prepared.recipe(), graded)
            right, wrong = ([each.r for each, _, own in graded if own == wanted] for wanted in (True, False))
            cells = [Path(model).name, kind, style.name, len(right), len(wrong), f"{median(right):.2f}"]
            cells += [
                f"{median(wrong):.3f}",
                quality.questions,
                *(f"{quality.auc[n]:.2f}" for n in ("r", "probability")),
            ]
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
