"""unsloth does not import without a GPU, so here a stand-in has its interface and its traps. See test_gpu.py."""

import functools
import json
import os
import sys
from types import SimpleNamespace

import pytest
import tiny
import torch
from peft import LoraConfig, get_peft_model
from pytest import approx
from transformers import AutoModelForCausalLM

from rlpr_lite import UserError
from rlpr_lite.model import unsloth_engine


class StandIn:
    def __init__(self, error=0.0):
        self.error, self.checkpointing, self.generating = error, set(), False

    def from_pretrained(self, model_name, *, max_seq_length, dtype, load_in_4bit, use_exact_model_name, **_):
        assert use_exact_model_name and not load_in_4bit
        print("a banner")
        model = AutoModelForCausalLM.from_pretrained(model_name, dtype=dtype, attention_dropout=0.0)
        model.model.norm.weight.data *= 1 + self.error
        forward = model.forward

        def patched(input_ids, attention_mask=None, **options):
            assert self.generating == bool(options.get("use_cache"))
            if os.environ.get("UNSLOTH_RETURN_HIDDEN_STATES") == "1":  # with no mask, and cut short
                return SimpleNamespace(logits=model.model(input_ids[:, :max_seq_length], use_cache=False)[0])
            return forward(input_ids=input_ids, attention_mask=attention_mask, **options)

        model.forward = functools.wraps(forward)(patched)
        return model, None

    def get_peft_model(self, model, *, r, lora_alpha, target_modules, random_state):
        torch.manual_seed(random_state)
        config = LoraConfig(r=r, lora_alpha=lora_alpha, target_modules=target_modules, task_type="CAUSAL_LM")
        model = get_peft_model(model, config)
        config.base_model_name_or_path = "unsloth/another-repository"
        return model

    def for_inference(self, _model):
        self.generating = True

    def for_training(self, _model, use_gradient_checkpointing):
        self.generating = False
        self.checkpointing.add(use_gradient_checkpointing)


def install(monkeypatch, stand_in):
    monkeypatch.setitem(sys.modules, "unsloth", SimpleNamespace(FastLanguageModel=stand_in))
    return stand_in


def test_the_same_loop_gives_the_same_run(train, tiny_model, monkeypatch, capsys):
    options = dict(filter=False, lr=1e-3, memory=0.0003)
    expected, stand_in = train("plain", **options), install(monkeypatch, StandIn())
    run = train(backend="unsloth", **options)
    for key in ("completion_tokens", "r", "r_base", "loss", "gradient_norm"):
        assert [line[key] for line in run.metrics] == approx([line[key] for line in expected.metrics], abs=1e-4)
    assert json.loads((run.adapter / "adapter_config.json").read_text())["base_model_name_or_path"] == str(tiny_model())
    assert "unsloth" in stand_in.checkpointing and not capsys.readouterr().out


def test_padded_batches_give_the_plain_gradient_and_wrong_kernels_are_refused(tiny_model, monkeypatch):
    from test_update import TAUGHT, close, naive, ours, scored_groups

    plain = tiny.sampler(tiny_model(), **TAUGHT)
    with plain.policy.as_started():
        probed = unsloth_engine._probed(plain.policy.engine, plain.policy)
    monkeypatch.setattr(unsloth_engine, "_in_a_plain_process", lambda *_: probed)
    install(monkeypatch, StandIn())
    sampler = tiny.sampler(tiny_model(), backend="unsloth", **TAUGHT)
    groups = scored_groups(sampler)
    assert close(ours(sampler, groups)[1], naive(plain, groups)[1])
    install(monkeypatch, StandIn(error=0.1))
    with pytest.raises(UserError, match="away from those of transformers"):
        tiny.sampler(tiny_model(), backend="unsloth")


def test_without_a_gpu_the_error_is_clear(train, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UserError, match="needs a CUDA GPU"):
        train(backend="unsloth")
