import gc
import json
import logging
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a family's tiny model."""
    import tiny
    import torch

    import rlpr_lite.commands.train  # noqa: F401

    torch.set_num_threads(1)  # tensors this small only lose by more
    gc.freeze()  # each command ends with a collection, which need not look through the libraries

    built = {}

    def folder(family="llama", **changes):
        if (key := repr((family, changes))) not in built:
            built[key] = tiny.build(family, tmp_path_factory.mktemp(family), **changes)
        return built[key]

    return folder


@pytest.fixture(autouse=True)
def _own_logger():
    """The command line takes over the package's logger, which would hide messages from later tests."""
    yield
    logger = logging.getLogger("rlpr_lite")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)


@pytest.fixture(autouse=True)
def _no_charts(request, monkeypatch):
    """Drawing them takes longer than a tiny run does."""
    if "tiny_model" in request.fixturenames and not request.node.get_closest_marker("charts"):
        monkeypatch.setattr("rlpr_lite.commands.report.charts", lambda runs: [])


@pytest.fixture
def train(tiny_model, tmp_path):
    """A short run of a tiny model, in a folder of the given name."""
    import tiny

    import rlpr_lite

    def run(name="run", model=None, data=tiny.ROWS, **options):
        return rlpr_lite.train(model or tiny_model(), data, out=tmp_path / name, **tiny.SMALL | options)

    return run


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """The command line, in a folder that has data.jsonl. Gives the exit code, stdout and stderr."""
    import tiny

    from rlpr_lite.cli import main

    monkeypatch.chdir(tmp_path)
    rows = [row | {"response": "Hmm", "correct": False} for row in tiny.ROWS]
    Path("data.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def run(*words):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["rlpr-lite", *map(str, words)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code or 0, *capsys.readouterr()

    return run
