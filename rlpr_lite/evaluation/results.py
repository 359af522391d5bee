"""The eval file, one JSON line a problem, and its summary."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, BinaryIO, cast

from rlpr_lite.errors import UserError
from rlpr_lite.evaluation import statistics
from rlpr_lite.evaluation.matching import canonical

FORMAT_VERSION = 1
_OUR_OPENING = b'{"format_version": '
_OPTIONAL = ("cluster", "r")
_GRADES = {True: True, False: False, None: None}  # 1 and 0 find these keys too


@dataclass(frozen=True)
class Sample:
    response: str
    answer: str | None  # as extracted
    tokens: int
    unaided: bool  # the model gave its answer without being prompted to close
    cut_off: bool  # it ran into the token limit


@dataclass(frozen=True)
class Result:
    """One problem's samples and their grades."""

    id: str
    correct: tuple[bool | None, ...]  # None: the judgement failed, which is neither right nor wrong
    question: str | None = None
    answers: tuple[str, ...] = ()
    samples: tuple[Sample, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    cluster: int | None = None  # problems that give each other away count as one in an interval
    r: float | None = None  # the reference's probability, where it cannot be graded

    @property
    def right(self) -> int:
        return self.correct.count(True)

    @property
    def ungraded(self) -> int:
        return self.correct.count(None)

    @property
    def graded(self) -> int:
        return len(self.correct) - self.ungraded


@dataclass(frozen=True)
class Summary:
    """The four figures that need saved samples are None without them."""

    problems: int
    samples: int  # per problem; the most, if that varies
    accuracy: float
    low: float
    high: float
    pass_at_k: dict[int, float]
    answer_entropy: float | None  # nats, mean over problems
    mean_tokens: float | None
    unaided: float | None  # share of samples
    cut_off: float | None  # share of samples
    ungraded: int  # number of samples


def summarise(results: Sequence[Result]) -> Summary:
    counts = [(result.right, result.graded) for result in results]
    shares = [right / graded for right, graded in counts if graded]
    if not shares:
        raise UserError("No sample was graded, so there is no accuracy. Check the judge, and evaluate again.")
    accuracy = statistics.average_accuracy(shares, [result.cluster for result in results if result.graded])
    samples = [sample for result in results for sample in result.samples]
    return Summary(
        problems=len(results),
        samples=max(len(result.correct) for result in results),
        accuracy=accuracy.value,
        low=accuracy.low,
        high=accuracy.high,
        pass_at_k=statistics.pass_at_k(counts),
        answer_entropy=_mean([_entropy(result.samples) for result in results if result.samples]),
        mean_tokens=_mean([sample.tokens for sample in samples]),
        unaided=_mean([sample.unaided for sample in samples]),
        cut_off=_mean([sample.cut_off for sample in samples]),
        ungraded=sum(result.ungraded for result in results),
    )


def _mean(values: Sequence[float]) -> float | None:
    return sum(values) / len(values) if values else None


def _entropy(samples: Sequence[Sample]) -> float:
    return statistics.answer_entropy([canonical(each.answer) if each.answer else None for each in samples])


def read_results(path: str | Path, *, samples: bool = True) -> list[Result]:
    """Read an eval file, ours or another harness's. `samples=False` leaves the responses out of memory."""
    with _opened(path, "rb") as file:
        results = _parse_lines(file, path, samples)
    if not results:
        raise UserError(f"{path} holds no results. Write some with `rlpr-lite eval MODEL DATA --out FILE`.")
    return results


def append_results(path: str | Path, results: Iterable[Result]) -> None:
    lines = [{"format_version": FORMAT_VERSION, **vars(r), "settings": dict(r.settings)} for r in results]
    lines = [{key: value for key, value in line.items() if value is not None or key not in _OPTIONAL} for line in lines]
    text = "".join(json.dumps(line, ensure_ascii=False, default=_as_json) + "\n" for line in lines)
    with _opened(path, "a+b") as file:
        if file.tell():
            file.seek(-1, os.SEEK_END)
            text = text if file.read(1) == b"\n" else "\n" + text
        file.write(text.encode(errors="backslashreplace"))  # a lone surrogate becomes its JSON escape


def _as_json(value: object) -> object:
    return vars(value) if isinstance(value, Sample) else str(value)


def recover_results(path: str | Path) -> list[Result]:
    """What an interrupted evaluation finished. Its half-written last line is cut from the file."""
    if not Path(path).exists():
        return []
    with _opened(path, "r+b") as file:
        lines = file.readlines()
        if not all(_OUR_OPENING.startswith(line[: len(_OUR_OPENING)]) for line in lines if line.strip()):
            raise UserError(f"{path} exists and was not written by `rlpr-lite eval`. Choose another --out.")
        if lines and not lines[-1].endswith(b"\n") and not _is_json(lines[-1]):
            lines.pop()
        results = _parse_lines(lines, path, samples=True)  # before cutting: a refused file stays as it is
        file.truncate(sum(map(len, lines)))
    return results


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True


@contextmanager
def _opened(path: str | Path, mode: str) -> Iterator[BinaryIO]:
    try:
        if "a" in mode:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
        with Path(path).open(mode) as file:
            yield cast(BinaryIO, file)
    except OSError as error:
        raise UserError(f"Cannot use {path} as an eval file: {error.strerror}. Check the path.") from error


def _parse_lines(lines: Iterable[bytes], path: str | Path, samples: bool) -> list[Result]:
    results = [
        _parse(line, f"{path}, line {number}", samples)
        for number, line in enumerate(lines, start=1)
        if not line.isspace()
    ]
    refuse_repeated_ids(results, str(path))
    return results


def refuse_repeated_ids(results: Sequence[Result], source: str) -> None:
    for repeated, count in Counter(result.id for result in results).most_common(1):
        if count > 1:
            raise UserError(f"{source} has id {repeated!r} {count} times. Keep one line for each problem.")


def _parse(line: bytes, place: str, samples: bool) -> Result:
    try:
        row = json.loads(line)
    except ValueError:
        raise UserError(
            f"{place} is not JSON. An eval file has one JSON object a line; "
            "if `rlpr-lite eval` was interrupted, run it again to finish."
        ) from None
    version = row.get("format_version", FORMAT_VERSION) if isinstance(row, dict) else FORMAT_VERSION
    if version != FORMAT_VERSION:
        raise UserError(
            f"{place} has format version {version!r}, and this rlpr-lite reads version {FORMAT_VERSION}. "
            "Upgrade rlpr-lite."
        )
    try:
        return _as_result(row, samples)
    except (KeyError, TypeError, ValueError):
        raise UserError(
            f'{place} is not an eval result. It needs "id" (text or a number) and "correct" (a list of '
            'true, false or null), as in {"id": 1, "correct": [true, false]}.'
        ) from None


def _as_result(row: Any, samples: bool) -> Result:
    name, correct = row["id"], row["correct"]
    if type(name) not in (str, int, float) or not isinstance(correct, list) or not correct:
        raise ValueError
    grades = tuple(map(_GRADES.__getitem__, correct))
    if "format_version" not in row:  # another harness may mean anything by its other keys
        return Result(str(name), grades, row["question"] if isinstance(row.get("question"), str) else None)
    keys = [each.name for each in fields(Sample)]
    saved = tuple(Sample(*(each[key] for key in keys)) for each in row.get("samples", ())) if samples else ()
    cluster = None if row.get("cluster") is None else int(row["cluster"])
    answers, settings = tuple(row.get("answers", ())), dict(row.get("settings", {}))
    return Result(str(name), grades, row.get("question"), answers, saved, settings, cluster, row.get("r"))
