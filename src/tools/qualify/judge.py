"""Turns what the nodes have said into findings. It does no I/O."""
import json
from statistics import median
from typing import Callable, Dict, List, NamedTuple, Optional, Sequence, Set, Tuple

from .cluster import Json, Outcome
from .rails import Rail, usual

FAILED, WARNING = "failed", "warning"
LATENCY_SPREAD = 4  # a healthy port may be more switches away than most
PAIR_TROUBLES = {"unreachable": "cannot reach", "lost": "lost its connection to",
                 "corrupt": "saw data change on its way to or from"}


class Finding(NamedTuple):
    verdict: str
    ranks: List[int]  # empty for the cluster as a whole
    port: str  # empty for none
    text: str


class Speed(NamedTuple):
    """A port's best with any partner, since a slow partner says nothing of it."""
    rank: int
    rail: str
    port: str
    kind: Tuple[str, int]  # its link layer and rate, with which it has its fellows in common
    microseconds: float
    megabytes: Dict[int, float]  # a second, by the size of message

    def bandwidth(self) -> float:
        return self.megabytes[max(self.megabytes)]

    def best_with(self, other: "Speed") -> "Speed":
        return max(self, other, key=Speed.bandwidth)._replace(
            microseconds=min(self.microseconds, other.microseconds))


def merged(findings: List[Finding]) -> List[Finding]:
    """One finding for all the nodes of which the same is said."""
    ranks: Dict[Tuple[str, str, str], List[int]] = {}
    for finding in findings:
        ranks.setdefault((finding.verdict, finding.port, finding.text), []).extend(finding.ranks)
    return [Finding(verdict, sorted(set(all_ranks)), port, text)
            for (verdict, port, text), all_ranks in ranks.items()]


def judge_nodes(nodes: List[Json]) -> List[Finding]:
    findings = []
    for rank, node in enumerate(nodes):
        # Only the other nodes tell whether a port that is down should be up.
        down = {port["port"] for port in node["chosen"] if not port["active"]}
        for said in node["check"]:
            port = said["subject"][5:] if said["subject"].startswith("port ") else ""
            if said["verdict"] == FAILED or (said["verdict"] == WARNING and port not in down):
                findings.append(Finding(said["verdict"], [rank], port,
                                        said["text"] if port else
                                        f"{said['subject']}: {said['text']}"))
    return findings


def compare_rail(rail: Rail) -> List[Finding]:
    active = rail.active()
    if not active:
        return []
    if 2 * len(active) < len(rail.ports):
        return [Finding(WARNING, list(active), rail.name, "it is up here, and not on most nodes.")]
    findings = [Finding(FAILED, [rank], rail.port_name(rank),
                        f"it is up on other nodes, but here {port['reason']}. Check its cable."
                        if port else "other nodes use it, but here it is absent or unusable. "
                        "Qualify each kind of node by itself, or run ibnem-info here.")
                for rank, port in enumerate(rail.ports) if rank not in active]
    for member, name, unit, verdict, remedy in (
            ("link_layer", "link layer", "", FAILED, "Check the adapter's configuration."),
            ("gigabits", "rate", " Gb/s", FAILED, "Reseat or replace its cable."),
            ("pkey", "partition key", "", WARNING, "Check the subnet manager's partitions."),
            ("mtu", "MTU", " B", WARNING, "A connection takes the smaller of the two.")):
        common = usual([port[member] for port in active.values()])
        findings += [Finding(verdict, [rank], port["port"],
                             f"its {name} is {port[member]}{unit}, where {common}{unit} is usual. "
                             + remedy)
                     for rank, port in active.items()
                     if (port[member] < common if unit else port[member] != common)]
    return findings


def compare_nodes(nodes: List[Json], rails: List[Rail]) -> List[Finding]:
    release = usual([node["release"] for node in nodes])
    return [Finding(FAILED, [rank], "", f"it has ibnem {node['release']}, where {release} is "
                    "usual. Install one release everywhere.")
            for rank, node in enumerate(nodes) if node["release"] != release
            ] + [finding for rail in rails for finding in compare_rail(rail)]


