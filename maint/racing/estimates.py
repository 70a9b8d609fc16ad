"""Medians and their intervals, with no assumption about how the samples are distributed."""

import math
import statistics
from dataclasses import dataclass
from typing import Optional, Sequence

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    """A median. Its interval is None if there were too few samples for one."""

    median: float
    interval: Optional[tuple[float, float]]


def samples_to_trim(count: int) -> Optional[int]:
    """How many samples at each end lie outside the median's interval.

    Each sample falls below the true median as a coin falls, so with k trimmed, the interval misses
    it on one side if at most k of the coins fall that way.
    """
    trim = None
    outcomes = 0
    for k in range(count // 2):
        outcomes += math.comb(count, k)
        if 2 * outcomes / 2**count > 1 - CONFIDENCE:
            break
        trim = k
    return trim


def estimate(samples: Sequence[float]) -> Estimate:
    ordered = sorted(samples)
    trim = samples_to_trim(len(ordered))
    interval = None if trim is None else (ordered[trim], ordered[-1 - trim])
    return Estimate(statistics.median(ordered), interval)


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> Estimate:
    """Round by round, so that what slows both runs of a round cancels."""
    return estimate([a / b for a, b in zip(ours, theirs)])


def verdict(value: Estimate, limit: float, at_least: bool) -> str:
    """A target is met, or missed, only if the whole interval is on that side of it."""
    if value.interval is None:
        return "undecided"
    ends_meet = [end >= limit if at_least else end <= limit for end in value.interval]
    return "met" if all(ends_meet) else "undecided" if any(ends_meet) else "MISSED"
