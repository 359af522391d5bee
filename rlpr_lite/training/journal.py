"""All that a run writes. Only the leader of a team writes, and only it needs to see the folder."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, Concatenate, ParamSpec

from rlpr_lite.config import Settings
from rlpr_lite.evaluation.results import Result, append_results
from rlpr_lite.model.policy import Policy
from rlpr_lite.reporting.page import report
from rlpr_lite.run import RunFolder, written_whole
from rlpr_lite.team import Team
from rlpr_lite.training.state import State, Tensors, load_checkpoint, save_checkpoint
from rlpr_lite.training.trackers import Trackers, tracking

P = ParamSpec("P")


def _leader_only(method: Callable[Concatenate["Journal", P], None]) -> Callable[Concatenate["Journal", P], None]:
    @functools.wraps(method)
    def guarded(journal: "Journal", /, *arguments: P.args, **options: P.kwargs) -> None:
        if journal.team.leads:
            method(journal, *arguments, **options)

    return guarded


class Journal:
    def __init__(self, run: RunFolder, team: Team, policy: Policy) -> None:
        self.run, self.team, self._policy, self._trackers = run, team, policy, Trackers()

    @contextmanager
    def opened(self, record: Mapping[str, Any], settings: Settings) -> Iterator[None]:
        if not self.team.leads:
            yield
            return
        self.run.write_json("config.json", {**record, "settings": asdict(settings)})
        for outdated in (self.run.path / "verdict.json", self.run.report):
            outdated.unlink(missing_ok=True)
        with tracking(settings, self.run.path) as self._trackers:
            yield

    def restore(self) -> tuple[State, Tensors, list[dict[str, Any]]]:
        """The newest checkpoint, or else the start, and the metrics up to it."""

        def read() -> tuple[State, Tensors, list[dict[str, Any]]]:
            state, tensors = load_checkpoint(self.run.checkpoints) or (
                State(),
                {"adapter": self._policy.copy_weights()},
            )
            self.run.rewind(state.step)
            return state, tensors, self.run.lines("metrics.jsonl")

        return self.team.once(read)

    @_leader_only
    def step(self, metrics: Mapping[str, Any], sample: Mapping[str, Any], accuracy: float | None) -> None:
        """`accuracy` is that of the weights which sampled this step, if it was measured."""
        self.run.append("metrics.jsonl", metrics)
        self.run.append("samples.jsonl", sample)
        self._trackers.log({**metrics, "held_out_accuracy": accuracy})

    @_leader_only
    def checkpoint(self, state: State, tensors: Tensors) -> None:
        save_checkpoint(self.run.checkpoints, state, tensors)
        self.adapter(self.run.adapter)

    @_leader_only
    def adapter(self, folder: Path) -> None:
        with written_whole(folder) as partial:
            self._policy.save(partial)

    @_leader_only
    def evaluation(self, name: str, results: Sequence[Result]) -> None:
        with written_whole(self.run.evaluation(name)) as partial:
            append_results(partial, results)

    @_leader_only
    def end(self, verdict: Mapping[str, Any]) -> None:
        self.run.write_json("verdict.json", verdict)
        report(self.run.path)
