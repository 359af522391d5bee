"""`export`: merge a run's adapter, and write beside it all that makes other programs ask it as training did."""

import logging
import tempfile
from pathlib import Path

import torch
from transformers import GenerationConfig

from rlpr_lite.commands.common.prepare import Prepared, prepare
from rlpr_lite.commands.export import companions, hub
from rlpr_lite.commands.export.card import model_card
from rlpr_lite.commands.export.chat_template import chat_template, modelfile
from rlpr_lite.config import MODEL_OPTIONS, given
from rlpr_lite.errors import UserError
from rlpr_lite.model.hardware import releasing_memory
from rlpr_lite.model.loading import without_progress_bars
from rlpr_lite.model.merging import merged_model
from rlpr_lite.runs.files import written_whole
from rlpr_lite.runs.folder import run_of

logger = logging.getLogger("rlpr_lite")

DTYPES = ("auto", "float16", "bfloat16", "float32")


@releasing_memory
def export(
    run: str | Path,
    *,
    out: str | Path,
    dtype: str = "auto",
    push: str | None = None,
    public: bool = False,
    base_model: str | Path | None = None,
) -> Path:
    """Write a merged model to `out`. With `push`, also upload it to that hub repository, privately unless `public`."""
    path, folder = Path(run).expanduser(), Path(out).expanduser().resolve()
    if dtype not in DTYPES:
        raise UserError(f"--dtype is {dtype!r}, but must be one of {', '.join(DTYPES)}.")
    if public and not push:
        raise UserError("--public has no meaning without --push. Add --push OWNER/NAME, or leave it out.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir()) or folder == Path.cwd()):
        raise UserError(f"{out} is in use. Give --out a new folder.")
    if not path.is_dir():
        raise UserError(f"There is no run folder at {run}. Give the folder that `train` wrote.")
    prepared = prepare(path.resolve(), given({"base_model": base_model}, MODEL_OPTIONS))
    if prepared.source.adapter is None:
        raise UserError(f"{run} has no adapter to merge. Give a run folder, or an adapter's.")
    owner = run_of(path)
    measured = owner if owner and Path(prepared.source.adapter) == owner.adapter.resolve() else None
    if measured and (measured.verdict() or {}).get("adapter_step") == 0:
        last = measured.path / "last-adapter"
        raise UserError(
            f"The verdict of this run was 'worse', so its result is the base model. To export anyway, give {last}."
        )
    if count := len(prepared.template.style.examples):
        if public:
            raise UserError(
                f"This run's prompt quotes {count} of your rows as examples, and --public would publish them. "
                "Leave out --public, or train with --template answer."
            )
        logger.warning("The export's chat template and Modelfile quote %d of your rows, as examples.", count)
    name = hub.reserve(push, public) if push else folder.name
    with written_whole(folder) as partial:
        _write(prepared, None if dtype == "auto" else getattr(torch, dtype), partial)
        (partial / "README.md").write_text(model_card(prepared, measured, name), encoding="utf-8")
    if push:
        hub.upload(folder, name)
        logger.info("Pushed to huggingface.co/%s.", name)
    return Path(out).expanduser()


def _write(prepared: Prepared, dtype: torch.dtype | None, folder: Path) -> None:
    settings, template, tokenizer = prepared.settings, prepared.template, prepared.source.tokenizer
    tokenizer.chat_template = chat_template(template, prepared.as_saved())
    stops = [*prepared.chat.stop, *sorted(prepared.chat.stops - {*prepared.chat.stop})]
    tokenizer.eos_token = tokenizer.convert_ids_to_tokens(stops[0])  # llama.cpp and vLLM stop at this one
    temperature = template.style.temperature
    generation = GenerationConfig(
        **{"do_sample": True, "temperature": temperature, "top_k": 0, "top_p": 1.0} if temperature else {},
        max_new_tokens=prepared.max_new_tokens,
        eos_token_id=stops,
        pad_token_id=stops[0] if tokenizer.pad_token_id is None else tokenizer.pad_token_id,
    )
    logger.info("Merging %s.", prepared.source.adapter)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, without_progress_bars():
        model = merged_model(prepared.source, bool(settings.four_bit), dtype, Path(scratch))
        model.generation_config, model.config.eos_token_id = generation, stops[0]
        model.save_pretrained(folder, max_shard_size="2GB")  # a shard is held in memory while it is written
    tokenizer.save_pretrained(folder)
    companions.complete(folder, prepared.source)
    (folder / "Modelfile").write_text(modelfile(tokenizer, generation), encoding="utf-8")
