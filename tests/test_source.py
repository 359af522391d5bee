"""What MODEL may name, and what is refused."""

import json
import shutil

import pytest
import tiny
import torch
import transformers
from huggingface_hub import errors as hub
from safetensors.torch import load_file, save_file

import rlpr_lite
from rlpr_lite import UserError
from rlpr_lite.commands.common.prepare import prepare
from rlpr_lite.model import source


@pytest.mark.parametrize(
    ("cause", "message"),
    [
        (hub.GatedRepoError, "is gated.*\n.*Accept its terms"),
        (hub.RepositoryNotFoundError, "no folder or hub model has that name"),
        (hub.LocalEntryNotFoundError, "network"),
    ],
)
def test_each_hub_failure_has_its_own_message(monkeypatch, cause, message):
    def refuse(*_, **__):
        raise OSError("a long explanation") from cause.__new__(cause)

    monkeypatch.setattr(source, "cached_file", refuse)
    with pytest.raises(UserError, match=message):
        source.find_model("owner/model")


def test_pickled_weights_are_not_loaded(tiny_model, train, tmp_path):
    model, adapter = shutil.copytree(tiny_model(), tmp_path / "model"), train(steps=1).adapter
    for folder, safe, pickled in ((model, "model", "pytorch_model"), (adapter, "adapter_model", "adapter_model")):
        torch.save(load_file(folder / f"{safe}.safetensors"), folder / f"{pickled}.bin")
        (folder / f"{safe}.safetensors").unlink()
        with pytest.raises(UserError, match="safetensors"):
            rlpr_lite.Scorer(folder).score("Why?", "so", "Hmm")


def test_a_models_own_code_is_not_run(tmp_path):
    config = {"model_type": "home_made", "auto_map": {"AutoConfig": "code.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(UserError, match="custom code"):
        source.find_model(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_checkpoint_that_is_misnamed_cut_short_or_without_tokenizer_is_refused(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model("qwen2"), tmp_path / "model")
    weights = folder / "model.safetensors"

    def assert_refused(message):
        with pytest.raises(UserError, match=message):
            rlpr_lite.Scorer(folder).score("Why?", "so", "Hmm")

    save_file({f"base_model.model.{name}": each.clone() for name, each in load_file(weights).items()}, weights)
    assert_refused("random ones")
    weights.write_bytes(weights.read_bytes()[:-99])
    assert_refused("Cannot load model")
    for file in folder.glob("tokenizer*"):
        file.unlink()
    assert_refused("no tokenizer files")


def test_a_base_model_with_an_unlearnt_thinking_template_is_not_asked_to_think(tiny_model):
    prepared = prepare(tiny_model("qwen3"), {"prompt_format": "plain"})
    assert prepared.template.style.name == "nothink" != prepare(tiny_model("qwen3"), {}).template.style.name


def test_loading_leaves_the_progress_bars_as_they_were(tiny_model, capsys):
    folder = tiny_model()
    capsys.readouterr()
    tiny.sampler(folder)
    assert "Loading weights" not in capsys.readouterr().err
    transformers.AutoModelForCausalLM.from_pretrained(folder)
    assert "Loading weights" in capsys.readouterr().err
