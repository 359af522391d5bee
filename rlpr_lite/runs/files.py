"""Writing so that a kill leaves no half of anything, and reading so that damage is named."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from rlpr_lite.errors import UserError

PARTIAL = ".rlpr-partial"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot write {path}: {error}. Free some space or mend the path, then try again.") from error


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Write a file or folder elsewhere and rename it. It replaces a file or an empty folder, and nothing else."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(PARTIAL, f"{path.name}.", path.parent) as holder:
            yield (partial := Path(holder, path.name))
            for file in files_in(partial):
                with file.open("rb+") as handle:
                    os.fsync(handle.fileno())
            if path.is_dir():
                path.rmdir()
            partial.replace(path)


def files_in(path: Path) -> list[Path]:
    return sorted(each for each in [path, *path.rglob("*")] if each.is_file())


def remove_leftovers(folder: Path) -> None:
    """Of writes that were killed."""
    for holder in list(folder.rglob(f"*{PARTIAL}")):
        shutil.rmtree(holder, ignore_errors=True)


def parsed(text: bytes, file: Path) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise UserError(f"{file} is damaged: it is not the JSON that was written. Restore it from a copy.")
    return value


def read_json(file: Path) -> dict[str, Any]:
    return parsed(file.read_bytes(), file)
