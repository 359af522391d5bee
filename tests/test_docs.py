import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from typer.main import get_command

from rlpr_lite.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def commands(page):
    lines = re.findall(
        r"^(?:\./run )?rlpr-lite (.*)", "".join(re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.S)), re.M
    )
    return [shlex.split(line, comments=True) for line in lines]


def test_the_settings_page_is_current():
    page = runpy.run_path(str(ROOT / "docs" / "make_settings.py"))["page"]()
    assert page == (ROOT / "docs" / "settings.md").read_text(encoding="utf-8")


def test_links_lead_to_files():
    links = [
        page.parent / link for page in PAGES for link in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text("utf-8"))
    ]
    assert links and [link for link in links if not link.exists()] == []


NEEDS_THE_WORLD = ("--push", "--backend", "--judge", "--split", "--subset", "--num-processes", "--track")


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_the_commands_run(cli, tiny_model, train, page):
    """With a tiny model and a small budget. Those that need a server, a GPU or more processes are only parsed."""
    lines = commands(page)
    for name in ("first", "second"):
        if not any(line[0] == "train" and f"runs/{name}" in line for line in lines):
            train(f"runs/{name}", steps=1, holdout=2)
    if lines[0][0] == "compare":
        for file in lines[0][1:3]:
            shutil.copy(ROOT / "tests" / "fixtures" / "eval-v1.jsonl", file)
    for command, *words in lines:
        get_command(app).commands[command].make_context(command, list(words))
        if any(word in NEEDS_THE_WORLD for word in words):
            continue
        if command in ("train", "check", "eval", "score"):
            words[:2] = words[0] if words[0].startswith("runs/") else tiny_model(), "data.jsonl"
        small = {"train": "--steps 1 --holdout 2", "check": "--rows 1", "eval": "--samples 1"}
        budget = f"{small[command]} --max-new-tokens 4".split() if command in small else []
        code, _, err = cli(command, *["data.jsonl"] * (command == "data") or words, *budget)
        assert code == 0, (command, words, err)
