import json
import shutil
from dataclasses import asdict, replace
from types import SimpleNamespace

import pytest
import tiny
import torch
from peft import LoraConfig, get_peft_model
from test_four_bit import quantised, wide  # noqa: F401
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, pipeline

import rlpr_lite
from rlpr_lite import Problem, UserError
from rlpr_lite.commands.common.inheritance import of_export
from rlpr_lite.commands.common.prepare import prepare
from rlpr_lite.commands.export import hub
from rlpr_lite.commands.export.chat_template import chat_template
from rlpr_lite.model.chat import Chat
from rlpr_lite.template import STYLES, Template

CONTEXT, TARGETS = tuple(range(10, 30)), tuple(range(40, 50))


def assert_merged(source, folder, tolerance):
    """The whole distribution is the adapted model's, and far from its base's."""
    prepared = prepare(source, {"dtype": "float32", "device": "cpu"})
    adapted = prepared.load(prepared.placed()).model
    merged = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    found = tiny.plain_distribution(merged, CONTEXT, TARGETS)
    assert (found - tiny.plain_distribution(adapted, CONTEXT, TARGETS)).abs().max() < tolerance
    with adapted.disable_adapter():
        assert (found - tiny.plain_distribution(adapted, CONTEXT, TARGETS)).abs().max() > 5 * tolerance
    assert "quantization_config" not in json.loads((folder / "config.json").read_text())


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_logits_match_the_adapters(train, tiny_model, tmp_path, family):
    run = train(model=tiny_model(family), filter=False, steps=2, lr=2e-2)
    folder = rlpr_lite.export(run, out=tmp_path / "model")
    assert json.loads((folder / "config.json").read_text())["dtype"] == "float16"
    assert_merged(run, folder, 0.02)
    assert len({file.stat().st_mode for file in folder.iterdir()}) == 1


