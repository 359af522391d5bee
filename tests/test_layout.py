import re
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "rlpr_lite"


def imports():
    """By part of the package, the parts and the libraries that it imports."""
    found = defaultdict(set)
    for file in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        part = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        text = re.sub(
            r"from rlpr_lite import (.*)",
            lambda line: "import " + line[1].replace(", ", "\nimport "),
            file.read_text("utf-8"),
        )
        found[part] |= set(re.findall(r"^\s*(?:from|import) (?:rlpr_lite\.)?(\w+)", text, re.M)) - {part}
    return found


METHOD = ["template", "rollout", "rewards", "recipe", "replay", "grpo", "loop"]


def test_imports_run_one_way():
    found = imports()
    order = list(TopologicalSorter(found).static_order())
    assert order.index("model") < order.index("loop") < order.index("runs") < order.index("commands")
    assert not any(found[part] & {"time", "signal", "logging", "config"} for part in METHOD)
    assert not found["recipe"] & {"torch", "model"}


def test_only_the_model_layer_knows_its_libraries():
    assert {part for part, used in imports().items() if used & {"peft", "bitsandbytes"}} == {"model"}
