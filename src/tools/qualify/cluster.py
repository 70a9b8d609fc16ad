"""Runs commands and the probe on every node."""
import json
import re
import subprocess
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional, Sequence

Json = Dict[str, Any]

# Short lines, each with its rank, since a launcher mingles the nodes' output.
SURVEY = """
rank=${PMI_RANK:-${PMIX_RANK:-$SLURM_PROCID}}
mark() { while IFS= read -r line; do printf '%s %s %s\\n' "$rank" "$1" "$line"; done; }
"$0" --json | mark node
"$0" --json --check | mark check
"""


class Refusal(Exception):
    """Why the checklist cannot run, and the remedy."""


class Outcome(NamedTuple):
    status: Optional[int]  # None if the time ran out
    output: str
    errors: str

    def complaint(self) -> str:
        how = "ran out of time" if self.status is None else f"ended with status {self.status}"
        return " ".join([how + "."] + self.errors.strip().splitlines()[:3])


def read_hosts(path: Path) -> List[str]:
    """Each host once, from a file as Hydra, Open MPI or a scheduler writes it."""
    try:
        data = path.read_bytes()
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise Refusal(f"cannot read the host file: {error}. Name a text file.") from None
    hosts: Dict[str, None] = {}
    for number, line in enumerate(text.splitlines(), 1):
        words = line.partition("#")[0].split()
        if not words:
            continue
        name = re.fullmatch(r"(\w[\w.-]*)(:\d+)?", words[0], re.ASCII)
        if name is None:
            raise Refusal(f"{path}:{number}: {words[0]!r} is no host name. Put one on each line.")
        hosts[name.group(1)] = None
    if len(hosts) < 2:
        raise Refusal(f"{path} names fewer than two hosts. Put one on each line.")
    return list(hosts)


def run(command: Sequence[str], seconds: float) -> Outcome:
    try:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                                   stderr=subprocess.PIPE, encoding="utf-8", errors="replace")
    except OSError as error:
        raise Refusal(f"cannot run {command[0]}: {error.strerror}. Put it on PATH.") from None
    try:
        output, errors = process.communicate(timeout=seconds)
        return Outcome(process.returncode, output, errors)
    except subprocess.TimeoutExpired:
        process.terminate()  # which a launcher passes on to its ranks
        try:
            return Outcome(None, *process.communicate(timeout=10))
        except subprocess.TimeoutExpired:
            return Outcome(None, "", "")
    finally:
        process.kill()


class Cluster:
    def __init__(self, launcher: List[str], folder: Path, seconds: float, patience: int) -> None:
        self.launcher = launcher
        self.folder = folder
        self.seconds = seconds
        self.patience = patience
        self.launches: List[Json] = []

    def launch(self, command: List[str]) -> Outcome:
        outcome = run(self.launcher + command, self.seconds)
        self.launches.append({"command": self.launcher + command, "status": outcome.status,
                              "errors": outcome.errors.splitlines()[:200]})
        return outcome

    def survey(self, info: str) -> List[Json]:
        """By rank, what ibnem-info says of each node, with its findings under "check"."""
        outcome = self.launch(["sh", "-c", SURVEY, info])
        texts: Dict[int, Dict[str, List[str]]] = {}
        for rank, part, line in re.findall(r"^(\d+) (node|check) (.*)$", outcome.output, re.M):
            texts.setdefault(int(rank), {}).setdefault(part, []).append(line)
        try:
            nodes = [dict(json.loads("".join(texts[rank]["node"])),
                          check=json.loads("".join(texts[rank]["check"]))["findings"])
                     for rank in range(len(texts))]
        except (KeyError, ValueError):
            nodes = []
        if outcome.status != 0 or not nodes:
            raise Refusal(f"not every node ran {info}: the launcher {outcome.complaint()} "
                          "Check that it starts programs on all hosts, and that each has ibnem.")
        if len(nodes) < 2:
            raise Refusal("the launcher started one process, and it takes two nodes. "
                          "Name a host file, or run this inside an allocation.")
        return nodes

    def build_probe(self, mpicc: str) -> None:
        source = Path(__file__).with_name("probe.c")
        outcome = run([mpicc, "-O2", "-o", str(self.folder / "probe"), str(source)], self.seconds)
        if outcome.status != 0:
            raise Refusal(f"{mpicc} {outcome.complaint()} Run this where MPI programs compile.")

    def probe(self, ports: Sequence[str], partners: Sequence[Sequence[int]], arguments: List[str],
              settings: Dict[str, int]) -> Outcome:
        # A name of its own, or a network file system might serve the last plan.
        plan = self.folder / f"plan-{len(self.launches)}"
        plan.write_text("".join(" ".join([port, *map(str, own)]) + "\n"
                                for port, own in zip(ports, partners)))
        settings = dict(settings, RECOVERY_TIMEOUT=self.patience)
        try:
            return self.launch(["env", "MPIR_CVAR_NOLOCAL=1",
                                *(f"MPIR_CVAR_NEMESIS_IB_{name}={value}"
                                  for name, value in settings.items()),
                                str(self.folder / "probe"), str(plan), *arguments])
        finally:
            plan.unlink()
