"""The steps of the checklist, in order."""
import sys
import time
from typing import Callable, Dict, List, NamedTuple, Optional

from .cluster import Cluster, Json
from .judge import (FAILED, WARNING, Finding, Run, Speed, compare_nodes, judge_nodes, judge_speeds,
                    merged)
from .rails import Rail, find_partners, find_rails

MOST_HOSTS_NAMED = 8


class Step(NamedTuple):
    name: str
    result: str  # ok, warning, failed, or why it was skipped
    seconds: float
    findings: List[Finding]


def show(text: str) -> None:
    sys.stdout.write("".join(c if c.isprintable() or c == "\n" else "?" for c in text))
    sys.stdout.flush()


class Checklist:
    def __init__(self, cluster: Cluster, least_share: float) -> None:
        self.cluster = cluster
        self.least_share = least_share
        self.nodes: List[Json] = []
        self.hosts: List[str] = []
        self.rails: List[Rail] = []
        self.speeds: List[Speed] = []
        self.steps: List[Step] = []

    def verdict(self) -> str:
        results = {step.result for step in self.steps}
        return FAILED if FAILED in results else WARNING if WARNING in results else "ok"

    def where(self, finding: Finding) -> str:
        names = [self.hosts[rank] for rank in finding.ranks[:MOST_HOSTS_NAMED]]
        more = len(finding.ranks) - len(names)
        hosts = ", ".join(names) + (f" and {more} more" if more else "")
        return (hosts or "the cluster") + (f", port {finding.port}" if finding.port else "")

    def step(self, name: str, work: Callable[[], List[Finding]], skip: str = "") -> bool:
        """Returns whether it ran, and nothing failed."""
        show(f"{name + ' ':.<56} ")
        began = time.monotonic()
        findings = [] if skip else merged(work())
        verdicts = {finding.verdict for finding in findings}
        result = (f"skipped: {skip}" if skip else
                  FAILED if FAILED in verdicts else WARNING if verdicts else "ok")
        self.steps.append(Step(name, result, time.monotonic() - began, findings))
        show(result + "\n")
        for finding in findings:
            show(f"  {finding.verdict}: {self.where(finding)}: {finding.text}\n")
        return not skip and result != FAILED

    def run(self, info: str) -> None:
        self.step("Checking each node", lambda: self.survey(info))
        self.step("Comparing their ports", lambda: compare_nodes(self.nodes, self.rails))
        skip = "a node cannot run jobs" if any(node["errors"] for node in self.nodes) else ""
        for rail in self.rails:
            if len(rail.active()) > 1:
                self.step(f"Measuring {rail.name}", lambda: self.measure(rail), skip)
        self.step("Looking for a slow port", self.find_slow_ports, skip)
        if not self.step("Validating traffic", self.validate, skip):
            skip = skip or "plain traffic fails"
        self.step("Validating collectives",
                  lambda: self.probe(["collectives"], {}).findings(), skip)
        self.step("Validating traffic on datagrams",
                  lambda: self.force("datagrams_sent", RC_MAX=0), skip)
        self.step("Forcing reconnects",
                  lambda: self.force("reconnects", RECONNECT_TEST_INTERVAL=200), skip)
        has_second_path = all(node["path_migration"]["detail"] == "on" for node in self.nodes)
        self.step("Forcing path migrations",
                  lambda: self.force("path_migrations", APM_TEST_INTERVAL=200),
                  skip or ("" if has_second_path else "not every node has a second path"))

    def survey(self, info: str) -> List[Finding]:
        self.nodes = self.cluster.survey(info)
        names = [node["host"] for node in self.nodes]
        unique = len(set(names)) == len(names)
        self.hosts = names if unique else [f"{name}#{rank}" for rank, name in enumerate(names)]
        self.rails = find_rails(self.nodes)
        return judge_nodes(self.nodes)

    def probe(self, arguments: List[str], settings: Dict[str, int],
              rail: Optional[Rail] = None) -> Run:
        ranks = range(len(self.nodes))
        members = list(rail.active() if rail else ranks)
        ports = [rail.port_name(rank) if rail and rank in members else "-" for rank in ranks]
        partners = find_partners(members, len(ranks))
        return Run(self.cluster.probe(ports, partners, arguments, settings), self.hosts)

    def measure(self, rail: Rail) -> List[Finding]:
        run = self.probe(["measure"], {}, rail)
        best = {speed.rank: speed for speed in self.speeds if speed.rail == rail.name}
        for speed in run.speeds(rail):
            best[speed.rank] = speed.best_with(best.get(speed.rank, speed))
        self.speeds = [speed for speed in self.speeds if speed.rail != rail.name]
        self.speeds += best.values()
        if run.reaches_nobody():
            return [Finding(WARNING, list(rail.active()), rail.name, "it joins no two nodes, so "
                            "jobs pass it over. If it should, it is miswired.")]
        return run.findings(rail)

    def find_slow_ports(self) -> List[Finding]:
        """A port that looks slow gets a second chance, since something may have disturbed it."""
        findings = []
        known = {(one.port, one.text) for step in self.steps for one in step.findings}
        suspects = judge_speeds(self.speeds, self.least_share)
        for rail in self.rails:
            if any(rail.port_name(one.ranks[0]) == one.port for one in suspects):
                findings += [one for one in self.measure(rail) if (one.port, one.text) not in known]
        return findings + judge_speeds(self.speeds, self.least_share)

    def validate(self) -> List[Finding]:
        run = self.probe(["validate"], {})
        troubled = {*run.ranks_where("reconnects", True), *run.ranks_where("path_migrations", True)}
        return run.findings() + [
            Finding(WARNING, [rank], "", "a connection failed with no cause of ours, and was "
                    "repaired. The log in the JSON names the link.") for rank in troubled]

    def force(self, counter: str, **settings: int) -> List[Finding]:
        run = self.probe(["validate", counter], settings)
        return run.findings() or [
            Finding(FAILED, [rank], "", f"its counter {counter} stayed at 0, so that is not shown "
                    "to work.") for rank in run.ranks_where(counter, False)]
