import json
import random
import shutil
from dataclasses import replace

import pytest
import tiny

import rlpr_lite
from rlpr_lite import Problem, UserError
from rlpr_lite.commands.common.prepare import Prepared, prepare
from rlpr_lite.commands.common.prompt_search import PromptSearch
from rlpr_lite.records import Completion
from rlpr_lite.rewards import rule
from rlpr_lite.rollout import Sampler
from rlpr_lite.runs.folder import RunFolder
from rlpr_lite.template import STYLES

PROBLEMS = [Problem(f"What is {n} + {7 * n}?", (str(8 * n),)) for n in range(60)]
LABELLED = [Problem(f"Message {n}", (("lost_card", "refund", "top_up")[n % 3],)) for n in range(90)]


@pytest.fixture
def search(tiny_model, monkeypatch):
    """Of a model that writes what `write(style, problem)` gives, cut off at the budget."""

    def settled(write, problems=PROBLEMS, method="rlpr", **options):
        class Scripted:
            def __init__(self, prepared, *_, **__):
                self.template, self.budget = prepared.template, prepared.max_new_tokens

            def groups(self, asked, *_, **__):
                parser = Sampler(None, self.template, self.budget, 0.0, True, "geometric")
                for problem in asked:
                    tokens = self.template.response_tokens(write(self.template.style, problem))
                    yield [
                        parser.parse(problem, (1,), Completion(tokens[: self.budget], ()), len(tokens) > self.budget)
                    ]

        monkeypatch.setattr(Prepared, "sampler", lambda *arguments, **named: Scripted(*arguments, **named))
        model = tiny_model(max_position_embeddings=8192)
        return PromptSearch(prepare(model, options, training=True), tiny.sampler(model).policy, rule, problems).settled(
            method
        )

    return settled


def tagged(problem, right=True):
    return f"<answer>{problem.answers[0] if right else 'no'}</answer>"


