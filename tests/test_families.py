"""Multimodal, expert and recurrent models, and adapters that were made elsewhere."""

import json
import logging
import shutil

import pytest
import tiny
import torch
import transformers
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from test_engine import assert_plain, fed_shapes, roll_out
from test_update import TAUGHT, close, naive, ours, scored_groups

import rlpr_lite
from rlpr_lite import UserError
from rlpr_lite.commands.common.prepare import prepare
from rlpr_lite.model import choice
from rlpr_lite.model.hardware import Card
from rlpr_lite.model.memory import Plan
from rlpr_lite.model.padded import PaddedEngine
from rlpr_lite.runs.folder import RunFolder

DELTA = dict(
    layer_types=["linear_attention", "full_attention"],
    **dict(linear_key_head_dim=8, linear_value_head_dim=8, linear_num_key_heads=2, linear_num_value_heads=4),
)
MAMBA = dict(mamba_n_heads=8, mamba_d_state=8, mamba_d_head=8, mamba_chunk_size=16)
STATEFUL = {
    "qwen3_5_text": DELTA,
    "lfm2": dict(layer_types=["conv", "full_attention"]),
    "falcon_h1": MAMBA | dict(mamba_d_ssm=64),
}
EXPERTS = {
    "qwen3_moe": dict(num_experts=4, num_experts_per_tok=2, moe_intermediate_size=16),
    "mixtral": dict(num_local_experts=4, num_experts_per_tok=2),
    "gpt_oss": dict(num_local_experts=4, num_experts_per_tok=2),
}
GEMMA4 = dict(global_head_dim=16, hidden_size_per_layer_input=0, layer_types=["sliding_attention", "full_attention"])
EYE = dict(
    hidden_size=32, num_hidden_layers=1, num_attention_heads=4, intermediate_size=48, image_size=28, patch_size=14
)
TOWERS = {
    "gemma3": ({}, dict(vision_config=EYE, mm_tokens_per_image=4)),
    "mistral3": ({"model_type": "ministral3"}, dict(vision_config=EYE | dict(model_type="pixtral", head_dim=8))),
    "qwen3_5": (
        DELTA,
        dict(vision_config=dict(depth=1, hidden_size=32, intermediate_size=48, num_heads=4, out_hidden_size=32)),
    ),
}
WORKED = [row | {"reasoning": "So."} for row in tiny.ROWS[:2]]
TOKENS = tuple(range(10, 30)), (40, 41)


def multimodal(family, folder):
    words, (text, towers) = tiny.tokenizer(), TOWERS[family]
    sizes = dict(hidden_size=32, num_hidden_layers=2, num_attention_heads=4, num_key_value_heads=2, head_dim=32)
    sizes |= dict(intermediate_size=48, vocab_size=len(words), eos_token_id=3, pad_token_id=0, initializer_range=0.1)
    config = transformers.AutoConfig.for_model(family, text_config=sizes | text, **towers)
    torch.manual_seed(0)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    words.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text("{}")
    return folder


def distribution(model):
    prepared = prepare(model, {"dtype": "float32", "device": "cpu"})
    return tiny.plain_distribution(prepared.load(prepared.placed()).model, *TOKENS).detach()


def assert_exports(adapter, base, folder):
    trained, exported = map(distribution, (adapter, rlpr_lite.export(adapter, out=folder, dtype="float32")))
    assert (trained - exported).abs().max() < 1e-4 and (
        trained[:, :300] - distribution(base)[:, :300]
    ).abs().max() > 0.01


def own_adapter(model, folder, **options):
    config = LoraConfig(r=2, task_type="CAUSAL_LM", init_lora_weights=False, **{"target_modules": ["q_proj"]} | options)
    adapted = get_peft_model(model, config)
    adapted.save_pretrained(folder)
    return tiny.plain_distribution(adapted, *TOKENS).detach()


@pytest.mark.parametrize(("family", "changes"), [*STATEFUL.items(), *EXPERTS.items(), ("gemma4_text", GEMMA4)])
def test_it_trains_and_exports(train, tiny_model, tmp_path, family, changes):
    run = train(model=tiny_model(family, **changes), data=WORKED, steps=1, lr=2e-2)
    engine = "state" if family in (*STATEFUL, "gpt_oss") else "fast"
    assert RunFolder(run.path).config()["engine"]["name"] == engine
    assert_exports(run, tiny_model(family, **changes), tmp_path / "model")


def test_gpt_oss_as_published_is_unpacked(train, tiny_model, tmp_path):
    config = shutil.copytree(tiny_model("gpt_oss", **EXPERTS["gpt_oss"]), tmp_path / "base") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"quantization_config": {"quant_method": "mxfp4"}}))
    assert_exports(train(model=config.parent, data=WORKED, steps=1, lr=2e-2), config.parent, tmp_path / "model")


@pytest.mark.parametrize("family", TOWERS)
def test_a_multimodal_checkpoint_trains_its_text_model_and_keeps_its_tower(train, tmp_path, family):
    base = multimodal(family, tmp_path / "base")
    run = train(model=base, data=WORKED, steps=1, lr=2e-2)
    assert all("language_model" in name for name in load_file(run.adapter / "adapter_model.safetensors"))
    assert_exports(run, base, tmp_path / "model")
    names = (set(load_file(folder / "model.safetensors")) for folder in (base, tmp_path / "model"))
    assert next(names) == next(names) and (tmp_path / "model" / "preprocessor_config.json").exists()


