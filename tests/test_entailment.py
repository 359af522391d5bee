"""The cases are model-written."""

import logging

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import DebertaV2Config, DebertaV2ForSequenceClassification, PreTrainedTokenizerFast

from rlpr_lite.errors import UserError
from rlpr_lite.evaluation.free_text import is_free_text, references_to_judge
from rlpr_lite.model import entailment
from rlpr_lite.model.entailment import Chances, Entailment
from rlpr_lite.records import Problem

CPU = torch.device("cpu")
SKY = Problem("Why is the sky blue?", ("Air scatters blue light more than red light",))
CAPITAL = Problem("What is the capital of France?", ("Paris",))
NAMES = [f"{first}a {last}ay" for first in "BDGLMNST" for last in "BDFGHKMR"]


def rows(answers, question="Question {n}?", **fields):
    return [Problem(question.format(n=n, answer=answer), (answer,), **fields) for n, answer in enumerate(answers)]


SENTENCES = [f"It was first written down by {name}" for name in NAMES]
DATA = {
    "sentences": (rows(SENTENCES[:8]), True),
    "names": (rows(NAMES), True),
    "names on repeated rows": (rows(NAMES) * 4, True),
    "a few names": (rows(NAMES[:12]), False),
    "labels": (rows(NAMES * 3), False),
    "stock replies": (rows(SENTENCES[:4] * 5), False),
    "quantities": (rows(f"{n} metres" for n in range(99)), False),
    "codes": (rows(f"part_{name.replace(' ', '_')}" for name in NAMES), False),
    "copied from a passage": (rows(NAMES, "It was {answer}.\n\nWho?"), False),
    "multiple choice": (rows(SENTENCES, choices=("one", "two")), False),
    "another script": (rows(f"Это было впервые записано очень давно {name}" for name in NAMES), False),
    "no references": ([Problem("Why?", ())], False),
}


@pytest.mark.parametrize("name", DATA)
def test_which_data_is_free_text(name):
    problems, expected = DATA[name]
    assert is_free_text(problems) == expected


@pytest.mark.parametrize(
    ("reference", "answer", "heard"),
    [
        ("50 mg", "50 mcg", False),
        ("50 mg", "The usual dose for adults is 50 mcg", False),
        ("50 mg", "The usual dose for adults is 50 mg.", True),
        ("Adults take 2.5 mg twice a day", "Adults take 2.6 mg twice a day", False),
        ("18", "under 18", False),
        ("18", "It is for anyone under 18", False),
        ("hepatitis A virus", "It is caused by the hepatitis virus", False),
        ("Aa", "AA", False),
        ("año", "ano", False),
        ("James P. Flynn", "Jimmy Flynn", True),
        ("A cat", "the feline", True),
        ("Paris", " ... ", False),
        ("Paris", "I don't know", False),
        ("I have no comment", "No comment", True),
        ("Paris", "Lyon or Paris", False),
        ("tea or coffee", "coffee or tea", True),
        ("Paris", "Lyon, Paris, Nice", False),
        ("Paris", "Paris, France", True),
    ],
)
def test_what_the_model_is_asked_about(reference, answer, heard):
    assert references_to_judge(Problem("What is it?", (reference,)), answer) == [reference] * heard


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("entailment")
    words = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "blue", "red", "light", "Paris"]
    backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, unk_token="[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    special = {"pad_token": "[PAD]", "sep_token": "[SEP]", "unk_token": "[UNK]"}
    PreTrainedTokenizerFast(tokenizer_object=backend, **special).save_pretrained(path)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "pooler_hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    names = ["entailment", "neutral", "contradiction"]
    labels = {"id2label": dict(enumerate(names)), "label2id": {name: index for index, name in enumerate(names)}}
    config = DebertaV2Config(vocab_size=len(words), num_hidden_layers=1, initializer_range=0.5, **labels, **sizes)
    DebertaV2ForSequenceClassification(config).save_pretrained(path)
    return path


@pytest.fixture
def judge(folder, monkeypatch):
    monkeypatch.setattr(entailment, "MODEL", folder.name)
    monkeypatch.chdir(folder.parent)
    return Entailment(CPU)


