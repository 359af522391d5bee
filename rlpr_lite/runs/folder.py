"""The run folder."""

import json
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rlpr_lite.errors import UserError
from rlpr_lite.runs.files import PARTIAL, files_in, parsed, read_json, remove_leftovers, writing, written_whole
from rlpr_lite.runs.migrations import migrated

FORMAT_VERSION = 3
PROMPT_FILE = "rlpr_lite.json"  # in an adapter's folder, so that a copy of it is asked rightly too
_LOCK, _INCOMING = ".lock", ".incoming"
_RESULT = "verdict.json", "report.html", "eval-*.jsonl"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def adapter(self) -> Path:
        return self.path / "adapter"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    def evaluation(self, side: str) -> Path:
        """The verdict's samples, of the "base" or the "trained" model."""
        return self.path / f"eval-{side}.jsonl"

    @property
    def is_empty(self) -> bool:
        """Of all but what a run leaves that ended before its first step."""
        leftovers = {_LOCK, "judge.sqlite"}
        if self.config() is not None and not self.lines("metrics.jsonl"):
            leftovers |= {"config.json", "split.jsonl", "metrics.jsonl", "samples.jsonl", "tensorboard"}
        return not self.path.exists() or (
            self.path.is_dir() and {each.name for each in self.path.iterdir() if each.suffix != PARTIAL} <= leftovers
        )

    def config(self) -> dict[str, Any] | None:
        """None if this is not a run folder."""
        try:
            config = read_json(self.path / "config.json")
        except (OSError, UserError) as error:
            if isinstance(error, UserError) and (self.path / "metrics.jsonl").exists():
                raise
            return None
        if "format_version" not in config or "settings" not in config:
            return None
        if config["format_version"] > FORMAT_VERSION:
            raise UserError(f"{self.path} was written by a newer rlpr-lite. Upgrade rlpr-lite to open it.")
        if (self.path / _INCOMING).exists():
            with suppress(UserError), self.locked():  # whoever else has the lock is finishing it
                return self.config()
        try:
            return migrated(config)
        except (KeyError, TypeError) as error:
            raise UserError(
                f"{self.path / 'config.json'} is damaged: it lacks {error}. Restore it from a copy."
            ) from None

    def verdict(self) -> dict[str, Any] | None:
        """None until the run has ended."""
        path = self.path / "verdict.json"
        return read_json(path) if path.exists() else None

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = FileLock(self.path / _LOCK, timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise UserError(
                f"Another process is training in {self.path}. Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            raise UserError(f"Cannot write to {self.path}: {error.strerror}. Choose another --out.") from error
        try:
            remove_leftovers(self.path)
            self._take_incoming()
            yield
        finally:
            lock.release()

    @contextmanager
    def updated(self) -> Iterator["RunFolder"]:
        """Files that are written into the given folder replace their namesakes here: all of them, or none.

        One rename commits them. If a kill comes after it, whatever opens the run next moves the rest.
        """
        with written_whole(self.path / _INCOMING) as partial:
            partial.mkdir()
            yield RunFolder(partial)
        self._take_incoming()

    def _take_incoming(self) -> None:
        incoming = self.path / _INCOMING
        with writing(self.path):
            for file in files_in(incoming):
                place = self.path / file.relative_to(incoming)
                place.parent.mkdir(parents=True, exist_ok=True)
                file.replace(place)
            shutil.rmtree(incoming, ignore_errors=True)

    def copy_result(self, folder: Path) -> None:
        shutil.copytree(self.adapter, folder / self.adapter.name)
        for file in (each for pattern in _RESULT for each in self.path.glob(pattern)):
            shutil.copy(file, folder)

    def write_json(self, name: str, value: Mapping[str, Any]) -> None:
        with written_whole(self.path / name) as partial:
            partial.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")

    def write_lines(self, name: str, lines: Iterable[Mapping[str, Any]]) -> None:
        with written_whole(self.path / name) as partial:
            partial.write_text("".join(json.dumps(line) + "\n" for line in lines), encoding="utf-8")

    def append(self, name: str, line: Mapping[str, Any]) -> None:
        try:
            with (self.path / name).open("a", encoding="utf-8") as file:
                file.write(json.dumps(line) + "\n")
        except OSError as error:
            raise UserError(f"Cannot write {self.path / name}: {error}. Free some space, then add --resume.") from error

    def lines(self, name: str) -> list[dict[str, Any]]:
        """The whole lines of a log."""
        path = self.path / name
        return [parsed(line, path) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []

    def rewind(self, step: int) -> None:
        """Forget the steps after a checkpoint: they will be taken again."""
        for name in ("metrics.jsonl", "samples.jsonl"):
            self.write_lines(name, [line for line in self.lines(name) if line["step"] <= step])


def default_folder(model: str | Path, data: object, resume: bool) -> Path:
    """runs/MODEL-DATA, numbered if it is taken; to resume, the last of those."""
    names = Path(model).name, Path(data).stem if isinstance(data, str | Path) else "data"
    first = Path("runs", re.sub(r"[^\w.-]+", "_", "-".join(names)))
    last = first
    for number in count(1):
        path = first if number == 1 else first.with_name(f"{first.name}-{number}")
        if not path.exists():
            break
        last = path
    return last if resume else path


def model_of_run(path: Path) -> str:
    """A run folder stands for its adapter; any other folder for itself."""
    run = RunFolder(path)
    if run.config() is None:
        return str(path)
    if not run.adapter.is_dir():
        raise UserError(f"The run in {path} has no adapter yet. Finish it with the same train command and --resume.")
    return str(run.adapter)


def run_of(path: Path) -> RunFolder | None:
    """The run that this is, or is an adapter of."""
    candidates = (RunFolder(path), RunFolder(path.resolve().parent)) if path.is_dir() else ()
    return next((run for run in candidates if run.config() is not None), None)
