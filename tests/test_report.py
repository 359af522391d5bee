import json
import shutil
from dataclasses import replace

import pytest
import tiny

import rlpr_lite
from rlpr_lite import UserError
from rlpr_lite.evaluation.results import append_results, read_results

HOSTILE = """</pre></summary>"'><img src=x onerror="document.title='run'"><script>document.title='run'</script>$\\x$"""


@pytest.fixture(scope="module")
def runs(tiny_model, tmp_path_factory):
    """One with HTML in every text, and a question gained and one lost; and one with no held-out rows."""
    folder = tmp_path_factory.mktemp("reported")
    rows = [{"question": f"{number} {HOSTILE}", "answer": HOSTILE} for number in range(8)]
    other = [{"question": f"{word} " * 30 + HOSTILE, "answer": word + HOSTILE} for word in ("up", "down")]
    (folder / "test.jsonl").write_text("".join(json.dumps(row) + "\n" for row in other))
    options = tiny.SMALL | {"samples": 2, "eval_data": folder / "test.jsonl"}
    model = tiny_model(max_position_embeddings=1024)
    odd = rlpr_lite.train(model, rows, out=folder / "<i>odd$", **options)
    for side, solved in (("base", "1"), ("trained", "2")):
        file = odd.path / f"eval-{side}.jsonl"
        results = read_results(file)
        file.unlink()
        for result in results:
            samples = tuple(replace(each, response=HOSTILE, answer=HOSTILE) for each in result.samples)
            append_results(file, [replace(result, correct=(result.id == solved,), samples=samples)])
    return odd, rlpr_lite.train(tiny_model(), tiny.ROWS, out=folder / "plain", **tiny.SMALL)


@pytest.mark.charts
@pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium on PATH")
def test_in_a_browser_the_page_is_whole_offline_and_data_stays_text(runs, tmp_path):
    from playwright.sync_api import sync_playwright

    page_file = rlpr_lite.report(*runs, out=tmp_path / "both.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, requests = browser.new_page(bypass_csp=True, offline=True), []  # escaping alone must suffice
        page.on("request", lambda request: requests.append(request.url))
        page.goto(page_file.as_uri())
        assert page.title() == "<i>odd$, plain" and page.locator("script, i, img[onerror]").count() == 0
        assert [url for url in requests if not url.startswith("data:")] == [page_file.as_uri()]
        assert page.locator("body").inner_text().startswith(runs[0].verdict)
        assert page.locator("h1").all_inner_texts() == [run.verdict for run in runs]
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 8
        gained, lost = (page.locator(f".{name}") for name in ("gained", "lost"))
        assert gained.bounding_box()["y"] == lost.bounding_box()["y"]
        assert "down down" in gained.inner_text() and gained.locator("pre").all_inner_texts()[-2:] == [HOSTILE] * 2
        tokens = page.locator(".group[open] td").first.locator(".token")
        assert "".join(tokens.all_text_contents()).strip() == HOSTILE

        page.set_content(runs[0]._repr_html_())
        assert page.frame_locator("iframe").locator("h1").inner_text() == runs[0].verdict
        browser.close()


def test_every_run_writes_one_and_an_unfinished_run_can_be_reported(runs, tmp_path):
    assert runs[1].verdict in runs[1].report.read_text(encoding="utf-8")
    shutil.copytree(runs[0].path, tmp_path / "going")
    for name in ("verdict.json", "metrics.jsonl", "samples.jsonl"):
        (tmp_path / "going" / name).unlink()
    assert "no verdict yet" in rlpr_lite.report(tmp_path / "going").read_text(encoding="utf-8")


def test_only_a_report_is_overwritten(runs, tmp_path):
    (tmp_path / "notes.html").write_text("mine")
    with pytest.raises(UserError, match="is not a report"):
        rlpr_lite.report(runs[1], out=tmp_path / "notes.html")
    with pytest.raises(UserError, match="not a run folder"):
        rlpr_lite.report(tmp_path)
    assert (tmp_path / "notes.html").read_text() == "mine"


def test_trackers_get_numbers_and_no_rows(train, tmp_path, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "DIR": tmp_path, "CACHE_DIR": tmp_path}.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    run = train(track="tensorboard,wandb", on_step=lambda report: print(report.groups[0].rollouts[0].problem.question))
    logged = EventAccumulator(str(run.path / "tensorboard")).Reload().Scalars("reward")
    assert [event.value for event in logged] == pytest.approx([line["reward"] for line in run.metrics])
    sent = b"".join(file.read_bytes() for file in (tmp_path / "wandb").glob("offline-run-*/*.wandb"))
    assert b"gradient_norm" in sent and b"What is" not in sent and b"test_report" not in sent
    assert not (train("untracked").path / "tensorboard").exists()
    with pytest.raises(UserError, match="no tracker 'mlflow'"):
        train("unknown", track="mlflow")
