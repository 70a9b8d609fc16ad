"""The report, as JSON and as one page that needs no other file."""
import math
from html import escape
from statistics import median
from typing import Dict, List

from .checklist import Checklist
from .cluster import Json
from .judge import FAILED, WARNING, Speed, medians_by_kind

VERDICTS = {"ok": "The cluster qualifies.", WARNING: "The cluster qualifies, with warnings.",
            FAILED: "The cluster does not qualify."}
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333"]
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff;
       max-width: 62em; margin: 2em auto; padding: 0 1em }
h1 { margin-bottom: .2em } h2 { margin-top: 1.6em; font-size: 1.15em }
table { border-collapse: collapse } th { text-align: left }
th, td { padding: .3em .7em; border-bottom: 1px solid #ddd; vertical-align: top }
.map { overflow-x: auto } .map td { text-align: right; white-space: nowrap; border: 2px solid #fff }
.ok { color: #0b6b36 } .warning { color: #8a5a00 } .failed { color: #b3261e }
.note { color: #555 } svg { max-width: 100%; height: auto } svg text { font-size: 12px; fill: #333 }
"""


def as_json(checklist: Checklist, release: str, time: str) -> Json:
    hosts = checklist.hosts
    return {
        "verdict": checklist.verdict(), "release": release, "time": time, "hosts": hosts,
        "steps": [{"name": step.name, "result": step.result, "seconds": round(step.seconds, 2)}
                  for step in checklist.steps],
        "findings": [{"step": step.name, "verdict": one.verdict, "port": one.port,
                      "hosts": [hosts[rank] for rank in one.ranks], "text": one.text}
                     for step in checklist.steps for one in step.findings],
        "speeds": [{"host": hosts[speed.rank], "port": speed.port,
                    "microseconds": speed.microseconds, "megabytes_per_second": speed.megabytes}
                   for speed in checklist.speeds],
        "nodes": checklist.nodes, "launches": checklist.cluster.launches}


def size_name(size: int) -> str:
    return f"{size >> 20} MiB" if size >= 1 << 20 else f"{size >> 10} KiB"


def plot(speeds: List[Speed]) -> str:
    """For each rail, its median as a line, and the range of its hosts as a band."""
    rails: Dict[str, List[Speed]] = {}
    for speed in speeds:
        rails.setdefault(speed.rail, []).append(speed)
    sizes = sorted(speeds[0].megabytes)
    most = max(1.0, *(max(speed.megabytes.values()) for speed in speeds))
    unit = 10 ** math.floor(math.log10(most / 4))
    tick = next(unit * factor for factor in (1, 2, 5, 10) if most / (unit * factor) <= 6)
    ticks = math.ceil(most / tick)

    def x(size: int) -> float:
        return 70 + 540 * sizes.index(size) / (len(sizes) - 1)

    def y(value: float) -> float:
        return float(290 - 260 * value / (tick * ticks))

    def points(values: List[float], order: int = 1) -> str:
        return " ".join([f"{x(s):.0f},{y(v):.1f}" for s, v in zip(sizes, values)][::order])

    parts = ['<text x="62" y="16" text-anchor="end">MB/s</text>']
    for value in (tick * at for at in range(ticks + 1)):
        parts.append(f'<path d="M70 {y(value):.1f}h540" stroke="#ddd"/><text x="62" '
                     f'y="{y(value) + 4:.1f}" text-anchor="end">{value:,g}</text>')
    parts += [f'<text x="{x(size):.0f}" y="310" text-anchor="middle">{size_name(size)}</text>'
              for size in sizes]
    for at, (name, own) in enumerate(sorted(rails.items())):
        columns = [[speed.megabytes[size] for speed in own] for size in sizes]
        colour = COLOURS[at % len(COLOURS)]
        stroke = (f'fill="none" stroke="{colour}" stroke-width="2" '
                  f'stroke-dasharray="{"6 3" if at >= len(COLOURS) else "none"}"')
        parts.append(f'<polygon points="{points([min(c) for c in columns])} '
                     f'{points([max(c) for c in columns], -1)}" fill="{colour}" opacity=".12"/>'
                     f'<polyline points="{points([median(c) for c in columns])}" {stroke}/>'
                     f'<path d="M635 {30 + 18 * at}h22" {stroke}/>'
                     f'<text x="664" y="{34 + 18 * at}">{escape(name)}</text>')
    height = max(320, 40 + 18 * len(rails))
    return (f'<svg width="820" viewBox="0 0 820 {height}" role="img" '
            f'aria-label="Bandwidth by the size of message">{"".join(parts)}</svg>')


def speed_map(checklist: Checklist) -> str:
    norms = medians_by_kind(checklist.speeds, Speed.bandwidth)
    measured = {(speed.rank, speed.rail): speed for speed in checklist.speeds}
    blamed = {(rank, one.port) for step in checklist.steps for one in step.findings
              for rank in one.ranks if one.verdict == FAILED}
    rails = [rail for rail in checklist.rails if rail.active()]
    rows = ["<tr><th>Host" + "".join(f"<th>{escape(rail.name)}" for rail in rails)]
    active = [rail.active() for rail in rails]
    for rank, host in enumerate(checklist.hosts):
        cells = []
        for rail, up in zip(rails, active):
            speed = measured.get((rank, rail.name))
            bad = (rank, rail.port_name(rank)) in blamed
            colour, text = "#eee", "no contact" if rank in up else "down"
            if speed:
                share = min(1.0, speed.bandwidth() / max(norms[speed.kind], 1e-9))
                colour = f"hsl({130 * share ** 2:.0f} 60% 82%)"
                text = (f"{speed.bandwidth():,.0f} MB/s<br><small>{speed.microseconds:.2f} µs, "
                        f"{speed.kind[1]} Gb/s</small>")
            cells.append(f'<td style="background: {"#f6b4ae" if bad else colour}">'
                         f'{"✗ " if bad else ""}{text}')
        rows.append(f"<tr><th>{escape(host)}" + "".join(cells))
    return '<div class="map"><table>' + "\n".join(rows) + "</table></div>"


def as_html(checklist: Checklist, release: str, time: str) -> str:
    verdict = checklist.verdict()
    findings = sorted((one for step in checklist.steps for one in step.findings),
                      key=lambda one: one.verdict)
    parts = ['<!doctype html><html lang="en"><meta charset="utf-8">'
             '<meta name="viewport" content="width=device-width, initial-scale=1">'
             f"<title>ibnem-qualify: {VERDICTS[verdict]}</title><style>{STYLE}</style>"
             f'<h1 class="{verdict}">{VERDICTS[verdict]}</h1>'
             f'<p class="note">{len(checklist.hosts)} hosts, ibnem {escape(release)}, {time}</p>']
    if findings:
        parts.append("<h2>Findings</h2><table><tr><th>Verdict<th>Where<th>What")
        parts += [f'<tr><td class="{one.verdict}">{one.verdict}<td>{escape(checklist.where(one))}'
                  f"<td>{escape(one.text)}" for one in findings]
        parts.append("</table>")
    if checklist.speeds:
        parts += ['<h2>Hosts against speed</h2><p class="note">The best of each port with any '
                  "partner: bandwidth at 1 MiB, and latency at 8 B. Green is usual for its "
                  "rate, yellow is slower, and ✗ has a finding.</p>", speed_map(checklist),
                  '<h2>Bandwidth by size</h2><p class="note">A line is the median of a rail, and '
                  "its band runs from the slowest host to the fastest.</p>", plot(checklist.speeds)]
    parts.append("<h2>Steps</h2><table><tr><th>Step<th>Result<th>Seconds")
    parts += [f'<tr><td>{escape(step.name)}<td class="{step.result.split(":")[0]}">{step.result}'
              f"<td>{step.seconds:.1f}" for step in checklist.steps]
    return "\n".join(parts + ["</table></html>\n"])
