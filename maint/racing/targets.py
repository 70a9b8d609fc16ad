"""ibnem's targets, and how a race measures up to them."""

from dataclasses import dataclass
from typing import Optional

from estimates import Estimate, estimate, verdict
from measures import KIB, LIMIT, MEASURES, MIB, OURS, Point

BEST_RIVAL = "the best rival"
WORST_FIRST = ("MISSED", "undecided", "met")


@dataclass(frozen=True)
class Target:
    """A limit for every size in a range: on a ratio, or with no reference, on the figure itself."""

    measure: str
    smallest: int
    largest: int
    limit: float
    reference: Optional[str] = BEST_RIVAL

    @property
    def at_least(self) -> bool:
        return MEASURES[self.measure].more_is_better


TARGETS = (
    Target("pattern_plain", 128, 128, 0.75),
    Target("pattern_threads", 128, 128, 0.75),
    Target("pattern_any_source", 128, 128, 0.75),
    Target("pattern_persistent", 128, 128, 0.75),
    Target("pattern_contiguous", 128, 128, 0.75),
    Target("pattern_vector", 128, 128, 0.75),
    Target("pattern_probe", 128, 128, 0.75),
    Target("growth_posted", 128, 128, 3, None),
    Target("growth_unexpected", 128, 128, 3, None),
    Target("instructions_window", 8, 8, 0.7),
    Target("latency", 8, 8, 0.8),
    Target("latency_open", 8, 8, 0.8),
    Target("mbw_mr", 8, 8, 2),
    Target("latency", 1, 4 * MIB, 1.05),
    Target("bw", 1, 4 * MIB, 0.95),
    Target("bibw", 1, 4 * MIB, 0.95),
    Target("bw", MIB, 4 * MIB, 0.95, LIMIT),
    Target("allreduce", 8, 8, 1),
    Target("allreduce", 64 * KIB, 64 * KIB, 1),
    Target("alltoall", 8, 8, 1),
    Target("alltoall", 64 * KIB, 64 * KIB, 1),
    Target("put", 8, 4 * MIB, 1.05),
    Target("get", 8, 4 * MIB, 1.05),
    Target("put_bw", 64 * KIB, 4 * MIB, 0.95),
    Target("get_bw", 64 * KIB, 4 * MIB, 0.95),
    Target("epoch_asleep", 8, 8, 2000, None),
    Target("epoch_computing", 8, 8, 10000, None),
    Target("overlap", 32 * MIB, 32 * MIB, 0.1, None),
    Target("idle_outside", 0, 0, 2, None),
    Target("idle_inside", 0, 0, 2, None),
    Target("startup", 0, 0, 1.05),
    Target("burst_p99", 8, 8, 1000, None),
)


@dataclass(frozen=True)
class Finding:
    size: int
    against: Optional[str]
    value: Estimate
    verdict: str


def find(target: Target, point: Point) -> Optional[Finding]:
    against = point.best_rival() if target.reference == BEST_RIVAL else target.reference
    if target.reference is None and OURS in point.samples:
        value: Optional[Estimate] = estimate(point.samples[OURS])
    else:
        value = point.against(against)
    if value is None:
        return None
    return Finding(point.size, against, value, verdict(value, target.limit, target.at_least))


def judge(target: Target, points: list[Point]) -> list[Finding]:
    """A finding for each size that was measured. The worst is first, and stands for the target."""
    findings = [
        finding
        for point in points
        if point.measure == target.measure and target.smallest <= point.size <= target.largest
        if (finding := find(target, point))
    ]
    sign = 1 if target.at_least else -1
    return sorted(findings, key=lambda f: (WORST_FIRST.index(f.verdict), sign * f.value.median))
