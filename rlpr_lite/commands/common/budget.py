"""The response budget, from the lengths of a model's own responses."""

import math
import re
import zlib
from collections.abc import Iterable

from rlpr_lite.records import Rollout

LEAST, HEADROOM, COVERED = 64, 1.5, 0.9
REPETITIVE = 0.15  # compressed bytes a byte; fresh prose takes about 0.4


def most_tried(thinks: bool) -> int:
    return 4096 if thinks else 1024


def needs_room(rollout: Rollout) -> bool:
    return rollout.cut_off and not rollout.unaided and not _goes_in_circles(rollout)


def budget_for(rollouts: Iterable[Rollout], reference_tokens: int) -> int:
    lengths = sorted(len(each.completion.tokens) for each in rollouts if not _goes_in_circles(each)) or [0]
    usual = max(lengths[math.ceil(COVERED * len(lengths)) - 1], reference_tokens)
    return max(32 * math.ceil(HEADROOM * usual / 32), LEAST)


def _goes_in_circles(rollout: Rollout) -> bool:
    """It would fill any budget: its end says little that it has not said before, if need be with other numbers."""
    text = re.sub(r"\d+", "0", rollout.text).encode(errors="replace")
    earlier = text[: 2 * len(text) // 3]
    new = len(zlib.compress(text)) - len(zlib.compress(earlier))
    return rollout.cut_off and new < REPETITIVE * (len(text) - len(earlier))
