"""Forming a team: under `accelerate launch`, or by starting helpers for `--num-processes`."""

import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from accelerate import PartialState
from accelerate.utils import check_cuda_p2p_ib_support, patch_environment

from rlpr_lite.errors import UserError
from rlpr_lite.model.hardware import choose_device
from rlpr_lite.team import ALONE, Team

logger = logging.getLogger("rlpr_lite")

_PATIENCE = timedelta(hours=2)  # for a slow member, such as one that asks a judge; a dead one is noticed at once


def assembled(count: int | None, device: str) -> AbstractContextManager[Team]:
    launched = int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else 1
    if launched > 1 and count not in (None, launched):
        raise UserError(f"The launcher started {launched} processes, not {count}. Leave out --num-processes.")
    if max(launched, count or 1) == 1:
        return nullcontext(ALONE)
    kind = choose_device(device).type
    local = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if launched > 1 else count or 1
    if local > (most := {"cuda": torch.cuda.device_count(), "mps": 1}.get(kind, local)):
        raise UserError(f"{local} processes need a GPU each, and there are {most}. Start at most {most}.")
    return _launched(kind, local) if launched > 1 else _with_helpers(kind, local)


@contextmanager
def _launched(kind: str, local: int) -> Iterator[Team]:
    state = PartialState(cpu=kind == "cpu", timeout=_PATIENCE)
    with _member(Team(state.process_index, state.num_processes, local), kind) as team:
        yield team


@contextmanager
def _with_helpers(kind: str, count: int) -> Iterator[Team]:
    """This process leads, so it keeps its terminal, its callbacks and its Ctrl-C. No port faces the network."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
    if not check_cuda_p2p_ib_support():
        environment |= {"NCCL_P2P_DISABLE": "1", "NCCL_IB_DISABLE": "1"}
    threads = torch.get_num_threads()
    helper = sys.executable, "-m", "rlpr_lite.training.helper", "unsloth" if "unsloth" in sys.modules else "plain"
    with ExitStack() as stack:
        stack.enter_context(patch_environment(**environment))
        stack.callback(torch.set_num_threads, threads)
        folder, helpers = stack.enter_context(tempfile.TemporaryDirectory()), []
        for rank in range(1, count):
            words = [*helper, folder, kind, *map(str, (rank, count, threads))]
            helpers.append(subprocess.Popen(words, stdin=subprocess.DEVNULL, start_new_session=True))
            stack.callback(helpers[-1].wait)
            stack.callback(helpers[-1].kill)
        while len(list(Path(folder).glob("ready-*"))) < len(helpers):
            if any(each.poll() is not None for each in helpers):
                raise UserError("A helper process failed to start; its error is above. Try without --num-processes.")
            time.sleep(0.05)
        yield stack.enter_context(joined(folder, kind, 0, count, threads))


@contextmanager
def joined(folder: str, kind: str, rank: int, count: int, threads: int) -> Iterator[Team]:
    """A team on one machine, which meets in a private folder."""
    torch.set_num_threads(max(threads // count, 1))
    if kind == "cuda":
        torch.cuda.set_device(rank)
    Path(folder, f"ready-{rank}").touch()
    store = dist.FileStore(str(Path(folder, "store")), count)
    backend = "nccl" if kind == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=count, timeout=_PATIENCE)
    try:
        with _member(Team(rank, count, count), kind) as team:
            yield team
    except BaseException:
        if kind == "cuda" and dist.group.WORLD is not None:
            dist.group.WORLD.abort()  # NCCL's orderly end would wait for the others
        raise
    finally:
        dist.destroy_process_group()


@contextmanager
def _member(team: Team, kind: str) -> Iterator[Team]:
    team = replace(team, objects=dist.new_group(None, _PATIENCE, "gloo"))
    team.add_up(torch.zeros(1, device=kind))  # NCCL takes its buffers now, before the memory is planned
    was_disabled, logger.disabled = logger.disabled, logger.disabled or not team.leads
    try:
        yield team
    finally:
        logger.disabled = was_disabled
