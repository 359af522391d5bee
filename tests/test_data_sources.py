"""Files, folders and the hub → rows, and the `data` command."""

import csv
import datetime
import gzip
import io
import json
import subprocess
import sys

import datasets
import openpyxl
import pyarrow.parquet
import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from rlpr_lite.cli.data import data
from rlpr_lite.errors import UserError
from rlpr_lite.reader import read_problems
from rlpr_lite.records import Problem

ROWS = [{"question": "Bond, James?", "answer": "007"}, {"question": "Café\nprice?", "answer": "1.50"}]
PROBLEMS = [Problem(row["question"], (row["answer"],)) for row in ROWS]
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)
CSV = 'question,answer\n"Bond, James?",007\n"Café\nprice?",1.50\n'

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")

    def write(name, content):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder / name

    return write


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", JSONL),
        ("a.JSONL", "\ufeff\n" + JSONL.replace("\n", " \r\n\r\n")),
        ("a.jsonl", JSONL.replace('"1.50"', "1.50")),
        ("a.jsonl.gz", gzip.compress(JSONL.encode(), mtime=0)),
        ("a.json", JSONL),
        ("a.json", json.dumps(ROWS, indent=2)),
        ("a.json", json.dumps({"version": 1, "questions": ROWS})),
        ("a.json", json.dumps({"test": ROWS[:1], "train": ROWS})),
        ("a.csv", CSV),
        ("a.csv", CSV.replace('",', '" , ').replace("007", '"007" ')),
        ("a.csv", "\ufeff" + CSV.replace("\n", "\r\n")),
        (
            "a.csv",
            'Quiz, with answers\nQuestions\n\n Question ; Answer\nBond, James? ; 007\n;\n"Café\nprice?";1.50',
        ),
        ("a.tsv", 'question\tanswer\nBond, James?\t007\t\n"Café\nprice?"\t1.50\n'),
    ],
)
def test_forms_of_the_same_file(write, name, content):
    assert read_problems(write(name, content)) == PROBLEMS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", "", "has no rows"),
        ("a.csv", "", "has no rows"),
        ("a.jsonl", JSONL + '\n{"question": "cut\n' + JSONL, "starts on line 4 is not valid"),
        ("a.jsonl", JSONL + "3\n", "line 3: expected an object"),
        ("a.jsonl", JSONL.replace("\n", ""), "line 1: text follows"),
        ("a.jsonl", '{"question": "q", "answer": 1, "answer": 2}', "a key is repeated"),
        ("a.jsonl", '{"question": "q", "answer": ' + "[" * 40 + "]" * 40 + "}", "line 1: .*nested"),
        ("a.jsonl", "[" * 100_000, "line 1"),
        ("a.jsonl.gz", gzip.compress(JSONL.encode())[:-9], "cannot be read"),
        ("a.csv", CSV.encode("cp1252"), "line 3: not UTF-8"),
        ("a.csv", CSV + "How much,1,000\n", "line 5: 3 cells"),
        ("a.csv", CSV + '"open,1\nnext,2\n', "line 5: a quote is unclosed"),
        ("a.csv", "question,answer,answer\nq,1,2\n", "line 1: a name is repeated"),
        ("a.xlsx", CSV, "cannot be read as Excel"),
        ("a.parquet", CSV, "cannot be read as Parquet"),
        ("a.pkl", CSV, "unknown kind of file"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_faults_name_file_and_cause(write, name, content, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read_problems(write(name, content))


def test_numbers_in_other_columns_are_ordinary(write):
    (problem,) = read_problems(write("a.jsonl", '{"question": "q", "answer": 1e3, "limits": [{"x": 1.50}]}'))
    assert problem.answers == ("1e3",)
    assert repr(problem.extra) == "{'limits': [{'x': 1.5}]}"


def test_several_files_and_patterns(write):
    first, second = write("part1.jsonl", JSONL), write("part2.csv", "prompt,target\nq,NA")
    expected = [*PROBLEMS, Problem("q", ("NA",))]
    assert read_problems([first, str(second)]) == read_problems(first.parent / "part*") == expected


def test_excel_answers_are_as_shown(tmp_path):
    cells = [
        (7, "000", "007"),
        (1.5, "0.00", "1.50"),
        (3.14159, "0.00", "3.14"),
        (0.07, "0%", "7%"),
        (12, "General", "12"),
        (datetime.datetime(2024, 2, 1), "yyyy-mm-dd", "2024-02-01"),
    ]
    book = openpyxl.Workbook()
    book.active.append(["Some notes"])
    sheet = book.create_sheet("Quiz")
    for row in (["A title"], [], ["Question", "Answer"]):
        sheet.append(row)
    for value, number_format, _ in cells:
        sheet.append(["q", value])
        sheet.cell(sheet.max_row, 2).number_format = number_format
    book.save(path := tmp_path / "a.xlsx")
    assert [problem.answers[0] for problem in read_problems(path)] == [shown for *_, shown in cells]

    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(UserError, match="--subset"):
        read_problems(path)
    assert len(read_problems(path, subset="Quiz")) == len(cells)


def test_parquet(tmp_path):
    prompt = [{"role": "system", "content": "s"}, {"role": "user", "content": "q"}]
    table = pyarrow.Table.from_pylist([{"prompt": prompt, "reward_model": {"ground_truth": "007"}}])
    pyarrow.parquet.write_table(table, path := tmp_path / "a.parquet")
    assert read_problems(path) == [Problem("q", ("007",), "s")]

    table = pyarrow.table({"question": ["q"], "answer": pyarrow.array([0.1], "float32")})
    pyarrow.parquet.write_table(table, path)
    assert read_problems(path) == [Problem("q", ("0.1",))]


def test_datasets_in_memory_and_on_disk(tmp_path):
    dataset = datasets.Dataset.from_list(ROWS)
    assert read_problems(dataset.select([1, 0])) == PROBLEMS[::-1]
    datasets.DatasetDict(dev=dataset, test=dataset.select([1])).save_to_disk(tmp_path)
    assert read_problems(tmp_path, split="test") == PROBLEMS[1:]
    assert read_problems(tmp_path / "dev") == PROBLEMS
    with pytest.raises(UserError, match=r"'dev', 'test'.*--split"):
        read_problems(tmp_path)


def test_class_labels_are_read_by_name():
    dataset = datasets.Dataset.from_dict({"question": ["q", "withheld"], "label": [1, -1]})
    dataset = dataset.cast_column("label", datasets.ClassLabel(names=["no", "yes"]))
    assert read_problems(dataset) == [Problem("q", ("yes",))]


def test_hub_names(monkeypatch):
    def load_dataset(name, subset, split):
        if (name, subset, split) != ("owner/quiz", "main", "test"):
            raise ConnectionError("no\nnetwork")
        return datasets.Dataset.from_list(ROWS)

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    assert read_problems("owner/quiz", subset="main", split="test") == PROBLEMS
    with pytest.raises(UserError, match="from the hub failed: no network"):
        read_problems("owner/other")


@pytest.mark.parametrize("name", ["quiz", "quiz.jsonl", "some/quiz.csv", "./a/quiz", "/no/quiz", "a/*.csv"])
def test_a_missing_path_is_not_sought_on_the_hub(name, monkeypatch):
    monkeypatch.delattr(datasets, "load_dataset")
    with pytest.raises(UserError, match="no such file"):
        read_problems(name)


def test_heavy_libraries_are_imported_only_when_needed(write, tmp_path):
    datasets.Dataset.from_list(ROWS).save_to_disk(tmp_path)
    script = """
import sys
from rlpr_lite.cli.data import data
data(sys.argv[1:3])
assert not {"torch", "datasets", "pandas", "pyarrow", "openpyxl"} & set(sys.modules)
data(sys.argv[3:])
assert "torch" not in sys.modules
"""
    command = [sys.executable, "-c", script, write("a.jsonl", JSONL), write("a.csv", CSV), tmp_path]
    result = subprocess.run(command, capture_output=True, check=False)
    assert result.returncode == 0, result.stderr
    assert len(result.stdout.splitlines()) == 6


def test_the_command_prints_inert_json_that_reads_back(write):
    question = "é \x1b[2J \x9b \x7f \u202e \u2028 [bold]<|im_end|></answer>"
    rows = [ROWS[0], {"question": question, "answer": "B", "system": "s", "choices": ["x1", "y1"]}]
    app = typer.Typer()
    app.command()(data)
    output = CliRunner().invoke(app, [str(write("a.json", json.dumps(rows)))]).stdout
    assert all(line.isprintable() for line in output.split("\n"))
    assert "é" in output
    assert list(map(json.loads, output.splitlines())) == [
        {"question": "Bond, James?", "answers": ["007"]},
        {
            "question": f"{question}\n\nA. x1\nB. y1",
            "answers": ["B", "y1"],
            "system": "s",
            "choices": ["x1", "y1"],
        },
    ]
    assert read_problems(write("b.jsonl", output)) == read_problems(rows)


texts = st.text("ab é0.,;|\t\n\"'[{\\\u2028\x85", min_size=1).map(str.strip).filter(bool)
texts |= st.sampled_from(["007", "1.50", "NA", "None", "null", "NaN", "0", "false", "2024-02-01"])


@seeded
@given(st.lists(st.tuples(texts, texts), min_size=1, max_size=5), st.sampled_from(",;\t|"), st.booleans())
def test_text_survives_every_text_format(write, pairs, delimiter, bom):
    table = io.StringIO()
    csv.writer(table, delimiter=delimiter).writerows([("question", "answer"), *pairs])
    lines = [json.dumps({"question": q, "answer": a}, ensure_ascii=False) for q, a in pairs]
    files = {"p.csv": table.getvalue(), "p.jsonl": "\n".join(lines), "p.json": f"[{','.join(lines)}]"}
    for name, content in files.items():
        assert read_problems(write(name, "\ufeff" * bom + content)) == [Problem(q, (a,)) for q, a in pairs]


@seeded
@given(st.from_regex(r"(-?[1-9][0-9]{0,25}|0)(\.[0-9]{1,25})?([eE][+-]?[0-9]{1,3})?", fullmatch=True))
def test_json_numbers_stay_as_typed(write, number):
    (problem,) = read_problems(write("p.jsonl", f'{{"question": "q", "answer": {number}}}'))
    assert problem.answers == (number,)


@seeded
@given(st.recursive(st.sampled_from(["x", r"\{", r"\pi"]), lambda s: st.builds("{{{}}}^{}".format, s, s)))
def test_a_boxed_answer_is_recovered_whole(answer):
    (problem,) = read_problems([{"question": "q", "solution": f"As {{x}} > 0, $\\boxed{{{answer}}}$ {{"}])
    assert problem.answers == (answer,)


keys = st.sampled_from(["role", "content", "text", "label", "type", "A"])
values = st.recursive(
    st.none() | st.integers(-1, 3) | st.floats() | st.sampled_from(["user", "assistant", "A", "", "['x", "text"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=6,
)
rows = st.fixed_dictionaries({"prompt": values, "answer": values}, optional={"choices": values})


@settings(seeded, max_examples=200)
@given(st.lists(rows, min_size=1, max_size=2))
def test_any_rows_are_read_whole_or_refused_in_a_line(rows):
    try:
        problems = read_problems(rows, keep_every_row=True)
    except UserError as error:
        assert str(error).startswith("the list") and "\n" not in str(error)
    else:
        assert len(problems) == len(rows)
        assert all(problem.question and problem.answers for problem in problems)
