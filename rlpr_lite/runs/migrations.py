"""What the config.json of an earlier format means today. Nothing here may follow a change of our defaults."""

from typing import Any

_IN_TAGS = "only the final answer between <answer> and </answer>."
_ASK_TO_THINK = f"First work the problem out between <think> and </think>. Then give {_IN_TAGS}"
_FORMER_STYLES: dict[str, dict[str, Any]] = {
    "nothink": {"request": f"Reason step by step, then give {_IN_TAGS}"},
    "think": {"system": _ASK_TO_THINK, "thinks": True},
    "think-user": {"request": _ASK_TO_THINK, "thinks": True},
}


def former_style(name: str) -> dict[str, Any]:
    """The prompt that a template's name stood for in formats 1 and 2."""
    return {"name": name, "cue": "Final answer:", "frame": "spaced"} | _FORMER_STYLES[name]


def migrated(config: dict[str, Any]) -> dict[str, Any]:
    version, settings = config["format_version"], config["settings"]
    if version == 1:  # it had a constant learning rate, and the arithmetic mean
        settings |= {"decay_from_step": 0, "geometric": False, "four_bit": False}
    if version <= 2:
        settings |= {"min_r": 0.0, "instruction": None, "group_column": None, "replays": 0, "retries": 0}
        config["data"]["validation"] = config["data"].pop("choosing")
        config["data"]["reader"] = "v2"
        config["method"] = "paper" if settings["recipe"] == "paper" else "rlpr"
        config["recipe"] = {"std_floor": 1e-6, "extremes_only": False}
        config["prompt"] = former_style(settings["template"])
    return config
