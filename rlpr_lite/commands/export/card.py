"""The model card. It has figures and settings, and no row, response or path of the user's."""

import json
from pathlib import Path

from rlpr_lite.commands.common.prepare import Prepared
from rlpr_lite.config import METHOD_NAMES
from rlpr_lite.runs.folder import RunFolder

_USE = """## Use

The chat template adds the training prompt, so give the bare question. Training teaches the model to
answer between `<answer>` and `</answer>`.

```python
from transformers import pipeline

ask = pipeline("text-generation", {place})
print(ask([{{"role": "user", "content": "Your question"}}])[0]["generated_text"][-1]["content"])
```

For Ollama, run `ollama create NAME` in this folder. The base model's licence applies.
"""


def model_card(prepared: Prepared, run: RunFolder | None, name: str) -> str:
    """`run` is the one whose result this is, if any, and `name` where the model will be."""
    base = prepared.source.base
    is_local = Path(base).is_dir()
    header = ["library_name: transformers", "pipeline_tag: text-generation", "tags: [rlpr-lite]"]
    header += [] if is_local else [f"base_model: {base}"]
    weights = "its 4-bit weights, unpacked" if prepared.settings.four_bit else "its weights"
    about = f"`{Path(base).name if is_local else base}`, with a LoRA adapter merged into {weights}."
    parts = "\n".join(["---", *header, "---"]), f"# {name.rpartition('/')[2]}", about, "## Result", _result(run)
    return "\n\n".join([*parts, _USE.format(place=json.dumps(name))])


def _result(run: RunFolder | None) -> str:
    verdict, config = (run.verdict(), run.config()) if run else (None, None)
    if not (verdict and config and "outcome" in verdict):
        return "These weights have no measured result."
    settings, method = config["settings"], METHOD_NAMES[verdict.get("method", config["method"])]
    grading = "a judge model" if settings["judge"] else "a custom grader" if settings["grader"] else "matching rules"
    grading += " and an entailment model" * bool(config.get("entailment"))
    temperature = verdict.get("temperature", 0 if verdict["base"]["accuracy"] is None else settings["temperature"])
    decoding = f"at temperature {temperature}" if temperature else "with greedy decoding"
    return (
        f"**{verdict['verdict']}**\n\n"
        f"rlpr-lite trained the adapter with {method} on {config['data']['training']:,} rows, "
        f"for {verdict['adapter_step']} steps. "
        f"The starting and the trained model were then tested on {verdict['problems']} other questions, {decoding}. "
        + f"Answers were graded by {grading}. " * ("difference" in verdict)
        + "The result holds for questions like those, and was measured before merging."
        + "".join(f"\n\n{remark}" for remark in verdict.get("remarks", []))
    )
