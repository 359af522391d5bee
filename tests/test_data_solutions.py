"""Worked solutions → an answer and its reasoning."""

import json
from pathlib import Path

import pytest

from rlpr_lite.errors import UserError
from rlpr_lite.reader import read_problems

STEPS = "6 and 7 make 13."


def reply(content, **fields):
    return {"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": content} | fields]}


@pytest.mark.parametrize(
    "row",
    [
        {"answer": 13, "reasoning": STEPS},
        {"answer": 13, "Rationale": f"{STEPS} The answer is 13."},
        {"answer": 13, "reasoning": f"<think>{STEPS}</think><answer>13</answer>"},
        {"answer": 13, "reasoning": f"{STEPS}\n#### 13"},
        {"answer": 13, "reasoning": "6 and 7 make <<6+7=13>>13."},
        {"answer": 13, "solution": r"6 and 7 make \boxed{13}."},
        {"answer": 13, "response": f"<think>{STEPS}</think>13"},
        {"answer": "Other steps.\n#### 13", "reasoning": STEPS},
        {"answer": "6 and 7 make <<6+7=13>>13.\n#### 13"},
        {"solution": r"6 and 7 make \fbox{13}."},
        {"solution": rf"{STEPS} So the final answer is $\boxed 13$."},
        reply(f"<think>{STEPS}</think>\n<answer>13</answer>"),
        reply(f"<think>\n{STEPS}\n</think>\n\n13"),
        reply(f"{STEPS}</think>That is \\boxed{{13}}."),
        reply(f"{STEPS} <answer> 13 </answer>"),
        reply("13", reasoning_content=STEPS),
        reply("13", reasoning_content=STEPS) | {"answer": 13},
        reply(f"<think>{STEPS}</think>13") | {"answer": 13},
    ],
)
def test_each_way_to_give_a_solution(row):
    (problem,) = read_problems([row if "messages" in row else {"question": "q"} | row])
    assert (problem.question, problem.answers, problem.reasoning) == ("q", ("13",), STEPS)


@pytest.mark.parametrize(
    "row",
    [
        {"answer": 13},
        {"answer": r"$\boxed{13}$"},
        {"answer": "#### 13"},
        {"answer": 13, "reasoning": "#### 13"},
        {"answer": 13, "reasoning": "The answer is 13."},
        {"answer": 13, "reasoning": "deduction"},
        {"answer": 13, "response": "<think>6 and 7 make 12.</think>12"},
        reply("<think>\n\n</think>\n\n13"),
        reply("<think>6 and 7 make 12.</think>12") | {"answer": 13},
        reply("12", reasoning_content="6 and 7 make 12.") | {"answer": 13},
    ],
)
def test_what_is_not_a_solution(row):
    (problem,) = read_problems([row if "messages" in row else {"question": "q"} | row])
    assert (problem.answers, problem.reasoning) == (("13",), None)


def test_a_box_in_the_thinking_is_not_the_answer():
    assert read_problems([reply(r"<think>Perhaps \boxed{12}? No.</think>\boxed{13}")])[0].answers == ("13",)


@pytest.mark.parametrize("content", ["<think>6 and", "<answer>12</answer> or <answer>13</answer>"])
def test_a_reply_with_no_one_answer_is_not_a_reference(content):
    with pytest.raises(UserError, match=r"unclosed <think>|several different <answer>"):
        read_problems([reply(content)])


def test_only_some_rows_need_one_and_the_output_reads_back(cli):
    Path("a.csv").write_text(f"question,reasoning,answer\n1 + 1?,,2\n6 + 7?,{STEPS},13\n")
    Path("b.jsonl").write_text(out := cli("data", "a.csv")[1])
    assert [json.loads(line).get("reasoning") for line in out.splitlines()] == [None, STEPS]
    assert cli("data", "b.jsonl")[1] == out
