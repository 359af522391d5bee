import json
import subprocess
import sys
from dataclasses import replace

import pytest

from rlpr_lite.cli.compare import compare as compare_command
from rlpr_lite.cli.text import plain
from rlpr_lite.errors import UserError
from rlpr_lite.evaluation.compare import compare
from rlpr_lite.evaluation.results import Result, append_results


def evaluations(both, gained, lost, neither):
    base = [True] * both + [False] * gained + [True] * lost + [False] * neither
    trained = [True] * (both + gained) + [False] * (lost + neither)
    return [[Result(str(i), (grade,)) for i, grade in enumerate(side)] for side in (base, trained)]


def files(folder, base, trained):
    append_results(folder / "base.jsonl", base)
    append_results(folder / "trained.jsonl", trained)
    return folder / "base.jsonl", folder / "trained.jsonl"


def test_verdict_of_a_gain():
    base, trained = evaluations(43, 41, 9, 157)
    comparison = compare(base, trained[::-1])
    assert comparison.outcome == "better"
    assert comparison.verdict == "accuracy 21% → 34% (+13, 95% CI +7 to +18); 41 gained, 9 lost"
    assert [result.id for result in comparison.lost] == [str(i) for i in range(84, 93)]


@pytest.mark.parametrize(
    ("counts", "outcome"),
    [
        ((43, 9, 41, 157), "worse"),
        ((40, 11, 9, 40), "no detectable change"),
        ((0, 0, 0, 100), "no detectable change"),
        ((0, 3, 0, 0), "too few rows to tell"),
        ((1, 0, 0, 0), "too few rows to tell"),
    ],
)
def test_other_outcomes_are_named(counts, outcome):
    comparison = compare(*evaluations(*counts))
    assert comparison.outcome == outcome
    assert comparison.verdict.endswith(outcome)
    assert json.loads(json.dumps(comparison.as_dict(), allow_nan=False))["outcome"] == outcome


def test_failed_judgements_are_not_losses():
    base = [Result(name, (True, True)) for name in "abc"]
    comparison = compare(base, [Result("a", (True, None)), Result("b", (None, None)), Result("c", (False, None))])
    assert (comparison.base.accuracy, comparison.trained.accuracy) == (1, 0.5)
    assert (comparison.ungraded, comparison.undecided, comparison.lost) == (4, 2, ())
    assert "4 ungraded" in comparison.verdict


ONE = Result("1", (True,), "Why?", ("So",), settings={"temperature": 1.0, "judge": None, "model": "base"})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"id": "2"}, r"1 only in base \(such as id '1'\), 1 only in trained"),
        ({"question": "How?"}, r"question differs at id '1': 'Why\?' in base, 'How\?' in trained"),
        ({"answers": ("Thus",)}, "reference answer differs"),
        ({"correct": (True, True)}, "number of samples differs at id '1': 1 in base, 2 in trained"),
        ({"settings": {"temperature": 0.6}}, "temperature differs"),
        ({"settings": {"judge": "some/model"}}, "judge differs"),
        ({"correct": (None,)}, "No problem is graded"),
    ],
)
def test_unlike_evaluations_are_refused(change, message):
    with pytest.raises(UserError, match=message):
        compare([ONE], [replace(ONE, **change)])


def test_what_only_one_side_records_is_no_difference():
    comparison = compare([ONE], [Result("1", (False,), settings={"model": "trained", "template": "think"})])
    assert comparison.as_dict()["lost"] == [{"id": "1", "question": "Why?"}]


def test_command_prints_json(tmp_path, capsys):
    compare_command(*files(tmp_path, *evaluations(20, 2, 4, 4)), as_json=True)
    printed = json.loads(capsys.readouterr().out)
    rates = [printed[rate] for rate in ("srr", "ndr", "sds", "nscr")]
    assert rates == pytest.approx([0.833, 0.091, 0.164, -0.077], abs=5e-4)


def test_command_shows_questions_literally(tmp_path, capsys):
    base, trained = evaluations(0, 12, 0, 0)
    base[0] = replace(base[0], question="[/bold] :smile: \x1b[2J")
    compare_command(*files(tmp_path, base, trained))
    printed = capsys.readouterr().out
    assert "[/bold] :smile: \\x1b[2J" in printed
    assert "and 2 more" in printed
    assert "12 gained, 0 lost" in printed


def test_plain_spells_out_controls_and_keeps_layout():
    assert plain("a\r\x9b\u202e\ud800\n\té").plain == "a\\r\\x9b\\u202e\\ud800\n\té"


def test_comparing_imports_nothing_heavy():
    script = (
        "import sys, rlpr_lite.cli.compare, rlpr_lite.evaluation.compare\n"
        "print(*{'torch', 'scipy.stats', 'sympy', 'transformers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


@pytest.mark.parametrize(
    ("before", "after", "outcome"),
    [(0, 60, "no better than the commonest answer"), (0, 95, "better"), (62, 72, "better")],
)
def test_a_gain_must_be_more_than_the_commonest_answer_would_earn(before, after, outcome):
    def results(right):
        return [Result(str(n), (n < right,), "?", ("no" if n < 60 else "yes",)) for n in range(100)]

    assert compare(results(before), results(after)).outcome == outcome
