"""The results of a race as Markdown."""

from collections import Counter
from statistics import median
from typing import Optional

from estimates import Estimate
from measures import KIB, LIMIT, MEASURES, MIB, OURS, PATTERNS, Point, size_name
from targets import BEST_RIVAL, TARGETS, Finding, Target, judge

SUMMARY_SIZES = (0, 8, 64 * KIB, MIB)


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in [header, *rows]]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def with_interval(value: Estimate) -> str:
    if value.interval is None:
        return number(value.median)
    return "{} ({} to {})".format(*map(number, (value.median, *value.interval)))


def verdict_text(findings: list[Finding]) -> str:
    worst = findings[0].verdict
    count = Counter(finding.verdict for finding in findings)[worst]
    return worst if count == len(findings) else f"{worst} at {count} of {len(findings)} sizes"


def target_row(target: Target, findings: list[Finding]) -> list[str]:
    measure = MEASURES[target.measure]
    is_range = target.largest != target.smallest
    sizes = size_name(target.smallest) + (f" to {size_name(target.largest)}" if is_range else "")
    scale = {None: f" {measure.unit}", BEST_RIVAL: "×", LIMIT: "× `ib_read_bw`"}[target.reference]
    goal = f"at {'least' if target.at_least else 'most'} {target.limit:,g}{scale}"
    row = [f"{measure.title}, {sizes}" if target.largest else measure.title, goal]
    if not findings:
        return row + ["", "", "not measured"]
    worst = findings[0]
    result = with_interval(worst.value) + (f", at {size_name(worst.size)}" if is_range else "")
    return row + [result, worst.against or "", verdict_text(findings)]


def targets_table(points: list[Point]) -> str:
    rows = [target_row(target, judge(target, points)) for target in TARGETS]
    return table(["Measure", "Target", "Result (95% interval)", "Against", "Verdict"], rows)


def figures_table(first_heading: str, labelled: list[tuple[str, Point]], stacks: list[str]) -> str:
    present = [stack for stack in stacks if any(stack in point.samples for _, point in labelled)]
    rows = []
    for label, point in labelled:
        medians = [number(median(point.samples[s])) if s in point.samples else "" for s in present]
        ratio: Optional[Estimate] = point.against(point.best_rival())
        rows.append([label, *medians, with_interval(ratio) if ratio else ""])
    return table([first_heading, *present, f"{OURS} / best rival"], rows)


def summary_label(point: Point) -> str:
    measure = MEASURES[point.measure]
    size = f", {size_name(point.size)}" if point.size else ""
    return f"{measure.title}{size} ({measure.unit})"


def sweep_sections(points: list[Point], stacks: list[str]) -> list[str]:
    sections = []
    for name, measure in MEASURES.items():
        sweep = [(size_name(point.size), point) for point in points if point.measure == name]
        if any(point.size not in SUMMARY_SIZES for _, point in sweep):
            sections.append(f"### {measure.title}, in {measure.unit}")
            sections.append(figures_table("Size", sweep, stacks))
    return sections


def markdown(setup: dict[str, str], stacks: dict[str, str], points: list[Point]) -> str:
    machine = f": {setup['machine']}" if "machine" in setup else ""
    columns = [*stacks, LIMIT]
    patterns = [(summary_label(point), point) for point in points if point.measure in PATTERNS]
    others = [point for point in points if point.measure not in PATTERNS]
    summary = [(summary_label(point), point) for point in others if point.size in SUMMARY_SIZES]
    sections = [
        f"Medians of {setup['rounds']} interleaved rounds on {setup['adapter']}{machine}.",
        table(["Stack", "Library"], [[name, library] for name, library in stacks.items()]),
        "### Targets",
        targets_table(points),
        *(["### Patterns", figures_table("Pattern", patterns, columns)] if patterns else []),
        "### Summary",
        figures_table("Measure", summary, columns),
        *sweep_sections(others, columns),
    ]
    return "\n\n".join(sections) + "\n"
