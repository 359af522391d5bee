"""Forming a process group: under `accelerate launch`, or by starting workers for `--num-processes`."""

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
from rlpr_lite.model.processes import ONE_PROCESS, ProcessGroup

logger = logging.getLogger("rlpr_lite")

_ON_LOOPBACK = dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo0" if sys.platform == "darwin" else "lo")
_PATIENCE = timedelta(hours=2)  # for a slow process, such as one that asks a judge; a dead one is noticed at once


def process_group(count: int | None, device: str, entry: str) -> AbstractContextManager[ProcessGroup]:
    """`entry` is the `module:function` that a worker of our own starting calls with its group."""
    launched = int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else 1
    if launched > 1 and count not in (None, launched):
        raise UserError(f"The launcher started {launched} processes, not {count}. Leave out --num-processes.")
    if max(launched, count or 1) == 1:
        return nullcontext(ONE_PROCESS)
    kind = choose_device(device).type
    local = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if launched > 1 else count or 1
    if local > (most := {"cuda": torch.cuda.device_count(), "mps": 1}.get(kind, local)):
        raise UserError(f"{local} processes need a GPU each, and there are {most}. Start at most {most}.")
    return _launched(kind, local) if launched > 1 else _with_workers(kind, local, entry)


@contextmanager
def _launched(kind: str, local: int) -> Iterator[ProcessGroup]:
    with patch_environment(**_ON_LOOPBACK if local == int(os.environ["WORLD_SIZE"]) else {}):
        state = PartialState(cpu=kind == "cpu", timeout=_PATIENCE)
        with _connected(ProcessGroup(state.process_index, state.num_processes, local), kind) as processes:
            yield processes


@contextmanager
def _with_workers(kind: str, count: int, entry: str) -> Iterator[ProcessGroup]:
    """This is the main process, so it keeps its terminal, its callbacks and its Ctrl-C. No port faces the network."""
    environment = dict(_ON_LOOPBACK)
    if not check_cuda_p2p_ib_support():
        environment |= {"NCCL_P2P_DISABLE": "1", "NCCL_IB_DISABLE": "1"}
    threads = torch.get_num_threads()
    worker = sys.executable, "-m", "rlpr_lite.model.worker", "unsloth" if "unsloth" in sys.modules else "plain"
    with ExitStack() as stack:
        stack.enter_context(patch_environment(**environment))
        stack.callback(torch.set_num_threads, threads)
        folder, workers = stack.enter_context(tempfile.TemporaryDirectory()), []
        for rank in range(1, count):
            words = [*worker, entry, folder, kind, *map(str, (rank, count, threads))]
            workers.append(subprocess.Popen(words, stdin=subprocess.DEVNULL, start_new_session=True))
            stack.callback(workers[-1].wait)
            stack.callback(workers[-1].kill)
        while len(list(Path(folder).glob("ready-*"))) < len(workers):
            if any(each.poll() is not None for each in workers):
                raise UserError("A worker process failed to start; its error is above. Try without --num-processes.")
            time.sleep(0.05)
        yield stack.enter_context(joined(folder, kind, 0, count, threads))


@contextmanager
def joined(folder: str, kind: str, rank: int, count: int, threads: int) -> Iterator[ProcessGroup]:
    """A group on one machine, which meets in a private folder."""
    torch.set_num_threads(max(threads // count, 1))
    if kind == "cuda":
        torch.cuda.set_device(rank)
    Path(folder, f"ready-{rank}").touch()
    store = dist.FileStore(str(Path(folder, "store")), count)
    backend = "nccl" if kind == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=count, timeout=_PATIENCE)
    try:
        with _connected(ProcessGroup(rank, count, count), kind) as processes:
            yield processes
    except BaseException:
        if kind == "cuda" and dist.group.WORLD is not None:
            dist.group.WORLD.abort()  # NCCL's orderly end would wait for the others
        raise
    finally:
        dist.destroy_process_group()


@contextmanager
def _connected(processes: ProcessGroup, kind: str) -> Iterator[ProcessGroup]:
    processes = replace(processes, objects=dist.new_group(None, _PATIENCE, "gloo"))
    processes.add_up(torch.zeros(1, device=kind))  # NCCL takes its buffers now, before the memory is planned
    was_disabled, logger.disabled = logger.disabled, logger.disabled or not processes.is_main
    try:
        yield processes
    finally:
        logger.disabled = was_disabled