class Run:
    """What one launch of the probe has printed."""

    def __init__(self, outcome: Outcome, hosts: Sequence[str]) -> None:
        self.outcome = outcome
        self.hosts = hosts
        lines = []
        for line in outcome.output.splitlines():
            try:
                lines.append(json.loads(line[line.index('{"rank": '):]))
            except ValueError:
                continue  # a launcher's or a shell's own
        self.pairs: List[Json] = [line for line in lines if "partner" in line]
        self.ends: Dict[int, Json] = {line["rank"]: line for line in lines if "counters" in line}

    def ranks_where(self, counter: str, moved: bool) -> List[int]:
        return [rank for rank, end in sorted(self.ends.items())
                if (end["counters"][counter] > 0) == moved]

    def reaches_nobody(self) -> bool:
        return bool(self.pairs) and all(pair["outcome"] == "unreachable" for pair in self.pairs)

    def findings(self, rail: Optional[Rail] = None) -> List[Finding]:
        def port(rank: int) -> str:
            return rail.port_name(rank) if rail else ""

        reached: Set[int] = {pair["rank"] for pair in self.pairs
                             if pair["outcome"] != "unreachable"}
        cut_off = {pair["rank"] for pair in self.pairs} - reached
        findings = [Finding(FAILED, [rank], port(rank), "it reaches none of its partners. Check "
                            "its switch port, subnet, VLAN and partition: it may be miswired.")
                    for rank in sorted(cut_off)]
        findings += [Finding(FAILED, [pair["rank"]], port(pair["rank"]),
                             f"it {PAIR_TROUBLES[pair['outcome']]} {self.hosts[pair['partner']]}.")
                     for pair in self.pairs if pair["outcome"] != "ok"
                     and cut_off.isdisjoint((pair["rank"], pair["partner"]))]
        findings += [Finding(FAILED, [rank], "", f"a collective's data was {end['outcome']}.")
                     for rank, end in self.ends.items() if end["outcome"] != "ok"]
        if self.outcome.status != 0 or len(self.ends) < len(self.hosts):
            findings.append(Finding(FAILED, [], "", "the job " + self.outcome.complaint()))
        elif not findings and not self.ranks_where("packets_sent", True):
            findings.append(Finding(FAILED, [], "", "ibnem carried none of the traffic. Check "
                                    "that mpicc is ibnem's, and unset MPIR_CVAR_NEMESIS_NETMOD."))
        return findings

    def speeds(self, rail: Rail) -> List[Speed]:
        measured: Dict[int, List[Json]] = {}
        for pair in self.pairs:
            if pair["outcome"] == "ok":
                measured.setdefault(pair["rank"], []).append(pair)
        active = rail.active()
        return [Speed(rank, rail.name, active[rank]["port"],
                      (active[rank]["link_layer"], active[rank]["gigabits"]),
                      min(pair["microseconds"] for pair in pairs),
                      {int(size): max(pair["megabytes"][size] for pair in pairs)
                       for size in pairs[0]["megabytes"]})
                for rank, pairs in sorted(measured.items())]


def medians_by_kind(speeds: List[Speed],
                    figure: Callable[[Speed], float]) -> Dict[Tuple[str, int], float]:
    return {kind: median(figure(speed) for speed in speeds if speed.kind == kind)
            for kind in {speed.kind for speed in speeds}}


def judge_speeds(speeds: List[Speed], least_share: float) -> List[Finding]:
    norms = medians_by_kind(speeds, Speed.bandwidth)
    latencies = medians_by_kind(speeds, lambda speed: speed.microseconds)
    findings = []
    for speed in speeds:
        if speed.bandwidth() < least_share * norms[speed.kind]:
            figures = f"{speed.bandwidth():,.0f} MB/s, where {norms[speed.kind]:,.0f}"
        elif least_share * speed.microseconds > LATENCY_SPREAD * latencies[speed.kind]:
            figures = f"a latency of {speed.microseconds:.1f} us, where {latencies[speed.kind]:.1f}"
        else:
            continue
        findings.append(Finding(FAILED, [speed.rank], speed.port, f"it is slow: {figures} is "
                                "usual. Check its cable, its PCIe link and what else runs on the "
                                "node."))
    return findings
