import math
from pathlib import Path

import pytest

from rlpr_lite.errors import UserError
from rlpr_lite.evaluation.results import (
    Result,
    Sample,
    append_results,
    read_results,
    recover_results,
    summarise,
)

FIXTURE = Path(__file__).parent / "fixtures" / "eval-v1.jsonl"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "eval.jsonl"


def test_version_1_is_read_and_summarised():
    summary = summarise(read_results(FIXTURE))
    assert (summary.problems, summary.samples, summary.ungraded) == (2, 2, 1)
    assert summary.low < summary.accuracy == 0.75 < summary.high  # the failed judgement is not wrong
    assert summary.pass_at_k == {1: 0.75, 2: 1.0}
    assert summary.answer_entropy == pytest.approx(math.log(2) / 2)
    assert (summary.mean_tokens, summary.unaided, summary.cut_off) == (10, 0.75, 0.25)


def test_version_1_is_what_we_write(path):
    append_results(path, read_results(FIXTURE))
    assert path.read_bytes() == FIXTURE.read_bytes()


def test_odd_text_survives_in_a_new_folder(tmp_path):
    path = tmp_path / "new" / "eval.jsonl"
    results = [Result("é", (None,), "a\n\u2028b", ("北京",), (Sample("\ud83d \x00", None, 1, False, True),))]
    append_results(path, results)
    assert read_results(path) == results


def test_id_and_correct_suffice(path):
    path.write_text('\ufeff{"id": 7, "correct": [1, 0], "samples": 2}\r\n\n{"id": "b", "correct": [true]}', "utf-8")
    results = read_results(path)
    assert results == [Result("7", (True, False)), Result("b", (True,))]
    assert summarise(results).mean_tokens is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no results"),
        ("id,correct", "line 1 is not JSON"),
        ("[1]", "not an eval result"),
        ('{"id": 1}', "not an eval result"),
        ('{"id": null, "correct": [true]}', "not an eval result"),
        ('{"id": 1, "correct": []}', "not an eval result"),
        ('{"id": 1, "correct": ["false"]}', "not an eval result"),
        ('{"id": 1, "correct": [0.5]}', "not an eval result"),
        ('{"id": 1, "correct": [true]}\n{"id": "1", "correct": [true]}', "id '1' 2 times"),
        ('{"format_version": 2}', "version 2.*Upgrade"),
    ],
)
def test_bad_files_are_refused(path, text, message):
    path.write_text(text)
    with pytest.raises(UserError, match=message):
        read_results(path)


def test_a_missing_file_is_an_error_unless_resuming(path):
    with pytest.raises(UserError, match="Cannot use"):
        read_results(path)
    assert recover_results(path) == []
    assert not path.exists()


def test_resuming_after_a_cut_at_any_byte_gives_the_same_file(path):
    whole, results = FIXTURE.read_bytes(), read_results(FIXTURE)
    for cut in range(len(whole)):
        path.write_bytes(whole[:cut])
        append_results(path, results[len(recover_results(path)) :])
        assert path.read_bytes() == whole


@pytest.mark.parametrize(
    "content",
    [
        b"my notes",
        b'{"question": "Why?", "answer": "So"}\n',
        b'{"id": 1, "correct": [true]}\n{"id": 2, "corr',
        b'{"format_version": 2, "id": 1, "correct": [true]}\n{"format_v',
        b'{"format_version": 1, "id"\n' + FIXTURE.read_bytes(),
        FIXTURE.read_bytes() + b"my notes",
    ],
)
def test_recovery_leaves_other_files_untouched(path, content):
    path.write_bytes(content)
    with pytest.raises(UserError):
        recover_results(path)
    assert path.read_bytes() == content


def test_without_grades_there_is_no_accuracy():
    with pytest.raises(UserError, match="No sample was graded"):
        summarise([Result("0", (None,))])
