"""Real NF4 weights, on bitsandbytes' CPU back end."""

import json
import subprocess
import sys

import pytest
import tiny
import torch
from bitsandbytes.nn import Linear4bit
from pytest import approx
from test_engine import assert_plain, roll_out
from test_update import TAUGHT, close, naive, ours, scored_groups
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

import rlpr_lite
from rlpr_lite import UserError
from rlpr_lite.commands.common.prepare import prepare
from rlpr_lite.model.fast.engine import FastEngine
from rlpr_lite.model.hardware import Card

WIDE = dict(hidden_size=64, initializer_range=0.1)  # a block of NF4 has 64 weights


def wide(tiny_model, family="llama"):
    return tiny_model(family, **WIDE, **{} if family == "gpt2" else dict(intermediate_size=128, head_dim=16))


@pytest.fixture(scope="module")
def quantised(tiny_model, tmp_path_factory):
    config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.bfloat16)
    model = AutoModelForCausalLM.from_pretrained(wide(tiny_model), quantization_config=config, device_map="cpu")
    model.save_pretrained(folder := tmp_path_factory.mktemp("quantised"))
    tiny.tokenizer("bos").save_pretrained(folder)
    return folder


def unpacked(sampler, folder):
    """The same policy with ordinary layers, so that the reference owes nothing to bitsandbytes' matmul."""
    from bitsandbytes.functional import dequantize_4bit

    plain = tiny.sampler(folder, **TAUGHT)
    plain.policy.load_weights(sampler.policy.weights)
    for name, layer in sampler.policy.model.named_modules():
        if isinstance(layer, Linear4bit):
            weight, own = (
                dequantize_4bit(layer.weight.data, layer.weight.quant_state),
                plain.policy.model.get_submodule(name),
            )
            own.weight.data = weight if isinstance(own, torch.nn.Linear) else weight.T.contiguous()
    return plain


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt2", "quantised already"])
def test_samples_rewards_and_gradient_equal_those_of_the_unpacked_weights(tiny_model, quantised, family):
    folder = wide(tiny_model, family if family in tiny.FAMILIES else "llama")
    sampler = (
        tiny.sampler(folder, four_bit=True, **TAUGHT) if family in tiny.FAMILIES else tiny.sampler(quantised, **TAUGHT)
    )
    assert isinstance(sampler.policy.engine, FastEngine)
    assert sum(isinstance(layer, Linear4bit) for layer in sampler.policy.model.modules()) in (8, 14)
    plain, rollouts = unpacked(sampler, folder), roll_out(sampler, size=2)
    assert_plain(plain, rollouts, 1e-3)
    with pytest.raises(AssertionError):
        assert_plain(tiny.sampler(folder), rollouts, 1e-3)
    groups = scored_groups(sampler)
    assert close(ours(sampler, groups)[1], naive(plain, groups)[1], 1e-3)


def test_a_4_bit_run_resumes_and_is_opened_in_4_bits(train, tiny_model):
    options = dict(model=wide(tiny_model), filter=False)
    whole = train("whole", four_bit=True, steps=2, **options)
    train(four_bit=True, steps=1, **options)
    run = train(resume=True, steps=2, **options)
    assert tiny.outcome(run.path) == tiny.outcome(whole.path) and run.metrics[-1]["updates"]
    assert max(line["gap"] for line in run.metrics if line["gap"] is not None) < 1e-3
    as_trained, in_4_bits, in_32_bits = (
        rlpr_lite.Scorer(model, dtype="float32", geometric=False, **more).score("Why?", "so", "Hmm").r_base
        for model, more in ((run, {}), (wide(tiny_model), {"four_bit": True}), (wide(tiny_model), {}))
    )
    assert as_trained == approx(in_4_bits) != in_32_bits


@pytest.mark.parametrize("four_bit", [False, True])
def test_fp16_trains_fp32_adapters(train, tiny_model, four_bit):
    run = train(model=wide(tiny_model), dtype="float16", four_bit=four_bit, filter=False)
    assert run.metrics[-1]["updates"] and run.metrics[-1]["gap"] < 0.05 and tiny.weights(run).dtype == torch.float32


def test_it_is_chosen_when_16_bits_do_not_fit(train, tiny_model, monkeypatch):
    folder = tiny_model(hidden_size=512, intermediate_size=2048, num_hidden_layers=8)
    prepared = prepare(folder, tiny.SMALL)
    card = Card("CPU", "cpu", prepared.placed(samples=None).weight_bytes, False)
    monkeypatch.setattr("rlpr_lite.commands.train.present_card", lambda *_: card)
    config = json.loads((train(model=folder, steps=1).path / "config.json").read_text())
    assert config["settings"]["four_bit"] and config["plan"]["four_bit"]


def test_a_quantised_checkpoint_cannot_be_had_in_16_bits(train, quantised):
    with pytest.raises(UserError, match="quantised already"):
        train(model=quantised, four_bit=False)


def test_bitsandbytes_is_imported_without_its_hub_kernel():
    script = """
import sys
class Spy:
    def find_spec(self, name, *_):
        if name == "bitsandbytes":
            print(sys.modules.get("kernels", "importable"))
sys.meta_path.insert(0, Spy())
import rlpr_lite.model
print(sys.modules.get("kernels", "importable"))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["None", "importable"]