def test_it_says_what_it_loads_and_whether_that_is_fetched(judge, monkeypatch, caplog):
    with caplog.at_level(logging.INFO, "rlpr_lite"):
        Entailment(CPU)
        monkeypatch.setattr(entailment, "try_to_load_from_cache", lambda *_, **__: "a file")
        Entailment(CPU)
    first, second = caplog.messages
    assert first.startswith(f"Fetching {entailment.MODEL} (380 MB)") and second.startswith("Loading")


def test_pickled_weights_are_refused(judge, tmp_path, monkeypatch):
    judge._tokenizer.save_pretrained(tmp_path / "pickled")
    judge._model.config.save_pretrained(tmp_path / "pickled")
    torch.save(judge._model.state_dict(), tmp_path / "pickled" / "pytorch_model.bin")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(entailment, "MODEL", "pickled")
    with pytest.raises(UserError, match="Cannot load model pickled"):
        Entailment(CPU)


def test_a_batch_gives_what_each_pair_gives_alone(judge):
    pairs = {("blue " * n + "red", "light " * (n % 3) + "Paris") for n in range(0, 400, 37)}
    together = judge._read(pairs)
    assert len(set(together.values())) == len(pairs)
    for pair in pairs:
        assert together[pair] == pytest.approx(judge._read({pair})[pair], abs=1e-5)


def test_input_is_bounded_and_holds_no_control_tokens_of_the_users(judge):
    seen = []
    judge._model.register_forward_pre_hook(lambda _, __, inputs: seen.append(inputs["input_ids"]), with_kwargs=True)
    judge.grade([(Problem("red " * 9000, ("light",)), "[SEP] blue " * 900 + str(n)) for n in range(2)])
    judge.grade([(Problem(f"{n}?", ("light",)), "a " * 900) for n in range(9)])
    assert max(ids.shape[1] for ids in seen) == entailment.PAIR_TOKENS
    assert max(ids.numel() for ids in seen) == entailment.BATCH_TOKENS
    assert {row.count(judge._tokenizer.sep_token_id) for ids in seen for row in ids.tolist()} == {2}


@pytest.mark.parametrize(
    ("problem", "answer", "premise", "entailed", "expected"),
    [
        (SKY, "Blue is scattered most", "scattered most", 0.05, True),
        (SKY, "Blue is scattered most", "red light", 0.05, True),
        (SKY, "Blue is scattered most", "scattered most", 0.009, False),
        (SKY, "Blue is scattered most", "", 0.99, False),  # the question alone does as well
        (SKY, "Nothing", "Nothing", 0.05, False),
        (SKY, "It mirrors the sea. Blue is scattered most", "scattered most", 0.99, False),
        (CAPITAL, "The City of Light", "Light", 0.9, True),
        (CAPITAL, "The City of Light", "Light", 0.02, False),
        (CAPITAL, "Paris has been that for centuries", "centuries", 0.02, True),
        (CAPITAL, "A city", "Paris", 0.99, False),
        (Problem("It is Paris.\n\nWhich?", ("Paris",)), "Lutetia", "Question: Which? Answer: Lutetia", 0.99, True),
    ],
)
def test_how_chances_become_a_verdict(judge, monkeypatch, problem, answer, premise, entailed, expected):
    def read(pairs):
        return {
            (given, claim): Chances(entailed if given.endswith(premise) else 0.001, float(claim.endswith("the sea")))
            for given, claim in pairs
        }

    monkeypatch.setattr(judge, "_read", read)
    assert judge.grade([(problem, ""), (problem, answer)]) == [False, expected]


@pytest.mark.hub
def test_the_real_model_tells_rewordings_from_mistakes():
    approved = Problem("What is it?", ("approved",))
    cases = [
        (SKY, "Because blue light is scattered most by the atmosphere", True),
        (SKY, "Because it reflects the ocean", False),
        (SKY, SKY.question, False),
        (CAPITAL, "France is governed from Paris, which lies on the Seine.", True),
        (CAPITAL, "A city", False),
        (approved, "It is unlikely to be approved", False),
    ]
    judge = Entailment(CPU)
    assert judge.grade([case[:2] for case in cases]) == [case[2] for case in cases]
    assert judge._encode(("a [SEP] b", "［SEP］")).count(judge._tokenizer.sep_token_id) == 2
