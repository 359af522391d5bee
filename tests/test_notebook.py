"""The Colab notebook, run whole in a kernel, with a tiny model and a stand-in for Colab's two services."""

import os
import shutil
import zipfile
from pathlib import Path

import nbformat
import tiny
from nbclient import NotebookClient

from rlpr_lite.runs.folder import RunFolder

NOTEBOOK = Path(__file__).parents[1] / "examples" / "colab.ipynb"
COLAB = """
import sys, types
from importlib.machinery import ModuleSpec
uploads = iter({uploads!r})
files = types.SimpleNamespace(upload=lambda: {{next(uploads): b""}})
drive = types.SimpleNamespace(mount=print)
sys.modules["google.colab"] = types.SimpleNamespace(drive=drive, files=files, __spec__=ModuleSpec("colab", None))
DATA, MODEL, MINUTES, DRIVE, SETTINGS = "my own file", {model!r}, 5, {drive!r}, {settings!r}
"""


def execute(machine, drive, model, steps, uploads):
    """On a new machine. Gives each cell's output."""
    machine.mkdir()
    with zipfile.ZipFile(machine / "project.zip", "w") as project:
        project.write(NOTEBOOK.parents[1] / "pyproject.toml", "rlpr-lite-main/pyproject.toml")
    (machine / "my rows.csv").write_text(
        "Question,Answer\n" + "".join(f"{a},{b}\n" for a, b in map(dict.values, tiny.ROWS))
    )
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    (form,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    settings = tiny.SMALL | {"steps": steps, "holdout": 3, "filter": False}
    form.source += COLAB.format(uploads=uploads, model=str(model), drive=str(drive), settings=settings)
    NotebookClient(notebook, resources={"metadata": {"path": machine}}).execute(
        env=os.environ | {"OMP_NUM_THREADS": "1"}
    )
    shown = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    return "\n".join(output.get("text") or output.data.get("text/html", "") for output in shown)


def test_it_runs_and_after_a_disconnect_resumes_from_drive(tiny_model, tmp_path):
    first = execute(tmp_path / "first", tmp_path / "drive", tiny_model(), 2, ["project.zip", "my rows.csv"])
    assert all(each in first for each in ("Training is", "<progress", "image/svg+xml", "<iframe", "<b>Trained</b>"))
    shutil.rmtree(tmp_path / "first")
    second = execute(tmp_path / "second", tmp_path / "drive", tiny_model(), 3, ["project.zip"])
    assert "Resuming after step 2" in second and "held-out accuracy" in second
    assert len(RunFolder(tmp_path / "drive/MyDrive/rlpr-lite/first/run").lines("metrics.jsonl")) == 3
    assert (tmp_path / "second" / "exported" / "model.safetensors").exists()