@pytest.mark.parametrize("scaling", [{}, {"rope_type": "linear", "factor": 2.0}])
def test_rope_is_written_under_its_former_names_too_and_the_bases_files_are_kept(train, tiny_model, tmp_path, scaling):
    rope = {"rope_type": "default", "rope_theta": 1e6} | scaling
    base = shutil.copytree(tiny_model("qwen2", rope_parameters=rope), tmp_path / "base")
    (base / "tokenizer.model").write_text("pieces")
    folder = rlpr_lite.export(train(model=base, steps=1), out=tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    assert (config["rope_theta"], config.get("rope_scaling", {})) == (1e6, scaling)
    assert AutoConfig.from_pretrained(folder).rope_parameters == rope
    assert (folder / "tokenizer.model").read_text() == "pieces"


@pytest.mark.parametrize("family", ["llama", "gpt2", "quantised already"])
def test_also_after_4_bit_training(train, tiny_model, quantised, tmp_path, family):  # noqa: F811
    options = dict(model=wide(tiny_model, family), four_bit=True) if family in tiny.FAMILIES else dict(model=quantised)
    run = train(filter=False, steps=2, lr=2e-2, **options)
    assert_merged(run, rlpr_lite.export(run, out=tmp_path / "model"), 0.02)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_ones_own_dora_adapter_on_a_tied_head(tiny_model, tmp_path):
    base = AutoModelForCausalLM.from_pretrained(tiny_model(tie_word_embeddings=True))
    config = LoraConfig(r=2, target_modules=["q_proj", "lm_head"], init_lora_weights=False, use_dora=True)
    get_peft_model(base, config).save_pretrained(tmp_path / "own", save_embedding_layers=False)
    assert_merged(tmp_path / "own", rlpr_lite.export(tmp_path / "own", out=tmp_path / "model", dtype="float32"), 1e-3)


def test_the_config_keeps_the_bases_own_words(train, tiny_model, tmp_path):
    base = shutil.copytree(
        tiny_model("granitemoehybrid", layer_types=["attention"] * 2, num_local_experts=0, mamba_n_heads=8),
        tmp_path / "base",
    )
    own = json.loads((base / "config.json").read_text()) | {"layer_types": ["attention"] * 2, "torch_dtype": "float32"}
    (base / "config.json").write_text(json.dumps(own))
    config = json.loads(
        (rlpr_lite.export(train(model=base, steps=1), out=tmp_path / "model") / "config.json").read_text()
    )
    assert (config["layer_types"], config["torch_dtype"], config["dtype"]) == (["attention"] * 2, "float16", "float16")


def test_a_system_message_that_all_rows_had_is_given_where_none_is(train, tmp_path):
    run = train(data=[row | {"system": "You add."} for row in tiny.ROWS], steps=1, template="auto")
    for model in (run, rlpr_lite.export(run, out=tmp_path / "model")):
        template = prepare(model, {}).template
        bare, usual, other = (template.prompt(Problem("Why?", (), system)) for system in (None, "You add.", "Other."))
        assert bare == usual != other and "You add." not in template.chat.decode(other)


ODD = '''{{ 1 }} #} """ 🙂 \\n'''
SHOWN = replace(STYLES["examples"], system="One of: a, b.", instruction=ODD, examples=((ODD, "a"), ("Why?", "b")))


@pytest.mark.parametrize("habit", [*tiny.TEMPLATES, "dated"])
@pytest.mark.parametrize(
    "style", [*STYLES.values(), SHOWN, replace(STYLES["think"], usual_system=ODD)], ids=lambda style: style.name
)
@pytest.mark.parametrize("system", [None, "Be {{ brief }}."])
def test_a_bare_question_gets_the_training_prompt(habit, style, system):
    tokenizer = tiny.tokenizer(habit.replace("dated", "chat"))
    if habit == "dated":
        tokenizer.chat_template = "{{ strftime_now('%Y-%m-%d') }}" + tokenizer.chat_template
    template, problem = Template(Chat(tokenizer, {3}, "auto"), style), Problem("What is 2 + 2?", (), system)
    expected = template.prompt(problem)
    saved = {
        "prompt": asdict(style),
        "max_new_tokens": 99,
        "prompt_format": "chat" if template.chat.has_turns else "plain",
    }
    tokenizer.chat_template = chat_template(template, saved)
    messages = [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": problem.question}]
    assert tuple(tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)) == expected
    parts = [each | {"content": [{"type": "text", "text": each["content"]}]} for each in messages]
    assert tuple(tokenizer.apply_chat_template(parts, add_generation_prompt=True, return_dict=False)) == expected
    inherited = of_export(tokenizer)  # so eval of the export asks alike
    chat = Chat(tokenizer, {3}, inherited.options["prompt_format"], inherited.chat_template)
    assert inherited.max_new_tokens == 99 and Template(chat, inherited.style).prompt(problem) == expected


def test_examples_are_not_published_unasked_and_stay_text_in_the_modelfile(train, tmp_path, caplog):
    run = train(steps=1, template="examples", instruction=ODD)
    with pytest.raises(UserError, match="quotes 3 of your rows"):
        rlpr_lite.export(run, out=tmp_path / "model", push="me/mine", public=True)
    text = (rlpr_lite.export(run, out=tmp_path / "model") / "Modelfile").read_text(encoding="utf-8")
    assert "quote 3 of your rows" in caplog.text and text.count('"""') == 2 and "{{ 1" not in text


def test_plain_pipeline_says_what_ask_says_and_the_card_has_no_rows(train, tiny_model, tmp_path):
    run = train(filter=False, holdout=3, max_new_tokens=30)
    folder = rlpr_lite.export(run, out=tmp_path / "model", dtype="float32")
    generate = pipeline("text-generation", str(folder), device="cpu")
    (output,) = generate([{"role": "user", "content": "Why?"}], do_sample=False, return_tensors=True)
    tokens, prepared = output["generated_token_ids"], prepare(run, {})
    prompt = prepared.template.prompt(Problem("Why?", ()))
    assert tuple(tokens[: len(prompt)]) == prompt
    assert prepared.template.text(tuple(tokens[len(prompt) :])) == rlpr_lite.ask(run, "Why?", dtype="float32").text
    settings = json.loads((folder / "generation_config.json").read_text())
    assert set(settings["eos_token_id"]) == prepared.template.chat.stops and "repetition_penalty" not in settings
    assert not settings.get("do_sample") and AutoTokenizer.from_pretrained(folder).eos_token == "<end>"
    assert run.verdict in (folder / "README.md").read_text(encoding="utf-8")
    written = b"".join(file.read_bytes() for file in folder.iterdir() if file.name != "tokenizer.json")
    assert not any(text.encode() in written for text in ("What is", str(tmp_path.parent)))
    last = rlpr_lite.export(run.path / "last-adapter", out=tmp_path / "last")
    assert "no measured result" in (last / "README.md").read_text(encoding="utf-8")


def test_nothing_is_overwritten_and_mistakes_are_named(train, tiny_model, tmp_path):
    run = train(steps=1)
    for source, options, message in (
        (run, {"out": run.path}, "is in use"),
        (tiny_model(), {}, "no adapter"),
        (tmp_path / "missing", {}, "no run folder"),
        (run, {"dtype": "int4"}, "must be one of"),
        (run, {"public": True}, "without --push"),
    ):
        with pytest.raises(UserError, match=message):
            rlpr_lite.export(source, **{"out": tmp_path / "model"} | options)
    (run.path / "verdict.json").write_text('{"adapter_step": 0}')
    with pytest.raises(UserError, match="last-adapter"):
        rlpr_lite.export(run, out=tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_pushing_is_explicit_and_private(train, tmp_path, monkeypatch):
    repositories, uploads = {"me/open": False}, []

    class Hub:
        def create_repo(self, name, private, exist_ok):
            repositories.setdefault(name, private)
            return SimpleNamespace(repo_id=name)

        def repo_info(self, name):
            return SimpleNamespace(private=repositories[name])

        def upload_folder(self, repo_id, folder_path, commit_message):
            uploads.append((repo_id, folder_path.name))

    monkeypatch.setattr(hub, "HfApi", Hub)
    run = train(steps=1)
    rlpr_lite.export(run, out=tmp_path / "local")
    with pytest.raises(UserError, match="is public"):
        rlpr_lite.export(run, out=tmp_path / "leak", push="me/open")
    rlpr_lite.export(run, out=tmp_path / "mine", push="me/new")
    rlpr_lite.export(run, out=tmp_path / "shared", push="me/open", public=True)
    assert uploads == [("me/new", "mine"), ("me/open", "shared")] and repositories["me/new"]
