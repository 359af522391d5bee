"""All that a run writes. Only the main process writes, and only it needs to see the folder."""

import functools
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, Concatenate, ParamSpec

from rlpr_lite.evaluation.results import Result, append_results
from rlpr_lite.loop import State
from rlpr_lite.model.fingerprint import fingerprint
from rlpr_lite.model.policy import Policy
from rlpr_lite.runs.checkpoints import Checkpoint, Progress, load_checkpoint, save_checkpoint
from rlpr_lite.runs.folder import PROMPT_FILE, RunFolder
from rlpr_lite.runs.rows import SPLIT_FILE
from rlpr_lite.runs.trackers import Trackers, tracking

P = ParamSpec("P")


def _on_main_only(method: Callable[Concatenate["RunWriter", P], None]) -> Callable[Concatenate["RunWriter", P], None]:
    @functools.wraps(method)
    def guarded(writer: "RunWriter", /, *arguments: P.args, **options: P.kwargs) -> None:
        if writer.processes.is_main:
            method(writer, *arguments, **options)

    return guarded


class RunWriter:
    def __init__(self, run: RunFolder, policy: Policy, asking: Mapping[str, Any], base: str) -> None:
        """`asking` says how the adapter is to be asked, and `base` names its model."""
        self._asking, self._base = asking, base
        self.run, self.processes, self._policy, self._trackers = run, policy.processes, policy, Trackers()
        self._config: Mapping[str, Any] = {}

    @contextmanager
    def opened(
        self, config: Mapping[str, Any], split: Iterable[Mapping[str, Any]], track: str | None
    ) -> Iterator[None]:
        if not self.processes.is_main:
            yield
            return
        if self.run.config() is None:  # only with its config is a folder known as ours
            self.run.write_json("config.json", config)
        self.run.write_lines(SPLIT_FILE, split)
        self.run.write_json("config.json", config)
        self._config = config
        with tracking(track, config["settings"], self.run.path) as self._trackers:
            yield

    def restore(self) -> tuple[Checkpoint, list[dict[str, Any]]]:
        """The newest checkpoint, or else the start, and the metrics up to it."""

        def read() -> tuple[Checkpoint, list[dict[str, Any]]]:
            found = load_checkpoint(self.run.checkpoints)
            checkpoint = found or Checkpoint(State(), Progress(), {"adapter": self._policy.copy_weights()})
            self.run.rewind(checkpoint.state.step)
            return checkpoint, self.run.lines("metrics.jsonl")

        return self.processes.once(read)

    @_on_main_only
    def step(self, metrics: Mapping[str, Any], sample: Mapping[str, Any] | None, accuracy: float | None) -> None:
        """`accuracy` is that of the weights which sampled this step, if it was measured."""
        self.run.append("metrics.jsonl", metrics)
        if sample is not None:
            self.run.append("samples.jsonl", sample)
        self._trackers.log({**metrics, "held_out_accuracy": accuracy})

    @_on_main_only
    def checkpoint(self, checkpoint: Checkpoint) -> None:
        save_checkpoint(self.run.checkpoints, checkpoint)
        if self.run.verdict() is None:  # a finished result stays until another has been chosen
            self.adapter(self.run.adapter.name)

    @_on_main_only
    def adapter(self, name: str) -> None:
        with self.run.updated() as incoming:
            self._save(incoming.path / name, self._asking)

    def earlier_verdict(self) -> dict[str, Any] | None:
        return self.processes.once(self.run.verdict)

    @_on_main_only
    def count_look(self, steps: Sequence[int]) -> None:
        self.run.write_json("config.json", {**self._config, "verdict_steps": steps})

    @_on_main_only
    def result(
        self, verdict: Mapping[str, Any], evaluations: Iterable[tuple[str, Sequence[Result]]], asking: Mapping[str, Any]
    ) -> None:
        """With the present weights. The result that it replaces goes to earlier/."""
        with self.run.updated() as incoming:
            if self.run.verdict() is not None and self.run.adapter.is_dir():
                number = next(each for each in count(1) if not (self.run.path / "earlier" / str(each)).exists())
                self.run.copy_result(incoming.path / "earlier" / str(number))
            self._save(incoming.adapter, asking)
            for name, results in evaluations:
                append_results(incoming.evaluation(name), results)
            incoming.write_json("verdict.json", verdict)
        for side in ("base", "trained") if "sampled" not in verdict else ():
            self.run.evaluation(f"{side}-sampled").unlink(missing_ok=True)  # of the earlier result, which has a copy

    def _save(self, folder: Path, asking: Mapping[str, Any]) -> None:
        self._policy.save(folder)
        saved = {**asking, "four_bit": self._policy.engine.plan.four_bit}
        if Path(self._base).is_dir():  # so that the two can be moved together
            way = os.path.relpath(self._base, self.run.adapter.resolve())
            saved["base"] = {"relative_path": way, "fingerprint": fingerprint(self._base)}
        (folder / PROMPT_FILE).write_text(json.dumps(saved, indent=2) + "\n", encoding="utf-8")
