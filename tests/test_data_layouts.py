"""Files as they are published or saved: nested records, flash cards, spreadsheets, and ones that unpack to too much."""

import datetime
import gzip
import json
import tracemalloc
import zipfile

import datasets
import openpyxl
import pyarrow.parquet
import pytest

from rlpr_lite.errors import UserError
from rlpr_lite.reader import read_problems

PASSAGE = "The mill opened in 1902 at Vik."
PAIRS = [("When?", "1902"), ("Where?", "Vik")]
PLAIN = [(question, (answer,)) for question, answer in PAIRS]
WITH_PASSAGE = [(f"{PASSAGE}\n\n{question}", answers) for question, answers in PLAIN]
METAL = [("Metal?\n\nA. neon\nB. zinc", ("B", "zinc"))]


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
        return [(problem.question, problem.answers) for problem in read_problems(tmp_path / name, **options)]

    return read


SPANS = [{"id": "a1", "question": q, "answers": [{"text": a, "answer_start": 0}] * 2} for q, a in PAIRS]
OPTIONS = [{"label": "A", "text": "neon"}, {"label": "B", "text": "zinc"}]


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (
            {"version": "1.1", "data": [{"title": "Vik", "paragraphs": [{"context": PASSAGE, "qas": SPANS}]}]},
            WITH_PASSAGE,
        ),
        (
            {f"7{a}": {"QUESTION": q, "CONTEXTS": [PASSAGE], "YEAR": "2011", "final_decision": a} for q, a in PAIRS},
            WITH_PASSAGE,
        ),
        ([{"ID": "c-1", "Body": PASSAGE, "Question": q, "Answer": a} for q, a in PAIRS], WITH_PASSAGE),
        ({"story": PASSAGE, "questions": ["When?", "Where?"], "answers": ["1902", "Vik"]}, WITH_PASSAGE),
        ({"passage": PASSAGE, "items": [{"question": q, "answer": a} for q, a in PAIRS]}, WITH_PASSAGE),
        ({"question": ["When?", "Where?"], "answer": ["1902", "Vik"]}, PLAIN),
        ({"question": {"0": "When?", "1": "Where?"}, "answer": {"0": "1902", "1": "Vik"}}, PLAIN),
        ({"columns": ["question", "answer"], "index": [0, 1], "data": PAIRS}, PLAIN),
        ([("question", "answer"), *PAIRS], PLAIN),
        ([{"input": [{"role": "user", "content": q}], "ideal": [a]} for q, a in PAIRS], PLAIN),
        ({"question": {"stem": "Metal?", "choices": OPTIONS}, "answerKey": "B"}, METAL),
        ({"question": "Metal?", "options": ["neon", "zinc"], "label": "B", "answer": None}, METAL),
        ({"question": "Metal?", "choice0": "neon", "choice1": "zinc", "answer": 1}, METAL),
        ({"Question": "Metal?", "Option 1": "neon", "Option 2": "zinc", "Correct Answer": 2}, METAL),
        (
            {"instruction": "Where?", "input": "", "output": "Vik", "history": [PAIRS[0]]},
            [("User: When?\n\nAssistant: 1902\n\nUser: Where?", ("Vik",))],
        ),
    ],
)
def test_json_layouts(read, document, expected):
    assert read("a.json", document) == expected


def test_columns_of_unequal_length_are_refused(read):
    with pytest.raises(UserError, match="not lists of one length"):
        read("a.json", {"question": ["When?", "Where?"], "answer": ["1902"]})


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("#separator:tab\n#html:false\nWhen?\t1902\nWhere?\tVik\n", {}),
        ("#separator:Semicolon\n#html:true\n#deck column:1\nMills;<b>When?</b>;1902\nMills;Where?;Vik<br>\n", {}),
        ('#separator:tab\n#tags column:3\nWhen?\t1902\tmill\n"<img src=a.png>"\tx\t\nWhere?\tVik\t\n', {}),
        ("Front,Back\nWhen?,1902\nWhere?,Vik\n", {}),
        ("Term\tDefinition\nWhen?\t1902\nWhere?\tVik\n", {}),
        ("When?\t1902\nWhere?\tVik\n", {"header": False}),
    ],
)
def test_flash_cards(read, content, options):
    assert read("a.txt", content, **options) == PLAIN


def test_cards_with_another_separator_than_they_declare(read):
    with pytest.raises(UserError, match="Mend the #separator line"):
        read("a.txt", "#separator:tab\nWhen?;1902\n")
    assert read("a.txt", "#separator:;\nWhen?;1902\n") == PLAIN[:1]


def test_each_cloze_deletion_is_a_card(read):
    cards = read("a.txt", "#separator:tab\nIt opened in {{c1::1902::year}} at {{c2::Vik}}.\t\n")
    assert cards == [("It opened in [year] at Vik.", ("1902",)), ("It opened in 1902 at [...].", ("Vik",))]


def test_quotes_that_are_only_text_swallow_no_rows(read):
    rows = [("Opens?", '"'), ("2 + 2?", "4"), ("Closes?", '"'), ("Last?", "yes")]
    assert read("a.tsv", "question\tanswer\n" + "".join(f"{q}\t{a}\n" for q, a in rows)) == [(q, (a,)) for q, a in rows]


