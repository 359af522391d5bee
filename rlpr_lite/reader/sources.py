"""Paths, patterns, hub names and Python objects → tables."""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

from rlpr_lite.errors import UserError
from rlpr_lite.reader.arrow import arrow_rows
from rlpr_lite.reader.files import READERS, read_file
from rlpr_lite.reader.nested import unnested
from rlpr_lite.reader.table import Request, Table, log, numbered, pick_part
from rlpr_lite.records import Problem

if TYPE_CHECKING:
    from datasets import Dataset

# Dataset is quoted because importing it takes a second.
Source: TypeAlias = "str | Path | Sequence[str | Path] | Sequence[Mapping[str, Any] | Problem] | Dataset"

HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
FILE_SUFFIXES = {*READERS, ".gz", ".xls", ".zip"}


def are_problems(source: Source) -> TypeGuard[Sequence[Problem]]:
    return isinstance(source, list | tuple) and bool(source) and all(isinstance(item, Problem) for item in source)


def read_tables(source: Source, request: Request) -> Iterator[Table]:
    """With a row for each question, and every column as the source has it."""
    for part in parts_of(source, request):
        if isinstance(part, Path):
            part = read_file(part, request)
        elif isinstance(part, str):
            part = hub_table(part, request)
        yield unnested(part, request)


def parts_of(source: Source, request: Request) -> Iterator[Path | str | Table]:
    """Files, hub names, and the tables that need no parsing."""
    if isinstance(source, str | Path):
        yield from _named_parts(str(source), request)
    elif type(source).__module__ in ("datasets.arrow_dataset", "datasets.dataset_dict"):
        yield _dataset_table("the dataset", source, request)
    elif not isinstance(source, Sequence):
        raise UserError(f"Cannot read a {type(source).__name__}. Pass a path, a list of dicts or a Dataset.")
    elif source and all(isinstance(item, str | Path) for item in source):
        for item in source:
            yield from _named_parts(str(item), request)
    else:
        yield Table("the list", numbered(dict(row) if isinstance(row, Mapping) else row for row in source))


def _named_parts(name: str, request: Request) -> Iterator[Path | str | Table]:
    expanded = os.path.expanduser(name)  # noqa: PTH111 (Path's version raises on an unknown user)
    # Unlike Path's, these take absolute patterns and names too long to be a file.
    paths = [expanded] if os.path.exists(expanded) else sorted(glob.glob(expanded, recursive=True))  # noqa: PTH110, PTH207
    for path in map(Path, paths):
        yield _folder_table(path, request) if path.is_dir() else path
    if paths:
        return
    if not HUB_NAME.fullmatch(name) or Path(name).suffix.lower() in FILE_SUFFIXES or Path(name).parent.is_dir():
        raise UserError(f"{name}: no such file. Check the path; a hub dataset is named like owner/name.")
    yield name


def _folder_table(path: Path, request: Request) -> Table:
    if not any((path / marker).exists() for marker in ("state.json", "dataset_dict.json")):
        example = path / "*.jsonl"
        raise UserError(f"{path} is not a save_to_disk folder. Name the files in it, such as '{example}'.")
    import datasets

    try:
        dataset = datasets.load_from_disk(str(path))
    except (OSError, ValueError, KeyError) as error:
        raise UserError(f"{path}: the saved dataset is damaged ({error}). Save it again.") from error
    return _dataset_table(str(path), dataset, request)


def hub_table(name: str, request: Request, guess_types: bool = False) -> Table:
    import datasets

    try:
        dataset = datasets.load_dataset(name, request.subset, split=request.split)
        first = next(iter(dataset.values())) if isinstance(dataset, Mapping) else dataset
        if first.info.builder_name == "csv" and not guess_types:
            # Left to guess, datasets turns 007 into 7 and NA into nothing. The first load gave the columns.
            values = (column for column, kind in first.features.items() if isinstance(kind, datasets.Value))
            features = datasets.Features(first.features | dict.fromkeys(values, datasets.Value("string")))
            dataset = datasets.load_dataset(
                name, request.subset, split=request.split, features=features, na_filter=False
            )
    except Exception as error:  # the hub, the network and each format raise their own kinds
        cause = " ".join(str(error).split())[:400]
        raise UserError(
            f"{name} is not a file, and loading it from the hub failed: {cause}\n"
            "Check the name, --subset, --split and the network; a gated dataset needs `hf auth login`."
        ) from error
    return _dataset_table(name, dataset, request)


def _dataset_table(name: str, dataset: Any, request: Request) -> Table:
    from datasets import ClassLabel

    if isinstance(dataset, Mapping):
        split = pick_part(name, list(dataset), request.split, "--split")
        log.info("%s: reading the split %r", name, split)
        dataset = dataset[split]
    rows = arrow_rows(dataset.with_format("arrow")[:])
    for column, feature in dataset.features.items():
        if isinstance(feature, ClassLabel):  # stored as an index, and as -1 where it is withheld
            labels = dict(enumerate(feature.names))
            for row in rows.values():
                row[column] = labels.get(row[column])
    return Table(name, rows)
