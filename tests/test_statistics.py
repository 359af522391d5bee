import math
from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from rlpr_lite.evaluation.statistics import (
    Support,
    answer_entropy,
    average_accuracy,
    confidence_at,
    paired_difference,
    pass_at_k,
    roc_auc,
    spearman,
    support_dynamics,
)

TRIALS = 600
LEAST_COVERAGE = 0.925  # 95%, less three standard errors of the simulation


def difficulties(generator, accuracy, problems):
    """Most problems are nearly always or nearly never solved, as real ones are."""
    return generator.beta(accuracy, 1 - accuracy, (TRIALS, problems))


@pytest.mark.parametrize("problems", [3, 20, 200])
@pytest.mark.parametrize(("accuracy", "samples"), [(0.02, 1), (0.2, 8), (0.5, 1), (0.97, 8)])
def test_accuracy_interval_covers(problems, accuracy, samples):
    generator = np.random.default_rng(0)
    trials = generator.binomial(samples, difficulties(generator, accuracy, problems)) / samples
    covered = [low <= accuracy <= high for _, low, high in map(average_accuracy, trials)]
    assert np.mean(covered) >= LEAST_COVERAGE


@pytest.mark.parametrize("problems", [3, 20, 200])
@pytest.mark.parametrize(("learned", "samples"), [(0, 1), (0, 8), (0.05, 8), (0.3, 1)])
def test_difference_interval_covers(problems, learned, samples):
    generator = np.random.default_rng(0)
    before = difficulties(generator, 0.3, problems)
    after = np.where(generator.random(before.shape) < learned, 1, before)
    base, trained = (generator.binomial(samples, chance) / samples for chance in (before, after))
    covered = [low <= 0.7 * learned <= high for _, low, high in map(paired_difference, base, trained)]
    assert np.mean(covered) >= LEAST_COVERAGE


def test_with_many_problems_the_interval_is_the_usual_one():
    value, low, high = average_accuracy([0, 1] * 500)
    assert value == 0.5
    assert (high - low) / 2 == pytest.approx(1.96 * math.sqrt(0.25 / 1000), rel=0.01)


@pytest.mark.parametrize("problems", [1, 3, 100])
def test_unanimous_problems_leave_doubt(problems):
    value, low, high = average_accuracy([0] * problems)
    assert value == low == 0 < high
    value, low, high = average_accuracy([1] * problems)
    assert low < 1 == value == high
    value, low, high = paired_difference([1] * problems, [1] * problems)
    assert low < value == 0 < high


def test_a_clean_sweep_counts_from_six_rows_as_in_the_sign_test():
    assert [rows for rows in range(1, 9) if paired_difference([0] * rows, [1] * rows).low > 0] == [6, 7, 8]


def test_pass_at_k_is_the_mean_over_all_subsets():
    grades = [True, True, False, False, False, False]
    expected = {k: np.mean([any(some) for some in combinations(grades, k)]) / 2 for k in (1, 2, 4, 6)}
    assert pass_at_k([(2, 6), (0, 6)]) == pytest.approx(expected)


def test_pass_at_k_leaves_out_problems_with_too_few_grades():
    assert pass_at_k([(2, 2), (0, 1), (0, 0)]) == {1: 0.5, 2: 1.0}


def test_answer_entropy():
    assert answer_entropy(["a", "a"]) == 0
    assert answer_entropy(["a", "b", None, None]) == pytest.approx(1.5 * math.log(2))


@pytest.mark.parametrize(
    ("counts", "rates"),
    [  # The Invisible Leash, Table 6
        ((25, 0, 3, 2), (0.893, 0.000, 0.000, -0.107)),
        ((20, 2, 4, 4), (0.833, 0.091, 0.164, -0.077)),
        ((75, 3, 26, 329), (0.743, 0.038, 0.073, -0.221)),
        ((2400, 36, 163, 805), (0.936, 0.0148, 0.0291, -0.049)),
        ((0, 0, 0, 5), (None, None, None, None)),
        ((0, 0, 2, 0), (0, None, None, -1)),
        ((0, 1, 1, 0), (0, 1, 0, 0)),
    ],
)
def test_support_dynamics(counts, rates):
    kinds = [(True, True), (False, True), (True, False), (False, False)]
    support = support_dynamics(kind for kind, count in zip(kinds, counts, strict=True) for _ in range(count))
    assert support == Support(*counts)
    assert (support.srr, support.ndr, support.sds, support.nscr) == pytest.approx(rates, abs=5e-4)


def test_rank_statistics_agree_with_scipy_under_ties():
    a, b = np.random.default_rng(0).integers(0, 5, (2, 60))
    right = b > 2
    wins = stats.mannwhitneyu(a[right], a[~right]).statistic
    assert roc_auc(a, right) == pytest.approx(wins / right.sum() / (~right).sum())
    assert spearman(a, b) == pytest.approx(stats.spearmanr(a, b).statistic)


def test_undefined_rank_statistics_are_none():
    assert roc_auc([0.1, 0.2], [True, True]) is None
    assert roc_auc([], []) is None
    assert spearman([1, 1], [1, 2]) is None


def false_gains(sizes, looks, aware=True):
    """The share of simulated runs that learn nothing and are ever called better. Copies are answered alike."""
    draw, clusters = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)

    def answers():
        return (draw.random(len(sizes)) < 0.5)[clusters].astype(float).tolist()

    def is_lucky(before):
        labels = clusters.tolist() if aware else ()
        levels = [confidence_at(look if aware else 1) for look in range(1, looks + 1)]
        return any(paired_difference(before, answers(), labels, level).low > 0 for level in levels)

    return sum(is_lucky(answers()) for _ in range(TRIALS)) / TRIALS


@pytest.mark.parametrize("looks", [1, 8])
@pytest.mark.parametrize(
    "sizes",
    [[1] * 100, [5] * 20, [10] * 8, [40, 20, *[1] * 40], [*range(1, 15)]],
    ids=["rows", "5", "10", "two", "mixed"],
)
def test_at_most_one_run_in_twenty_that_learns_nothing_is_called_better(sizes, looks):
    assert false_gains(sizes, looks) <= 0.05


@pytest.mark.parametrize(("sizes", "looks"), [([5] * 20, 1), ([1] * 100, 8)])
def test_counting_rows_or_looking_again_would_flatter(sizes, looks):
    assert false_gains(sizes, looks, aware=False) > 0.08
