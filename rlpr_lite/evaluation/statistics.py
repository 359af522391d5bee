"""What grades support: intervals, pass@k, support dynamics and rank statistics.

The unit of evidence is the problem: samples of one problem are not independent.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit


class Estimate(NamedTuple):
    """A mean with its 95% interval."""

    value: float
    low: float
    high: float


def average_accuracy(shares: Sequence[float]) -> Estimate:
    """Avg@k, from each problem's share of right samples. Padded as in Agresti and Coull's interval."""
    return _padded_mean(shares, padding=(0, 0, 1, 1))


def paired_difference(base: Sequence[float], trained: Sequence[float]) -> Estimate:
    """The mean gain over the same problems. Padded as in Bonett and Price's interval."""
    return _padded_mean([after - before for before, after in zip(base, trained, strict=True)], (-1, 1))


def _padded_mean(values: Sequence[float], padding: Sequence[float]) -> Estimate:
    # Imaginary problems at both extremes keep a few rows that happen to agree from looking certain.
    padded = np.array([*values, *padding], dtype=float)
    margin = stdtrit(max(len(values) - 1, 1), 0.975) * padded.std(ddof=1) / math.sqrt(len(padded))
    low, high = np.clip([padded.mean() - margin, padded.mean() + margin], min(padding), max(padding))
    return Estimate(math.fsum(values) / len(values), float(low), float(high))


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
