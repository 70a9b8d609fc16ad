"""The command line of ibnem-qualify."""
import argparse
import json
import shlex
import sys
import time
from pathlib import Path
from typing import List

from .checklist import Checklist, show
from .cluster import Cluster, Refusal, read_hosts
from .judge import FAILED
from .report import VERDICTS, as_html, as_json


def parse_arguments(release: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="ibnem-qualify",
        description="Runs the first-run checklist on the nodes of a host file or of the present "
        "allocation, and writes a report. It changes nothing on the fabric.")
    nodes = parser.add_mutually_exclusive_group()
    nodes.add_argument("--hosts", "-f", type=Path, metavar="FILE", help="a host on each line")
    nodes.add_argument("--launcher", metavar="COMMAND",
                       help="starts one rank on each node (default: mpiexec -ppn 1)")
    parser.add_argument("--output", "-o", type=Path, metavar="DIR",
                        help="a new folder that all nodes share (default: ibnem-qualify-TIME)")
    parser.add_argument("--slow", type=float, default=0.5, metavar="SHARE",
                        help="fail a port with less of the usual bandwidth, or with 4/SHARE times "
                        "the usual latency (default: 0.5)")
    parser.add_argument("--patience", type=int, default=10, metavar="SECONDS",
                        help="until a partner counts as unreachable (default: 10)")
    parser.add_argument("--timeout", type=int, default=300, metavar="SECONDS",
                        help="for each step (default: 300)")
    parser.add_argument("--version", action="version", version="ibnem " + release)
    arguments = parser.parse_args()
    if not 0 <= arguments.slow <= 1:
        parser.error("--slow takes a share from 0 to 1")
    if not 1 <= arguments.patience < arguments.timeout <= 86400:
        parser.error("--patience must be at least 1, and below --timeout, which is at most 86400")
    return arguments


def mpi_tool(bindir: str, name: str) -> str:
    """MPICH may have a prefix of its own."""
    beside = Path(bindir, name)
    return str(beside) if beside.exists() else name


def launcher_of(arguments: argparse.Namespace, bindir: str, folder: Path) -> List[str]:
    if arguments.launcher is not None:
        try:
            return shlex.split(arguments.launcher)
        except ValueError as error:
            raise Refusal(f"cannot read --launcher: {error}. Quote it as for a shell.") from None
    launcher = [mpi_tool(bindir, "mpiexec"), "-ppn", "1"]
    if arguments.hosts is None:
        return launcher
    hosts = read_hosts(arguments.hosts)
    (folder / "hosts").write_text("\n".join(hosts) + "\n")
    return launcher + ["-f", str(folder / "hosts"), "-n", str(len(hosts))]


def qualify(arguments: argparse.Namespace, bindir: str, release: str, folder: Path) -> int:
    began = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    cluster = Cluster(launcher_of(arguments, bindir, folder), folder, arguments.timeout,
                      arguments.patience)
    cluster.build_probe(mpi_tool(bindir, "mpicc"))
    checklist = Checklist(cluster, arguments.slow)
    checklist.run(str(Path(bindir, "ibnem-info")))
    (folder / "report.json").write_text(json.dumps(as_json(checklist, release, began), indent=1))
    (folder / "report.html").write_text(as_html(checklist, release, began), encoding="utf-8")
    show(f"{VERDICTS[checklist.verdict()]} The report is {folder / 'report.html'}, and "
         "report.json beside it is for a bug report.\n")
    return 1 if checklist.verdict() == FAILED else 0


def main(bindir: str, release: str) -> int:
    arguments = parse_arguments(release)
    folder = (arguments.output or Path(time.strftime("ibnem-qualify-%Y%m%d-%H%M%S"))).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise Refusal(f"{folder} is not empty. Name a new folder with --output.")
        try:
            return qualify(arguments, bindir, release, folder)
        finally:
            for made in folder.iterdir():
                if made.name in ("probe", "hosts"):
                    made.unlink()
            if not any(folder.iterdir()):
                folder.rmdir()
    except Refusal as refusal:
        print(f"\nibnem-qualify: {refusal}", file=sys.stderr)
    except OSError as error:
        print(f"\nibnem-qualify: {error}. Name another folder with --output.", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    return 2
