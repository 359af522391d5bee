import gc
import weakref

import pytest
import tiny

import rlpr_lite
from rlpr_lite import UserError
from rlpr_lite.commands.common import prepare

EXACT = {"dtype": "float32", "device": "cpu"}


@pytest.mark.parametrize("family", ["llama", "bloom"], ids=["fast engine", "stock engine"])
def test_text_arrives_a_token_at_a_time(tiny_model, family):
    seen = []
    model = tiny_model(family, stops=0)
    options = EXACT | {"max_new_tokens": 12, "temperature": 3.0}
    reply = rlpr_lite.ask(model, "Why?", on_text=lambda _, text: seen.append(text), **options)
    assert len(seen) >= 12 and len(set(seen)) > 3 and all(reply.text.startswith(text) for text in seen)


def test_compare_shows_the_base_beside_the_trained_model(train, tiny_model):
    run = train(filter=False, lr=5e-2)
    reply = rlpr_lite.ask(run, "Why?", compare=True, **EXACT)
    assert reply.base == rlpr_lite.ask(tiny_model(), "Why?", max_new_tokens=10, **EXACT)
    assert reply.text == rlpr_lite.ask(run, "Why?", **EXACT).text != reply.base.text
    assert "<script>" not in rlpr_lite.Reply("<script>", "<script>", reply)._repr_html_()
    with pytest.raises(UserError, match="no adapter"):
        rlpr_lite.ask(tiny_model(), "Why?", compare=True)
    with pytest.raises(UserError, match="empty"):
        rlpr_lite.ask(run, " ")


def test_no_command_leaves_its_model_behind_even_in_a_kept_traceback(train, tiny_model, monkeypatch):
    alive, load = weakref.WeakSet(), prepare.load_policy

    def noted(*arguments):
        assert not alive
        policy = load(*arguments)
        alive.add(policy.inner)
        return policy

    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(prepare, "load_policy", noted)
    gc.disable()
    try:
        run = train(steps=1)
        with pytest.raises(KeyboardInterrupt) as kept:
            train("stopped", on_step=interrupt)
        rlpr_lite.check(tiny_model(), tiny.ROWS, rows=1, max_new_tokens=2)
        rlpr_lite.eval(run, tiny.PROBLEMS[1:2], max_new_tokens=2)
        rlpr_lite.ask(run, "Why?")
        assert kept.tb and not alive
    finally:
        gc.enable()