def sheet_of(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book.active


def read_sheet(sheet, folder):
    sheet.parent.save(folder / "a.xlsx")
    return [(problem.question, problem.answers) for problem in read_problems(folder / "a.xlsx")]


def test_a_cell_merged_downwards_belongs_to_each_row(tmp_path):
    sheet = sheet_of(["context", "question", "answer"], [PASSAGE, *PAIRS[0]], [None, *PAIRS[1]])
    sheet.merge_cells("A2:A3")
    assert read_sheet(sheet, tmp_path) == WITH_PASSAGE


def test_escapes_and_a_side_note_are_not_data(tmp_path):
    sheet = sheet_of(["question", "answer"], ["When?", "1902_x000D_", None, "Check this one again."], PAIRS[1])
    assert read_sheet(sheet, tmp_path) == PLAIN


@pytest.mark.parametrize(
    ("value", "number_format", "answers"),
    [
        (2 / 3, '"$"0.00', ("$0.67", "0.666666666666667")),
        (1234.5, "#,##0.00\\ [$€-407]", ("1,234.50 €", "1234.5")),
        (-5, "0.00;(0.00)", ("-5.00", "(5.00)")),
        (0.25, "0 %", ("25 %",)),
        (1 / 3, "0%", ("33%", "33.3333333333333%")),
        (12345678, "00000-0000", ("01234-5678",)),
        (1.5, "# ?/?", ("1 1/2", "1.5")),
        (12000, "0.0E+00", ("1.2E+04", "12000")),
        (0.1 + 0.2, "General", ("0.3",)),
        (1e-5, "General", ("0.00001",)),
        (datetime.time(14, 30), "h:mm AM/PM", ("2:30 PM", "14:30:00")),
        (datetime.timedelta(hours=26, minutes=30), "[h]:mm", ("26:30",)),
        (datetime.datetime(2024, 3, 1), "mmm-yy", ("Mar-24", "2024-03-01")),
        (datetime.datetime(2024, 3, 1), "dd/mm/yyyy", ("2024-03-01", "01/03/2024")),
    ],
)
def test_what_a_sheet_shows_is_a_right_answer(tmp_path, value, number_format, answers):
    sheet = sheet_of(["question", "answer"], ["q", value])
    sheet["B2"].number_format = number_format
    assert read_sheet(sheet, tmp_path) == [("q", answers)]


def test_a_hub_datasets_csv_cells_stay_as_typed(tmp_path, monkeypatch):
    (folder := tmp_path / "quiz").mkdir()
    (folder / "train.csv").write_text("question,answer\nAgent?,007\nPrice?,1.50\nSodium?,NA\n")
    load, cache = datasets.load_dataset, tmp_path / "cache"
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(
        datasets, "load_dataset", lambda _, *rest, **options: load(str(folder), *rest, cache_dir=cache, **options)
    )
    assert [problem.answers for problem in read_problems("owner/quiz")] == [("007",), ("1.50",), ("NA",)]


def test_a_small_file_takes_little_memory(read):
    tracemalloc.start()
    try:
        read("a.csv", "question,answer\nWhen?,1902\n")
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def repeated(text, count):
    return pyarrow.DictionaryArray.from_arrays(pyarrow.repeat(0, count).cast("int32"), [text])


@pytest.mark.parametrize("nested", [False, True])
def test_a_parquet_file_is_measured_before_it_is_unpacked(tmp_path, monkeypatch, nested):
    column = repeated("x" * 500_000, 3000)
    column = pyarrow.ListArray.from_arrays(list(range(3001)), column) if nested else column
    pyarrow.parquet.write_table(pyarrow.table({"question": column}), path := tmp_path / "a.parquet", store_schema=False)
    monkeypatch.delattr(pyarrow.parquet.ParquetFile, "read")
    with pytest.raises(UserError, match=r"over 1,073,741,824 bytes when unpacked"):
        read_problems(path)


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr("rlpr_lite.reader.table.MAX_BYTES", 100_000)


def test_the_limit_holds_for_zipped_files(tmp_path, small_limit):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"question,answer\n" + b"q,a\n" * 30_000))
    sheet_of(["question", "answer"], PAIRS[0]).parent.save(tmp_path / "a.xlsx")
    assert len(read_problems(tmp_path / "a.xlsx")) == 1
    with zipfile.ZipFile(tmp_path / "a.xlsx", "a", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/padding.xml", " " * 100_000)
    for name in ("a.csv.gz", "a.xlsx"):
        with pytest.raises(UserError, match="when unpacked"):
            read_problems(tmp_path / name)


def test_the_limit_holds_for_text_that_rows_share(tmp_path, read, small_limit):
    with pytest.raises(UserError, match="when unpacked"):
        read("a.json", [{"context": "x" * 30_000, "qas": SPANS * 2}])
    sheet = sheet_of(["context", "question", "answer"], ["x" * 30_000, *PAIRS[0]], *[[None, *PAIRS[1]]] * 3)
    sheet.merge_cells("A2:A5")
    with pytest.raises(UserError, match="when unpacked"):
        read_sheet(sheet, tmp_path)


def test_a_stray_cell_in_the_far_corner_of_a_sheet_costs_nothing(tmp_path):
    sheet = sheet_of(["question", "answer"], *PAIRS)
    sheet["XFD1048576"] = "x"
    assert read_sheet(sheet, tmp_path) == PLAIN
