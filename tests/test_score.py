from statistics import correlation, fmean

import pytest
import tiny
from pytest import approx
from scipy.stats import rankdata

import rlpr_lite
from rlpr_lite import UserError

OPTIONS = {"dtype": "float32", "device": "cpu"}


def test_scores_equal_a_forward_pass_over_the_written_out_text(tiny_model):
    sampler = tiny.sampler(tiny_model(stops=0))
    policy, ends = sampler.policy, list(sampler.template.chat.after_answer)
    request = "Reason step by step, then give only the final answer between <answer> and </answer>."
    prompt = f"<bos><turn>user\nWhat city?\n\n{request}<end>\n<turn>assistant\n"

    def ended(opened, answer):
        context, whole = (
            policy.tokenizer.encode(prompt + opened + text, add_special_tokens=False) for text in ("", answer)
        )
        targets = [*whole[len(context) :], 0]
        table = tiny.plain_distribution(policy.model, context, targets).detach().double().exp()
        return float(table[range(len(targets) - 1), targets[:-1]].prod() * table[-1, ends].sum())

    def per_word(reasoning):
        texts = [text + stop for text in ("Paris or so", "paris or so") for stop in ("", ".")]
        in_tags = sum(ended(f"{reasoning}<answer>", space + text) for text in texts for space in ("", " "))
        in_box = sum(ended(reasoning + "The final answer is $\\boxed{", text) for text in texts)
        return max(in_tags, in_box) ** (1 / 3)

    with policy.model.disable_adapter():
        r_base = per_word("")
    scorer = rlpr_lite.Scorer(policy.model, policy.tokenizer)
    for response, reasoning, well_formed in (
        ("It is big", "It is big\n\n", 0),
        ("It is\n<answer>Rome</answer>", "It is\n", 1),
    ):
        scored, r = scorer.score("What city?", "Paris or so", response), per_word(reasoning)
        assert (scored.r, scored.r_base) == approx((r, r_base), rel=1e-3, abs=0)
        assert scored.reward == approx(0.9 * max(r - r_base, 0) + 0.1 * well_formed, abs=1e-6)
        assert "".join(text for text, _ in scored.tokens).strip().lower() == "paris or so"


@pytest.mark.parametrize("options", [{}, {"reward": "likelihood"}, {"geometric": False, "debias": False}])
def test_a_scorer_gives_the_very_reward_of_a_run(train, options):
    reports, rows = [], [{"question": row["question"], "answer": "a"} for row in tiny.ROWS]
    run = train("first", data=rows, steps=1, template="think", max_new_tokens=1, **options)
    train(data=rows, steps=2, template="think", max_new_tokens=1, on_step=reports.append, **options)
    scorer, compared = rlpr_lite.Scorer(run, **OPTIONS), 0
    for group in reports[1].groups:  # sampled by the weights of step 1
        for each, reward in zip(group.rollouts, group.rewards, strict=True):
            row = scorer.score(each.problem.question, "a", each.text, each.cut_off)
            if row.rollout.completion.tokens == each.completion.tokens:  # text does not hold half a character
                assert (row.r, row.r_base, row.reward) == approx((each.r, each.r_base, reward), rel=1e-3, abs=1e-9)
                compared += 1
    assert compared >= 2


def test_a_loaded_models_updates_move_r_and_not_r_base(tiny_model):
    policy = tiny.sampler(tiny_model(stops=0)).policy
    scorer = rlpr_lite.Scorer(policy.model, policy.tokenizer)
    before = scorer.score("Why?", "so", "Hmm")
    tiny.disturb(policy, seed=7)
    after, fresh = (
        scorer.score("Why?", "so", "Hmm"),
        rlpr_lite.Scorer(tiny_model(stops=0), **OPTIONS).score("Why?", "so", "Hmm"),
    )
    assert after.r != approx(before.r, abs=0) and after.r_base == approx(fresh.r_base, rel=1e-4)
    assert all(weight.requires_grad for weight in policy.weights.values())


def test_rows_keep_their_order_and_the_best_answer_counts(tiny_model):
    rows = [{"question": "Why?", "answer": answer, "response": "Hmm"} for answer in ("東京", "4", ["4", "東京"]) * 30]
    rows.append({"question": "Why?", "answer": "4", "response": ""})
    scores = rlpr_lite.score(tiny_model(), rows, list_answers="any", **OPTIONS)
    first, second, both = (row.r for row in scores.rows[:3])
    assert first != approx(second, abs=0) and both == max(first, second) and scores.quality is None
    assert [row.r for row in scores.rows[:-1]] == approx([first, second, both] * 30, rel=1e-4)
    assert scores.rows[-1].r == approx(scores.rows[-1].r_base, rel=1e-4)
    assert "".join(text for text, _ in scores.rows[0].tokens) == "東京"


def test_labels_give_auc_within_each_question(tiny_model):
    rows = [
        {"question": f"Why {n}?", "answer": "4", "response": text} for n in range(3) for text in ("a", "4", "c c c")
    ]
    r = [row.r for row in rlpr_lite.score(tiny_model(), rows, **OPTIONS).rows]
    labels = [r[0:3].index(max(r[0:3])), 3 + r[3:6].index(min(r[3:6]))]  # AUC 1, AUC 0, and no right response
    labelled = [row | {"correct": str(index in labels)} for index, row in enumerate(rows)]
    scores = rlpr_lite.score(tiny_model(), labelled, **OPTIONS)
    quality = scores.quality
    assert quality.questions == 2 and quality.auc["r"] == 0.5
    assert {"probability", "likelihood", "rule", "majority"} < set(quality.auc)
    rows = scores.rows
    for found, values in (
        (quality.length_correlation, [len(row.rollout.completion.tokens) for row in rows]),
        (quality.entropy_correlation, [row.entropy for row in rows]),
    ):
        ranked = [correlation(rankdata(r[at : at + 3]), rankdata(values[at : at + 3])) for at in (0, 3, 6)]
        assert found == approx(fmean(ranked)) != 0


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({}, "Row 1 has no response"),
        ({"response": "a", "correct": "maybe"}, "true or false"),
        ({"response": "a b " * 900}, "longer than"),
    ],
)
def test_bad_rows_are_named(tiny_model, row, message):
    with pytest.raises(UserError, match=message):
        rlpr_lite.score(tiny_model(), [{"question": "Why?", "answer": "4"} | row], **OPTIONS)
