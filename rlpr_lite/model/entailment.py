"""A small inference model that judges whether an answer says what a reference says."""

import logging
from collections.abc import Sequence
from itertools import islice
from statistics import fmean
from typing import NamedTuple

import torch
from huggingface_hub import try_to_load_from_cache
from scipy.special import logit
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from rlpr_lite.evaluation.free_text import clauses, is_sentence, quotes, references_to_judge
from rlpr_lite.model.loading import without_progress_bars
from rlpr_lite.model.source import loading_errors
from rlpr_lite.records import Problem

MODEL = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
REVISION = "6f5cf0a2b59cabb106aca4c287eed12e357e90eb"
SIZE = "380 MB"

# By how much a statement must raise the log-odds of entailment over the question alone. Rewordings of a
# sentence are rarely entailed outright, and a low bar on the probability itself lets empty talk through.
SENTENCE_GAIN = 1.0  # also for a sentence that holds all the words of a phrase
PHRASE_GAIN = 4.0  # also for an answer of a word or two, such as "Nothing"
LEAST_ENTAILED = 0.01
MOST_CONTRADICTED = 0.2

QUESTION_CHARACTERS = 300
ANSWER_CHARACTERS = 2000
PAIR_TOKENS = 512
BATCH_TOKENS = 2048

logger = logging.getLogger("rlpr_lite")

Pair = tuple[str, str]  # premise, hypothesis


class Check(NamedTuple):
    informed: Sequence[Pair]
    blind: Sequence[Pair]  # the same hypotheses, from the question alone
    gain: float
    clauses: Sequence[Pair]  # a right claim beside a wrong one is entailed as a whole, so each is also heard alone


class Chances(NamedTuple):
    entailed: float
    contradicted: float


class Entailment:
    def __init__(self, device: torch.device) -> None:
        cached = isinstance(try_to_load_from_cache(MODEL, "model.safetensors", revision=REVISION), str)
        logger.info("%s %s (%s) to judge free-text answers.", "Loading" if cached else "Fetching", MODEL, SIZE)
        with loading_errors(MODEL), without_progress_bars():
            self._tokenizer = AutoTokenizer.from_pretrained(MODEL, revision=REVISION, trust_remote_code=False)
            # In 16 bits a verdict near the bar would depend on the rest of its batch.
            model = AutoModelForSequenceClassification.from_pretrained(
                MODEL, revision=REVISION, trust_remote_code=False, use_safetensors=True, dtype=torch.float32
            )
        self._model = model.to(device)

    def grade(self, pairs: Sequence[tuple[Problem, str]]) -> list[bool]:
        """Whether each answer says what one of its problem's references says."""
        checks = [_checks(problem, answer[:ANSWER_CHARACTERS]) for problem, answer in pairs]
        read = self._read({pair for row in checks for check in row for pair in check.informed})

        def is_plausible(check: Check) -> bool:
            return any(read[pair].entailed > LEAST_ENTAILED for pair in check.informed)

        checks = [list(filter(is_plausible, row)) for row in checks]
        read |= self._read({pair for row in checks for check in row for pair in (*check.blind, *check.clauses)})

        def log_odds(heard: Sequence[Pair]) -> float:
            return fmean(logit(read[pair].entailed) for pair in heard)

        def passes(check: Check) -> bool:
            gain = log_odds(check.informed) - log_odds(check.blind)
            return gain > check.gain and all(read[pair].contradicted < MOST_CONTRADICTED for pair in check.clauses)

        return [any(map(passes, row)) for row in checks]

    @torch.inference_mode()
    def _read(self, pairs: set[Pair]) -> dict[Pair, Chances]:
        encoded = {pair: self._encode(pair) for pair in pairs}
        waiting = iter(sorted(pairs, key=lambda pair: (-len(encoded[pair]), pair)))
        labels = [self._model.config.label2id[name] for name in ("entailment", "contradiction")]
        read: dict[Pair, Chances] = {}
        for longest in waiting:
            batch = [longest, *islice(waiting, BATCH_TOKENS // len(encoded[longest]) - 1)]
            inputs = self._tokenizer.pad({"input_ids": [encoded[pair] for pair in batch]}, return_tensors="pt")
            chances = self._model(**inputs.to(self._model.device)).logits.softmax(-1)[:, labels]
            read.update(zip(batch, map(Chances._make, chances.tolist()), strict=True))
        return read

    def _encode(self, pair: Pair) -> list[int]:
        # "[SEP]" is also a piece of the ordinary vocabulary, so split_special_tokens would not keep it out.
        tokenizer = self._tokenizer
        encoded = tokenizer(*pair, truncation=True, max_length=PAIR_TOKENS, return_special_tokens_mask=True)
        control = set(tokenizer.all_special_ids)
        return [
            tokenizer.unk_token_id if token in control and not is_frame else token
            for token, is_frame in zip(encoded.input_ids, encoded.special_tokens_mask, strict=True)
        ]


def _checks(problem: Problem, answer: str) -> list[Check]:
    """Passing any one of them makes the answer right."""
    question = _asked(problem.question)

    def pairs(givens: Sequence[str], claims: Sequence[str]) -> list[Pair]:
        opening = f"Question: {question} Answer:"
        return [(f"{opening} {given}".strip(), f"{opening} {claim}") for given in givens for claim in claims]

    def check(reference: str) -> Check:
        forward = pairs([answer], [reference])
        if not is_sentence(reference):
            gain = SENTENCE_GAIN if quotes(answer, reference) else PHRASE_GAIN
            return Check(forward, pairs([""], [reference]), gain, [])
        # A sentence may say more than a right answer need, so both directions count.
        gain = SENTENCE_GAIN if len(answer.split()) > 2 else PHRASE_GAIN
        both = forward + pairs([reference], [answer])
        return Check(both, pairs([""], [reference, answer]), gain, pairs([reference], clauses(answer)))

    return list(map(check, references_to_judge(problem, answer)))


def _asked(question: str) -> str:
    """The question without its passage, which would entail the reference whatever the answer."""
    asked = question.strip().rpartition("\n\n")[2][-QUESTION_CHARACTERS:]
    return asked if asked.endswith(("?", ".", '"')) else asked + "?"
