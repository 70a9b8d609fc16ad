"""What the measures of maint/race mean, and the samples of one race."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import median
from typing import Iterable, Optional

from estimates import Estimate, ratio

OURS = "ibnem"
LIMIT = "verbs"
NOT_RIVALS = (OURS, "tcp", LIMIT)
KIB = 1 << 10
MIB = 1 << 20


@dataclass(frozen=True)
class Measure:
    title: str
    unit: str
    more_is_better: bool = False


def pattern(title: str) -> Measure:
    return Measure(title, "instructions")


# What maint/racing/exchange.c does, for a send and a receive together.
PATTERNS = {
    "pattern_plain": pattern("an exchange"),
    "pattern_threads": pattern("an exchange under `MPI_THREAD_MULTIPLE`"),
    "pattern_any_source": pattern("an exchange with `MPI_ANY_SOURCE`"),
    "pattern_persistent": pattern("an exchange by persistent requests"),
    "pattern_contiguous": pattern("an exchange of a contiguous derived type"),
    "pattern_vector": pattern("an exchange of a vector of doubles"),
    "pattern_probe": pattern("an exchange by probe, then receive"),
    "pattern_halo": pattern("a halo among four ranks"),
    "pattern_posted_300": pattern("an exchange behind 300 posted receives"),
    "pattern_posted_30000": pattern("an exchange behind 30,000 posted receives"),
    "pattern_unexpected_300": pattern("an exchange behind 300 unexpected messages"),
    "pattern_unexpected_30000": pattern("an exchange behind 30,000 unexpected messages"),
    "growth_posted": Measure("30,000 posted receives over 300", "ratio"),
    "growth_unexpected": Measure("30,000 unexpected messages over 300", "ratio"),
}

MEASURES = {
    **PATTERNS,
    "latency": Measure("`osu_latency`", "µs"),
    "latency_open": Measure("`osu_latency` with another request open", "µs"),
    "bw": Measure("`osu_bw`", "MB/s", True),
    "bibw": Measure("`osu_bibw`", "MB/s", True),
    "mbw_mr": Measure("`osu_mbw_mr`", "million/s", True),
    "allreduce": Measure("`osu_allreduce`", "µs"),
    "alltoall": Measure("`osu_alltoall`", "µs"),
    "put": Measure("`osu_put_latency`", "µs"),
    "get": Measure("`osu_get_latency`", "µs"),
    "put_bw": Measure("`osu_put_bw`", "MB/s", True),
    "get_bw": Measure("`osu_get_bw`", "MB/s", True),
    "fop": Measure("`osu_fop_latency`", "µs"),
    "epoch_asleep": Measure("an epoch at a sleeping target, slowest kind", "µs"),
    "epoch_computing": Measure("an epoch at a computing target, slowest kind", "µs"),
    "overlap": Measure("wait left after computing, over a plain receive", "ratio"),
    "iallreduce": Measure("`osu_iallreduce`, time not hidden", "ratio"),
    "ialltoall": Measure("`osu_ialltoall`, time not hidden", "ratio"),
    "idle_outside": Measure("idle with a window, outside MPI", "% of a core"),
    "idle_inside": Measure("idle with a window, in a receive", "% of a core"),
    "startup": Measure("a job of one barrier", "ms"),
    "burst": Measure("last of a burst, median", "µs"),
    "burst_p99": Measure("last of a burst, 99th percentile", "µs"),
    "burst_max": Measure("last of a burst, longest", "µs"),
    "instructions_window": Measure("instructions in windows, send + receive", "per message"),
    "instructions_send": Measure("instructions in windows, send", "per message"),
    "instructions_receive": Measure("instructions in windows, receive", "per message"),
    "instructions_single": Measure("instructions singly, send + receive", "per message"),
    "operations_latency": Measure("verbs operations in `osu_latency`", "per message"),
    "operations_bw": Measure("verbs operations in `osu_bw`", "per message"),
}


def size_name(size: int) -> str:
    if size >= MIB:
        return f"{size // MIB} MiB"
    return f"{size // KIB} KiB" if size >= KIB else f"{size} B"


@dataclass(frozen=True)
class Point:
    """One measure at one size: each stack's samples, in the order of the rounds."""

    measure: str
    size: int
    samples: dict[str, list[float]]

    def best_rival(self) -> Optional[str]:
        rivals = [stack for stack in self.samples if stack not in NOT_RIVALS]
        best = max if MEASURES[self.measure].more_is_better else min
        return best(rivals, key=lambda stack: median(self.samples[stack])) if rivals else None

    def against(self, stack: Optional[str]) -> Optional[Estimate]:
        """ibnem's figure over that stack's, if both took part."""
        if OURS not in self.samples or stack not in self.samples:
            return None
        return ratio(self.samples[OURS], self.samples[stack])


def read_points(lines: Iterable[str]) -> list[Point]:
    """From "STACK MEASURE SIZE FIGURE" lines, in the order of MEASURES and then by size."""
    samples: dict[tuple[str, int], dict[str, list[float]]] = defaultdict(dict)
    for line in lines:
        stack, measure, size, figure = line.split()
        samples[measure, int(size)].setdefault(stack, []).append(float(figure))
    order = list(MEASURES)
    keys = sorted(samples, key=lambda key: (order.index(key[0]), key[1]))
    return [Point(*key, samples[key]) for key in keys]