def varied(tokens):
    """Text of about so many tokens that does not repeat itself."""
    return "".join(map(chr, random.Random(0).sample(range(0x4E00, 0x9000), tokens // 3)))


@pytest.mark.parametrize("name", ["bare", "nothink", "answer", "examples"])
def test_the_prompt_that_suits_the_model_is_chosen(search, name):
    prepared, tried = search(
        lambda style, problem: tagged(problem, style.name == name), method="sft" if STYLES[name].direct else "rlpr"
    )
    assert prepared.template.style.name == name.replace("examples", "answer")  # fine-tuning needs none
    assert {each.style.name: each.accuracy for each in tried} == {
        "bare": 0,
        "nothink": 0,
        "answer": 0,
        "examples": 0,
    } | {name: 1}


@pytest.mark.parametrize(("count", "tuned"), [(3, "answer"), (60, "nothink")])
def test_worked_solutions_make_a_rival_prompt_that_is_not_trained_with(search, count, tuned):
    rows = [replace(row, reasoning=varied(300)) if n < count else row for n, row in enumerate(PROBLEMS)]
    asked = set()
    prepared, tried = search(lambda style, row: asked.add(row.question) or tagged(row, style.name == "worked"), rows)
    (worked,) = (each for each in tried if each.accuracy)
    assert len(worked.style.examples) == min(count, 4) and asked.isdisjoint(dict(worked.style.examples))
    assert all(response.startswith(varied(300) + "\n\n<answer>") for _, response in worked.style.examples)
    assert prepared.template.style.name == "nothink" and prepared.max_new_tokens > 300
    assert search(lambda _, row: tagged(row), rows, "sft")[0].template.style.name == tuned
    with pytest.raises(UserError, match="worked solution"):
        search(None, template="worked")


def test_a_given_template_is_kept_and_with_a_given_budget_nothing_is_tried(search):
    prepared, tried = search(lambda style, problem: tagged(problem, style.name == "bare"), template="think")
    assert [prepared.template.style.name] == [each.style.name for each in tried] == ["think"]
    assert search(None, template="think", max_new_tokens=7)[0].max_new_tokens == 7


@pytest.mark.parametrize(("tokens", "least", "most"), [(6, 64, 64), (150, 224, 288), (700, 1050, 1150)])
def test_the_budget_follows_the_models_lengths(search, tokens, least, most):
    prepared, (tried,) = search(lambda _, problem: varied(tokens) + tagged(problem), template="nothink")
    assert least <= prepared.max_new_tokens <= most and (tried.accuracy, tried.cut_off) == (1, 0)


def test_responses_that_go_round_in_circles_do_not_raise_the_budget(search):
    endless = "".join(f"Step {n}: add them. " for n in range(900))

    def write(_, problem):
        return endless if int(problem.answers[0]) % 3 else tagged(problem)

    assert search(write, template="nothink")[0].max_new_tokens == 64


@pytest.mark.parametrize("thinks", [False, True])
def test_a_model_is_a_thinker_if_its_responses_think(search, thinks):
    _, tried = search(lambda _, problem: "<think>Hmm</think>" * thinks + tagged(problem))
    styles = {each.style.name: each.style for each in tried}
    assert ("think-user" in styles) == styles["bare"].thinks == thinks


def test_examples_list_the_labels_and_are_not_among_the_rows_tried(search):
    asked = set()
    _, tried = search(lambda _, problem: asked.add(problem.question) or "", LABELLED, template="examples")
    style = tried[0].style
    assert style.system.endswith("lost_card, refund, top_up.") and len(style.examples) == 20
    assert len({answer for _, answer in style.examples[:3]}) == 3 and asked.isdisjoint(dict(style.examples))
    with pytest.raises(UserError, match="too few or too long"):
        search(None, PROBLEMS[:1], template="examples")


def test_a_run_saves_its_prompt_and_budget_and_every_command_uses_them(train, tiny_model, tmp_path, monkeypatch):
    options = dict(template="examples", max_new_tokens=None, instruction="Use digits.", holdout=3)
    run = train(steps=1, **options)
    config = RunFolder(run.path).config()
    held_out = {json.loads(line)["question"] for line in (run.path / "eval-trained.jsonl").read_text().splitlines()}
    assert config["prompt"]["examples"] and held_out.isdisjoint(dict(config["prompt"]["examples"]))
    monkeypatch.setitem(STYLES, "examples", replace(STYLES["examples"], request="A later release's words."))
    exported = rlpr_lite.export(run, out=tmp_path / "model")
    copied = shutil.copytree(run.adapter, tmp_path / "copied")
    prompts = {prepare(model, {}).template.prompt(PROBLEMS[0]) for model in (run, copied, exported)}
    (text,) = map(prepare(run, {}).chat.decode, prompts)
    assert "Use digits." in text and config["prompt"]["examples"][0][0] in text and "later release" not in text
    for model in (run, exported):
        settings = rlpr_lite.eval(model, LABELLED[:1], samples=1).results[0].settings
        assert (settings["template"], settings["max_new_tokens"]) == ("examples", config["settings"]["max_new_tokens"])
    assert prepare(run, {"template": "nothink"}).max_new_tokens == 256 != config["settings"]["max_new_tokens"]
    train(steps=2, resume=True, **options)
    assert RunFolder(run.path).config()["prompt"] == config["prompt"]


def test_a_run_that_chose_its_prompt_resumes_exactly(train):
    options = dict(template="auto", max_new_tokens=None)
    train("parts", steps=1, **options)
    assert tiny.outcome(train("parts", resume=True, **options).path) == tiny.outcome(train("whole", **options).path)


def test_eval_takes_no_examples_from_its_own_rows(tiny_model):
    with pytest.raises(UserError, match="training rows"):
        rlpr_lite.eval(tiny_model(), PROBLEMS, template="examples")


def test_rlpr_keeps_its_reasoning(search):
    assert not search(lambda style, problem: tagged(problem, style.direct))[0].template.style.direct


def test_no_prompt_that_is_tried_runs_past_the_context(train, tiny_model):
    rows = [{"question": f"{n} {letter * 225}", "answer": letter} for n, letter in enumerate("bdfjkq")]
    run = train(
        model=tiny_model("gpt2", stops=0), data=rows, template="answer", max_new_tokens=None, steps=1, holdout=2
    )
    assert {each["template"]: each["max_new_tokens"] for each in RunFolder(run.path).config()["prompts"]}["bare"] <= 128