@pytest.mark.parametrize("kind", ["AutoModelForImageTextToText", "AutoModelForCausalLM"])
def test_an_adapter_of_either_class_is_used(tmp_path, kind):
    base = multimodal("qwen3_5", tmp_path / "base")
    expected = own_adapter(getattr(transformers, kind).from_pretrained(base), tmp_path / "own")
    assert (distribution(tmp_path / "own") - expected).abs().max() < 1e-4
    assert_exports(tmp_path / "own", base, tmp_path / "model")


def test_an_adapter_on_the_experts_is_merged(tiny_model, tmp_path):
    base = tiny_model("qwen3_moe", **EXPERTS["qwen3_moe"])
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    own_adapter(
        model, tmp_path / "own", target_modules=[], target_parameters=["experts.gate_up_proj", "experts.down_proj"]
    )
    assert_exports(tmp_path / "own", base, tmp_path / "model")


def test_a_tensor_that_fits_nowhere_stops_the_command(tiny_model, tmp_path):
    own_adapter(transformers.AutoModelForCausalLM.from_pretrained(tiny_model()), tmp_path / "own")
    file = tmp_path / "own" / "adapter_model.safetensors"
    save_file({name.replace("layers.1", "blocks.1"): each.clone() for name, each in load_file(file).items()}, file)
    with pytest.raises(UserError, match=r"2 tensors .* fit no layer"):
        rlpr_lite.export(tmp_path / "own", out=tmp_path / "model")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("trained", [None, ["embed_tokens", "lm_head"]])
def test_an_adapter_with_added_tokens_trains_on(train, tiny_model, tmp_path, trained):
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_model())
    model.resize_token_embeddings(model.config.vocab_size + 1, mean_resizing=False)
    expected = own_adapter(model, tmp_path / "own", modules_to_save=trained)
    run = train(model=tmp_path / "own", data=WORKED, steps=1, lr=1e-9)
    assert (distribution(run) - expected).abs().max() < 1e-4
    assert_exports(run, tiny_model(), tmp_path / "model")


@pytest.mark.parametrize("family", STATEFUL)
@pytest.mark.parametrize("pack", [False, True])
def test_the_state_engine_equals_the_plain_forward(tiny_model, monkeypatch, family, pack):
    sampler = tiny.sampler(tiny_model(family, **STATEFUL[family]), pack=pack, **TAUGHT)
    monkeypatch.setattr(Plan, "read_tokens", 64)  # so that prompts are read in parts
    rollouts = roll_out(sampler, size=2)
    assert sampler.policy.engine.name == "state" and len({len(each.completion.tokens) for each in rollouts}) > 1
    assert_plain(sampler, rollouts[::2], 1e-3)
    groups = scored_groups(sampler)
    assert close(ours(sampler, groups)[1], naive(sampler, groups)[1], 1e-3)


def test_the_padded_engine_equals_the_plain_forward(tiny_model):
    sampler = tiny.sampler(tiny_model("gemma2"), **TAUGHT)
    sampler.policy.engine = PaddedEngine(sampler.policy.inner, sampler.policy.engine.plan)
    assert_plain(sampler, roll_out(sampler, size=2))
    groups = scored_groups(sampler)
    assert close(ours(sampler, groups)[1], naive(sampler, groups)[1])


def test_the_state_engine_reads_a_groups_prompt_once_and_each_reasoning_once_more(tiny_model):
    sampler = tiny.sampler(tiny_model("lfm2", stops=0, **STATEFUL["lfm2"]))
    baselines, shapes = sampler.baselines(tiny.PROBLEMS[:1]), fed_shapes(sampler)
    (group,) = sampler.groups(tiny.PROBLEMS[:1], [0], 8, baselines, answer=False)
    prompt = len(group[0].prompt)
    assert shapes[:21] == [(1, prompt - 1)] + [(8, 1)] * 20
    assert sum(width for _, width in shapes[21:] if width > 40) < prompt + 40


@pytest.mark.parametrize(
    ("scale", "dtype", "exported"), [(1, torch.float16, "float16"), (3e5, torch.float32, "bfloat16")]
)
def test_fp16_is_kept_only_if_the_model_itself_has_room(
    train, tiny_model, tmp_path, monkeypatch, scale, dtype, exported
):
    base = shutil.copytree(tiny_model("gemma2"), tmp_path / "base")
    weights = {name: each.clone() for name, each in load_file(base / "model.safetensors").items()}
    for name in ("up_proj", "down_proj"):
        weights[f"model.layers.0.mlp.{name}.weight"] *= scale**0.5
    save_file(weights, base / "model.safetensors")
    folder = rlpr_lite.export(train(model=base, steps=1), out=tmp_path / "model")
    assert json.loads((folder / "config.json").read_text())["dtype"] == exported
    monkeypatch.setattr("rlpr_lite.model.loading.choose_device", lambda _: torch.device("cpu"))
    prepared = prepare(base, {})
    policy = prepared.load(prepared.placed(card=Card("T4", "cuda", 2**33, bfloat16=False)))
    assert policy.inner.dtype == policy.placement.dtype == dtype


def test_a_fault_of_the_device_is_shown_as_it_is(tiny_model, monkeypatch, caplog):
    def fail(*_):
        raise RuntimeError("CUDA error: misaligned address")

    monkeypatch.setattr(choice, "_check_window", fail)
    assert tiny.sampler(tiny_model()).policy.engine.name == "state"
    assert any(each.levelno == logging.WARNING and "misaligned" in each.getMessage() for each in caplog.records)
