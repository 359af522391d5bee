import json

import pytest
import tiny

import rlpr_lite
from rlpr_lite import UserError
from rlpr_lite.commands.common import grading
from rlpr_lite.config import Settings
from rlpr_lite.records import Completion, PromptStyle
from rlpr_lite.rollout import _first_answer

SMALL = dict(samples=3, max_new_tokens=8, dtype="float32", device="cpu")
CUE = PromptStyle.cue


def test_every_sample_is_saved_and_an_interrupted_file_is_finished(tiny_model, tmp_path):
    whole, cut = tmp_path / "whole.jsonl", tmp_path / "cut.jsonl"
    evaluation = rlpr_lite.eval(tiny_model(), tiny.ROWS, out=whole, **SMALL)
    lines = [json.loads(line) for line in whole.read_bytes().splitlines()]
    assert [(len(line["correct"]), len(line["samples"])) for line in lines] == [(3, 3)] * 12
    cut.write_bytes(b"".join(whole.read_bytes().splitlines(keepends=True)[:6])[:-40])
    progress = []
    resumed = rlpr_lite.eval(
        tiny_model(), tiny.ROWS, out=cut, on_progress=lambda _, done, __: progress.append(done), **SMALL
    )
    assert (
        progress == list(range(6, 13))
        and cut.read_bytes() == whole.read_bytes()
        and resumed.summary == evaluation.summary
    )


def test_a_file_from_another_evaluation_is_refused_untouched(tiny_model, tmp_path):
    out = tmp_path / "eval.jsonl"
    rlpr_lite.eval(tiny_model(), tiny.ROWS[:2], out=out, **SMALL)
    before = out.read_bytes()
    for model, rows, changes, named in (
        (tiny_model("qwen2"), tiny.ROWS[:2], {}, "model"),
        (tiny_model(), tiny.ROWS[1:3], {}, "data"),
        (tiny_model(), tiny.ROWS[:2], {"samples": 4, "max_new_tokens": 9}, "max_new_tokens, samples"),
    ):
        with pytest.raises(UserError, match=f"differs in {named}"):
            rlpr_lite.eval(model, rows, out=out, **SMALL | changes)
    assert out.read_bytes() == before


def test_the_closed_answer_is_the_greedy_continuation(tiny_model):
    sampler = tiny.sampler(tiny_model())
    rollouts = [each for group in sampler.groups(tiny.PROBLEMS, [1, 2, 3], 2, answer=True) for each in group]
    closed = [rollout for rollout in rollouts if not rollout.unaided and rollout.answer]
    assert closed
    for rollout in closed:
        context, opening = sampler.template.closing(rollout.prompt, rollout.completion.tokens, CUE)
        context, tokens = context + sampler.template.chat.continuation(opening), ()
        while len(tokens) < 45 and not sampler.template.chat.stops & set(tokens):
            tokens += (int(tiny.plain_distribution(sampler.policy.model, context + tokens, (0,)).argmax()),)
        assert _first_answer(CUE, sampler.template.text(tokens)).startswith(rollout.answer.rstrip("\ufffd"))


@pytest.mark.parametrize(
    ("text", "cut_off", "answer"),
    [
        ("so <answer> 4 </answer>", False, "4"),
        ("so \\boxed{4} and", True, "4"),
        ("a</think>4", False, "4"),
        ("a</think>Let us see, 3 plus", True, None),
        ("a</think><answer>4", True, None),
        ("it is 4", False, "it is 4"),
        ("it is 4", True, None),
        ("First this, then that, so 4.", False, None),
        ("a</think>First this.\nThen that, so 4.", False, None),
        ("Put it between <answer> and </answer>. So \\boxed{4}", False, "4"),
        ("Put it between <answer> and </answer>. Let us", True, None),
        ("<answer> and </answer>", False, "and"),
    ],
)
def test_what_counts_as_answering_unaided(tiny_model, text, cut_off, answer):
    sampler = tiny.sampler(tiny_model())
    rollout = sampler.parse(tiny.PROBLEMS[0], (1,), Completion(sampler.template.response_tokens(text), ()), cut_off)
    assert (rollout.answer, rollout.unaided) == (answer, answer is not None)


@pytest.mark.parametrize(
    "text", [" 7\nSo", "\n\\[\n\\boxed{7}\n\\]", "\n```python\n7\n```", " <answer> 7 </answer>", "\n$$\n7"]
)
def test_the_answer_after_our_closing_is_not_a_delimiter(text):
    assert _first_answer("Final answer:", text) == "7"


@pytest.mark.parametrize(
    ("text", "answer"), [("\\frac{1}{2}}$. Or \\boxed{3}", "\\frac{1}{2}"), ("7\nSo", "7"), ("}$", None)]
)
def test_the_answer_after_our_cue_ends_with_its_box(text, answer):
    assert _first_answer(CUE, text) == answer


def test_a_run_is_asked_as_it_was_trained(tiny_model, tmp_path):
    run = rlpr_lite.train(
        tiny_model(), tiny.ROWS, out=tmp_path / "run", steps=1, holdout=0, template="think", max_new_tokens=4
    )
    for model in (run, run.path, run.adapter):
        assert rlpr_lite.eval(model, tiny.PROBLEMS[1:2], **SMALL).results[0].settings["template"] == "think"


def test_the_judge_hears_only_what_the_rules_reject_and_its_failures_are_not_wrong(tiny_model, monkeypatch):
    asked = []
    replies = {"IV": "Yes", "five": "No"}

    def complete(prompts):
        asked.extend(prompts)
        return [
            next((reply for answer, reply in replies.items() if f'"{answer}"' in prompt), None) for prompt in prompts
        ]

    monkeypatch.setattr(grading, "local_judge", lambda *_: grading.Judge(complete, "scripted"))
    sampler = tiny.sampler(tiny_model())
    texts = [f"<answer>{answer}</answer>" for answer in ("4", "IV", "five", "hmm")] + [""]
    rollouts = [
        sampler.parse(tiny.PROBLEMS[0], (1,), Completion(sampler.template.response_tokens(text), ()), False)
        for text in texts
    ]
    assert grading.Grader(Settings(judge="any"))(rollouts) == [True, True, False, None, False] and len(asked) == 3


def test_a_local_judge_replies_as_greedy_generate_does(tiny_model):
    folder = tiny_model("llama", stops=0)
    policy = tiny.sampler(folder, trained=False).policy
    inputs = policy.tokenizer.apply_chat_template(
        [{"role": "user", "content": "Is it?"}], add_generation_prompt=True, return_tensors="pt"
    )
    output = policy.model.generate(**inputs, max_new_tokens=8, do_sample=False, eos_token_id=3)[
        0, inputs["input_ids"].shape[1] :
    ]
    replies = grading.local_judge(str(folder), Settings(dtype="float32", device="cpu")).complete(
        ["Is it?", "word " * 900]
    )
    assert replies == [policy.tokenizer.decode(output, skip_special_tokens=True), None]
