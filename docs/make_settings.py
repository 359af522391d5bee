"""Writes settings.md from the settings themselves: python docs/make_settings.py"""

from dataclasses import fields
from itertools import groupby
from pathlib import Path

from rlpr_lite.config import ASK_OPTIONS, EVAL_OPTIONS, SCORE_OPTIONS, Settings, flag, help_text

OTHERS = {"eval": EVAL_OPTIONS, "score": SCORE_OPTIONS, "ask": ASK_OPTIONS}
OPENING = """# Settings

Each setting is a flag (`--group-size 8`), a key of the TOML file given to `--config` (`group_size = 8`), and an
argument in Python (`group_size=8`). Flags and arguments override the file, which overrides the recipe. A setting that
is true or false has a `--no-` form. `train` and `check` take them all; the last column names others that do.

`python docs/make_settings.py` writes this page. [The method](method.md#recipes) lists what `--recipe paper` changes.
"""


def page():
    lines = [OPENING]
    for group, specs in groupby(fields(Settings), lambda spec: spec.metadata["group"]):
        lines += [f"## {group}\n", "| flag | default | meaning | also for |", "|---|---|---|---|"]
        for spec in specs:
            default = "" if spec.default is None else str(spec.default).lower()
            also = [command for command, names in OTHERS.items() if spec.name in names]
            lines.append(f"| `{flag(spec.name)}` | {default} | {help_text(spec)} | {', '.join(also)} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(page(), encoding="utf-8")
