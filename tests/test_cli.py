import json
import subprocess
import sys
from pathlib import Path

import pytest
import transformers
from rich.console import Console

from rlpr_lite.cli import console, dashboard
from rlpr_lite.cli import score as score_command

ROOT = Path(__file__).parents[1]
SMALL = ["--max-new-tokens", "6", "--dtype", "float32"]


def test_train_eval_compare_score_and_check(cli, tiny_model):
    Path("settings.toml").write_text("steps = 9\ngroup-size = 2\nprompts_per_step = 1\ngeometric = false\nmin_r = 0\n")
    train = (
        "train",
        tiny_model(),
        "data.jsonl",
        "--config",
        "settings.toml",
        "--no-filter",
        "--template",
        "nothink",
        *SMALL,
    )
    code, out, err = cli(*train, "--steps", 2)
    assert code == 0 and out.startswith("held-out accuracy") and out.count("\n") == 1
    steps = [line for line in err.splitlines() if line.startswith("step ")]
    assert len(steps) == 2 and "\x1b" not in err
    assert all(
        name in steps[0]
        for name in (
            "ETA",
            "reward",
            "r′",
            "length",
            "entropy",
            "format",
            "filtered",
            "cut off",
            "tokens/s",
            "memory",
        )
    )
    assert cli(*train, "--steps", 3, "--resume")[2].count("\nstep ") == 1
    (run,) = Path("runs").iterdir()

    Path("mine.py").write_text("def third(rollout): return int(rollout.problem.answers[0]) % 3 == 0")
    evaluation = "data.jsonl", "--trained-rows", "--samples", 2, "--grader", "mine.py:third", *SMALL
    for name, model in (("base", tiny_model()), ("trained", run)):
        code, out, _ = cli("eval", model, *evaluation, "--out", f"{name}.jsonl", "--json")
        assert code == 0 and json.loads(out)["accuracy"] == pytest.approx(4 / 12)
    assert "answered unaided" in cli("eval", run, *evaluation, "--out", "trained.jsonl")[1]
    assert {"srr", "ndr", "sds", "nscr"} < set(json.loads(cli("compare", "base.jsonl", "trained.jsonl", "--json")[1]))
    _, out, err = cli("score", run, "data.jsonl")
    assert [set(json.loads(line)) for line in out.splitlines()] == [{"r", "r_base", "reward"}] * 12 and "ROC-AUC" in err
    assert cli("check", run, "data.jsonl", "--rows", 2, *SMALL)[1].splitlines()[-1].startswith("rlpr-lite train")
    assert json.loads(cli("check", run, "data.jsonl", "--card", "t4", "--json")[1])["dtype"] == "float16"
    assert cli("report", run)[1] == f"{run / 'report.html'}\n"
    assert cli("export", run, "--out", "merged")[:2] == (0, "merged\n")
    code, out, _ = cli("ask", "merged", "Why?", *SMALL)
    assert code == 0 and out.splitlines()[-1].startswith(("Answer: ", "No answer")) and "\x1b" not in out
    assert cli("ask", run, "Why?", "--compare")[1].splitlines()[1].split()[1::2] == ["base", "trained"]


def test_a_second_run_gets_a_folder_of_its_own(cli, tiny_model):
    for _ in range(2):
        assert cli("train", tiny_model(), "data.jsonl", "--steps", 1, "--holdout", 0, *SMALL)[0] == 0
    assert len(list(Path("runs").iterdir())) == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train {model} missing.jsonl", "missing.jsonl"),
        ("train {model} data.jsonl --answer-column gold", "gold"),
        ("train ./nowhere data.jsonl", "no model folder"),
        ("train . data.jsonl", "Cannot load model"),
        ("train encoder data.jsonl", "not a causal language model"),
        ("train {model} data.jsonl --group-size 1", "--group-size is 1, but must be at least 2"),
        ("train {model} data.jsonl --lr nan", "finite"),
        ("train {model} data.jsonl --steps many", "--steps"),
        ("train {model} data.jsonl --stepz 3", "--stepz"),
        ("train {model} data.jsonl --recipe best", "one of default, rlpr"),
        ("train {model} data.jsonl --temperature 0", "above 0"),
        ("train {model} data.jsonl --holdout 12", "none of the 12 rows"),
        ("train {model} data.jsonl --reward luck", "no reward 'luck'"),
        ("train {model} data.jsonl --config typo.toml", "Did you mean steps?"),
        ("train {model} data.jsonl --config data.jsonl", "TOML"),
        ("train {model} data.jsonl --out data.jsonl", "Choose another --out"),
        ("train {model} data.jsonl --max-new-tokens 600", "Lower --max-new-tokens"),
        ("eval {model} data.jsonl --out data.jsonl", "Choose another --out"),
        ("train {model}", "DATA"),
        ("train {model} data.jsonl --track paper", "no tracker"),
        ("check {model} data.jsonl --card abacus", "no card 'abacus'"),
        ("report data.jsonl", "not a run folder"),
    ],
)
def test_mistakes_are_named_before_any_weights_load(cli, tiny_model, monkeypatch, words, message):
    model = tiny_model()
    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", None)
    Path("typo.toml").write_text("stepz = 3")
    transformers.BertConfig().save_pretrained("encoder")
    code, out, err = cli(*words.format(model=model).split())
    error = err[err.index("Error: ") :]
    assert (code, out) == (2, "") and message in error and error.count("\n") <= 2 and not Path("runs").exists()


def test_the_terminal_shows_a_sample_and_users_text_stays_text(cli, tiny_model, monkeypatch):
    terminal = Console(force_terminal=True, width=120, stderr=True, color_system="truecolor")
    for module in (console, dashboard, score_command):
        monkeypatch.setattr(module, "errors", terminal)
    monkeypatch.setenv("FORCE_COLOR", "1")
    row = {"question": "[red]Why[/blue] \x1b]0;title\x07?", "answer": "[b]so\x1b[2J", "response": "a"}
    Path("odd.jsonl").write_text(json.dumps(row))
    code, _, err = cli("train", tiny_model(), "odd.jsonl", "--steps", 1, *SMALL)
    assert code == 0 and "[red]Why[/blue]" in err and "best response" in err and "\x1b]0" not in err
    code, _, err = cli("score", tiny_model(), "odd.jsonl")
    assert code == 0 and "48;2;" in err and "\x1b[2J" not in err


@pytest.mark.parametrize(
    "words",
    [
        ["--help"],
        ["train", "--help"],
        ["data", "examples/workshop.jsonl"],
        ["compare", *["tests/fixtures/eval-v1.jsonl"] * 2],
        ["report", "tests/fixtures/run-v1/run", "--out", "{folder}/report.html"],
    ],
)
def test_light_commands_import_no_torch(words, tmp_path):
    words = [word.format(folder=tmp_path) for word in words]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "cli.py", *words], cwd=ROOT, capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and done.stdout and "typer" in imported and not imported & {"torch", "transformers"}
