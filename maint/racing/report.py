"""usage: report.py FOLDER

Turns the samples.txt and setup.txt of a race into race.md, race.json and race.svg, and prints the
first. Exits 1 if a target is missed.
"""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from statistics import median

from estimates import estimate
from measures import LIMIT, MEASURES, OURS, Point, read_points
from tables import markdown
from targets import TARGETS, judge


def read_setup(path: Path) -> tuple[dict[str, str], dict[str, str]]:
    """The KEY=VALUE lines that describe the race, and those that describe its stacks."""
    setup, stacks = {}, {}
    for line in path.read_text(encoding="utf-8").splitlines():
        key, _, value = line.partition("=")
        if key.startswith("stack:"):
            stacks[key.partition(":")[2]] = value
        else:
            setup[key] = value
    return setup, stacks


def point_json(point: Point) -> dict[str, object]:
    ratios = {stack: point.against(stack) for stack in point.samples if stack != OURS}
    return {
        "measure": point.measure,
        "size": point.size,
        "unit": MEASURES[point.measure].unit,
        "stacks": {
            stack: {**asdict(estimate(samples)), "samples": samples}
            for stack, samples in point.samples.items()
        },
        "best_rival": point.best_rival(),
        "ibnem_over": {stack: asdict(ratio) for stack, ratio in ratios.items() if ratio},
    }


def plot_data(name: str, points: list[Point], stacks: list[str]) -> str:
    """A gnuplot data block: sizes, and a column of medians for each stack."""
    rows = [["size", *stacks]]
    for point in points:
        if point.measure == name:
            medians = [median(point.samples.get(stack, [float("nan")])) for stack in stacks]
            rows.append([str(point.size), *map(str, medians)])
    return "\n".join([f"${name} << END", *map(" ".join, rows), "END", ""])


def draw(path: Path, adapter: str, points: list[Point], stacks: list[str]) -> None:
    panels = ("latency", "bw")
    plotted = [point for point in points if point.measure in panels]
    if {point.measure for point in plotted} != set(panels):
        return
    if not shutil.which("gnuplot"):
        print("race: there is no plot, because gnuplot is not on PATH.", file=sys.stderr)
        return
    stacks = [stack for stack in stacks if any(stack in point.samples for point in plotted)]
    script = f"adapter = {json.dumps(adapter)}\nstacks = {json.dumps(' '.join(stacks))}\n"
    script += "".join(plot_data(name, plotted, stacks) for name in panels)
    script += Path(__file__).with_name("plot.gnuplot").read_text(encoding="utf-8")
    environment = {**os.environ, "LC_ALL": "C.UTF-8"}
    path.write_bytes(subprocess.check_output(["gnuplot"], input=script.encode(), env=environment))


def main(folder: Path) -> int:
    setup, stacks = read_setup(folder / "setup.txt")
    points = read_points((folder / "samples.txt").read_text(encoding="utf-8").splitlines())
    judged = [(target, judge(target, points)) for target in TARGETS]
    results = {
        "setup": setup,
        "stacks": stacks,
        "targets": [
            {
                **asdict(target),
                "verdict": findings[0].verdict if findings else "not measured",
                "findings": [asdict(finding) for finding in findings],
            }
            for target, findings in judged
        ],
        "points": [point_json(point) for point in points],
    }
    (folder / "race.json").write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
    text = markdown(setup, stacks, points).encode()
    (folder / "race.md").write_bytes(text)
    sys.stdout.buffer.write(text)
    draw(folder / "race.svg", setup["adapter"], points, [*stacks, LIMIT])
    return int(any(findings and findings[0].verdict == "MISSED" for _, findings in judged))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
