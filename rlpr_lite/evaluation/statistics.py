"""What grades support: intervals, pass@k, support dynamics and rank statistics.

The unit of evidence is the cluster: samples of one problem are not independent, nor are its copies.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95
Clusters = Sequence[Hashable | None]  # for each problem; None is a cluster of its own


class Estimate(NamedTuple):
    """A mean with its interval."""

    value: float
    low: float
    high: float


def confidence_at(look: int) -> float:
    """For the `look`th test on the same rows. The chances of a false gain add up to under 4.2%, however many."""
    return 1 - (1 - CONFIDENCE) / look**2


def count_clusters(clusters: Clusters) -> int:
    return len(set(clusters) - {None}) + clusters.count(None)


def average_accuracy(shares: Sequence[float], clusters: Clusters = ()) -> Estimate:
    """Avg@k, from each problem's share of right samples. Padded as in Agresti and Coull's interval."""
    return _padded_mean(shares, clusters, (0, 0, 1, 1), CONFIDENCE)


def paired_difference(
    base: Sequence[float], trained: Sequence[float], clusters: Clusters = (), confidence: float = CONFIDENCE
) -> Estimate:
    """The mean gain over the same problems. Padded as in Bonett and Price's interval."""
    gains = [after - before for before, after in zip(base, trained, strict=True)]
    return _padded_mean(gains, clusters, (-1, 1), confidence)


def _padded_mean(values: Sequence[float], clusters: Clusters, padding: Sequence[float], confidence: float) -> Estimate:
    numbers: dict[Hashable, int] = {}
    labels = [(None, row) if label is None else label for row, label in enumerate(clusters or [None] * len(values))]
    places = [numbers.setdefault(label, len(numbers)) for label in labels]
    totals, sizes = np.bincount(places, np.asarray(values, float)), np.bincount(places)
    mean, effective = math.fsum(values) / len(values), len(values) ** 2 / float(np.square(sizes).sum())
    # A cluster is one observation, which weighs as its rows do.
    # A large one has pulled the mean its own way, which hides part of its deviation: the jackknife gives that back.
    pulled = (1 - 1 / len(sizes)) / (1 - sizes / len(values)) if len(sizes) > 1 else 1
    observed = mean + pulled * (totals - mean * sizes) / sizes.mean()
    # Imaginary clusters at both extremes keep a few that happen to agree from looking certain.
    padded = np.array([*observed, *padding], dtype=float)
    # Where a few clusters hold most rows, there are fewer degrees of freedom than clusters.
    margin = stdtrit(max(effective - 1, 1), (1 + confidence) / 2) * padded.std(ddof=1) / math.sqrt(len(padded))
    low, high = np.clip([padded.mean() - margin, padded.mean() + margin], min(padding), max(padding))
    return Estimate(mean, float(low), float(high))


def pass_at_k(counts: Iterable[tuple[int, int]]) -> dict[int, float]:
    """Unbiased pass@k for k = 1, 2, 4, …, n, from each problem's (right, graded) sample counts.

    A problem with fewer than k graded samples is left out at that k.
    """
    problems = Counter(counts)
    most = max((graded for _, graded in problems), default=0)
    curve = {}
    for k in sorted({2**power for power in range(most.bit_length())} | {most} - {0}):
        usable = [(right, graded, weight) for (right, graded), weight in problems.items() if graded >= k]
        chances = [1 - math.comb(graded - right, k) / math.comb(graded, k) for right, graded, _ in usable]
        curve[k] = float(np.average(chances, weights=[weight for *_, weight in usable]))
    return curve


def answer_entropy(answers: Sequence[Hashable]) -> float:
    """Entropy in nats of one problem's answers, given as equivalence keys."""
    return sum(count / len(answers) * math.log(len(answers) / count) for count in Counter(answers).values())


@dataclass(frozen=True)
class Support:
    """Problems solved at least once, by who solved them. A rate with nothing to count is None."""

    preserved: int  # P: both models
    expanded: int  # E: the trained one only
    shrunk: int  # S: the base only
    out_of_reach: int  # O: neither

    @property
    def srr(self) -> float | None:
        return _ratio(self.preserved, self.preserved + self.shrunk)

    @property
    def ndr(self) -> float | None:
        return _ratio(self.expanded, self.preserved + self.expanded)

    @property
    def sds(self) -> float | None:
        if self.srr is None or self.ndr is None:
            return None
        return 2 * self.srr * self.ndr / (self.srr + self.ndr)  # never both 0: where P is 0, NDR is 1

    @property
    def nscr(self) -> float | None:
        return _ratio(self.expanded - self.shrunk, self.preserved + self.expanded + self.shrunk)


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def support_dynamics(solved: Iterable[tuple[bool, bool]]) -> Support:
    """From each problem's (solved by the base, solved by the trained model)."""
    count = Counter(solved)
    return Support(count[True, True], count[False, True], count[True, False], count[False, False])


def roc_auc(scores: Sequence[float], labels: Sequence[bool]) -> float | None:
    """The chance that a right response outscores a wrong one, ties counting half. None without both kinds."""
    from scipy.stats import mannwhitneyu  # slow to import, and `compare` does not need it

    right, wrong = ([s for s, label in zip(scores, labels, strict=True) if label == kind] for kind in (True, False))
    if not (right and wrong):
        return None
    return float(mannwhitneyu(right, wrong, method="asymptotic").statistic) / (len(right) * len(wrong))


def spearman(a: Sequence[float], b: Sequence[float]) -> float | None:
    """Rank correlation. None where either side is constant."""
    from scipy.stats import spearmanr

    return float(spearmanr(a, b).statistic) if len(set(a)) > 1 and len(set(b)) > 1 else None
