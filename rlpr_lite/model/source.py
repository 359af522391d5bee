"""What MODEL names: a hub model, a model folder or a PEFT adapter. Loads no weights."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import errors as hub
from safetensors import SafetensorError, safe_open
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer, GenerationConfig
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    MODEL_FOR_MASKED_LM_MAPPING_NAMES,
)
from transformers.utils import cached_file

from rlpr_lite.errors import UserError
from rlpr_lite.model.fingerprint import fingerprint


@dataclass(frozen=True)
class ModelSource:
    base: str
    revision: str | None
    adapter: str | None
    config: Any
    tokenizer: Any
    stops: frozenset[int]
    temperature: float = 0.0  # at which its maker has it sample, if at all
    loaded: Any = None  # a model that the caller has in memory already
    adapter_shapes: dict[str, list[int]] = field(default_factory=dict)  # of its saved tensors

    @property
    def model_class(self) -> Any:
        """A multimodal checkpoint keeps its towers, so that its export is like it; unless its adapter knows none."""
        kind = self.config.model_type
        has_text_adapter = self.adapter_shapes and not any("language_model" in name for name in self.adapter_shapes)
        is_text = kind in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and (has_text_adapter or not _is_multimodal(self.config))
        return AutoModelForCausalLM if is_text else AutoModelForImageTextToText

    @property
    def is_unpacked(self) -> bool:
        """MXFP4 has no backward pass, but loads into plain weights."""
        return (getattr(self.config, "quantization_config", None) or {}).get("quant_method") == "mxfp4"

    @property
    def quantisation(self) -> dict[str, Any]:
        """How the checkpoint is quantised, if it is."""
        return {} if self.is_unpacked else dict(getattr(self.config, "quantization_config", None) or {})

    @property
    def fingerprint(self) -> str:
        return " ".join(
            filter(None, (fingerprint(self.base), self.revision, self.adapter and fingerprint(self.adapter)))
        )

    @property
    def is_four_bit(self) -> bool:
        return bool(self.quantisation.get("load_in_4bit"))

    @property
    def context_length(self) -> int | None:
        config = self.config.get_text_config()
        rope = getattr(config, "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope":
            # Past this length the encoding of earlier positions changes, which no cache can follow.
            return rope.get("original_max_position_embeddings", config.max_position_embeddings)
        return getattr(config, "max_position_embeddings", None)


def find_model(name: str | Path, revision: str | None = None, moved_base: str | None = None) -> ModelSource:
    """`moved_base` is where an adapter's model now lies."""
    name = str(name)
    if name.startswith(("/", ".", "~")) and not Path(name).expanduser().is_dir():
        raise UserError(f"There is no model folder at {name}. Check the path, or give a hub name like owner/model.")
    if Path(name).expanduser().is_dir():
        name = str(Path(name).expanduser().resolve())
    with loading_errors(name):
        adapter_file = cached_file(name, "adapter_config.json", _raise_exceptions_for_missing_entries=False)
    base, adapter, shapes = name, None, {}
    if adapter_file is not None and not Path(name, "config.json").exists():
        with loading_errors(adapter_file):
            adapter_config = json.loads(Path(adapter_file).read_text(encoding="utf-8"))
        if adapter_config.get("peft_type") != "LORA":
            raise UserError(f"{name} is not a LoRA adapter. Merge it into its base model and give that folder.")
        with loading_errors(name):
            if not _has_file(name, "adapter_model.safetensors", None):
                raise UserError(f"{name} has no adapter_model.safetensors, and pickles are not loaded. Save it again.")
            with safe_open(cached_file(name, "adapter_model.safetensors"), "pt") as file:
                shapes = {key: file.get_slice(key).get_shape() for key in list(file.keys())}
        base, adapter = moved_base or adapter_config["base_model_name_or_path"], name
        if Path(base).is_absolute() and not Path(base).is_dir():
            raise UserError(f"The model of {name} is no longer at {base}. Give its new place with --base-model.")
        revision = None if moved_base else revision or adapter_config.get("revision")
    elif moved_base:
        raise UserError(f"--base-model is for a run or an adapter, and {name} is a whole model. Leave it out.")
    with loading_errors(base):
        config = AutoConfig.from_pretrained(base, revision=revision, trust_remote_code=False)
        _require_causal(base, config)
        if not Path(base).is_dir():
            revision = Path(cached_file(base, "config.json", revision=revision)).parent.name
        own_tokenizer = adapter is not None and _has_file(adapter, "tokenizer_config.json", None)
        place, version = (adapter, None) if own_tokenizer else (base, revision)
        tokenizer = AutoTokenizer.from_pretrained(place, revision=version, trust_remote_code=False)
        if not tokenizer.encode("a", add_special_tokens=False):
            raise UserError(f"{place} has no tokenizer files. Save the model's tokenizer into it.")
        has_generation_config = _has_file(base, "generation_config.json", revision)
        generation = GenerationConfig.from_pretrained(base, revision=revision) if has_generation_config else None
    temperature = (generation.temperature or 1.0) if generation and generation.do_sample else 0.0
    stops = _declared_stops(tokenizer, config, generation)
    return ModelSource(base, revision, adapter, config, tokenizer, stops, temperature, adapter_shapes=shapes)


def loaded_model(model: Any, tokenizer: Any) -> ModelSource:
    stops = _declared_stops(tokenizer, model.config, model.generation_config)
    return ModelSource(model.config.name_or_path, None, None, model.config, tokenizer, stops, loaded=model)


def _declared_stops(tokenizer: Any, config: Any, generation: Any) -> frozenset[int]:
    declared = [getattr(each, "eos_token_id", None) for each in (tokenizer, config.get_text_config(), generation)]
    return frozenset(
        token for ids in declared for token in (ids if isinstance(ids, list) else [ids]) if token is not None
    )


def _has_file(place: str, file: str, revision: str | None) -> bool:
    return cached_file(place, file, revision=revision, _raise_exceptions_for_missing_entries=False) is not None


def _is_multimodal(config: Any) -> bool:
    return config.model_type in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES and config.get_text_config() is not config


def _require_causal(name: str, config: Any) -> None:
    kind = config.model_type
    encoder = kind in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not getattr(config, "is_decoder", False)
    if (
        not (kind in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or _is_multimodal(config))
        or config.is_encoder_decoder
        or encoder
    ):
        raise UserError(
            f"{name} is a {kind} model, not a causal language model. "
            "Choose one that generates text, such as HuggingFaceTB/SmolLM2-360M-Instruct."
        )


@contextmanager
def loading_errors(name: str) -> Iterator[None]:
    """Turn the libraries' long errors into the user's likely mistake."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except (OSError, ValueError, RuntimeError, ImportError, SafetensorError) as error:
        cause = error.__cause__ or error
        if isinstance(cause, hub.GatedRepoError):
            problem, remedy = "it is gated", f"Accept its terms at huggingface.co/{name}, then run `hf auth login`"
        elif isinstance(cause, hub.RepositoryNotFoundError | hub.HFValidationError):
            problem, remedy = "no folder or hub model has that name", "Check it; if it is private, run `hf auth login`"
        elif isinstance(cause, hub.LocalEntryNotFoundError | hub.OfflineModeIsEnabled):
            problem, remedy = "huggingface.co did not provide it", "Check the name and the network, or give a folder"
        else:
            problem = " ".join(str(error).split()).partition(". ")[0].rstrip(".")[:300]
            remedy = "Give a hub name, or a folder with a transformers model in safetensors"
        raise UserError(f"Cannot load model {name}: {problem}.\n{remedy}.") from error
