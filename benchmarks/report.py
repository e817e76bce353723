"""Tables, and the stored results. Figures are {scenario: {contender: {figure: [each round]}}}."""

import json
import os
import platform
import re
import statistics
from pathlib import Path

from benchmarks.environments import ROOT, versions
from benchmarks.measures import RATE
from benchmarks.scenarios import SCENARIOS

RESULTS = ROOT / "benchmarks" / "results.json"
PAGE = ROOT / "docs" / "performance.md"
CHART = ROOT / "docs" / "performance.svg"
BEGIN, END = "<!-- results -->", "<!-- /results -->"


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{value:.3g}"


def table(rows):
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def spread(values):
    middle = number(statistics.median(values))
    if len(values) == 1:
        return middle
    return f"{middle} ({number(min(values))} to {number(max(values))})"


def judge(target, measured):
    if target.at_most is None:
        needs = f"at least {target.at_least:g}"
    else:
        needs = f"at most {target.at_most:g}"
    if target.goal:
        needs += f", goal {target.goal:g}"
    try:
        value = target.value(lambda name, figure=RATE: statistics.median(measured[name][figure]))
    except KeyError:
        return [target.label, "", needs, "not measured"]
    met = value >= target.at_least if target.at_most is None else value <= target.at_most
    verdict = "met" if met else "**missed**"
    if met and target.goal:
        verdict += ", goal met" if value >= target.goal else ", goal missed"
    return [target.label, number(value), needs, verdict]


def tables(figures):
    parts = []
    for scenario in SCENARIOS:
        if not (measured := figures.get(scenario.name)):
            continue
        rows = [[name, *map(spread, each.values())] for name, each in measured.items()]
        heading = ["Contender", *next(iter(measured.values()))]
        verdicts = [judge(target, measured) for target in scenario.targets]
        parts += [f"### {scenario.title} (`{scenario.name}`)", table([heading, *rows])]
        parts.append(table([["Target", "Measured", "Needs", "Result"], *verdicts]))
    return "\n\n".join(parts)


def hardware():
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    processor = model[1] if model else platform.machine()
    return f"{os.cpu_count()} cores of {processor}, {memory_gib:.0f} GiB, {platform.system()}"


def write(figures, programs, broker):
    """Merges the figures into the stored ones, and redraws the chart and the page's tables."""
    from benchmarks.chart import draw  # matplotlib is slow to import.

    stored = json.loads(RESULTS.read_text()) if RESULTS.exists() else {"setup": {}, "figures": {}}
    stored["setup"] |= {"hardware": hardware(), "broker": broker}
    stored["setup"] |= {program: versions(program) for program in programs}
    for name, measured in figures.items():
        stored["figures"].setdefault(name, {}).update(measured)
    RESULTS.write_text(json.dumps(stored, indent=1) + "\n")

    CHART.parent.mkdir(exist_ok=True)
    draw(stored["figures"], CHART)
    setup = table([["Part", "Version"], *map(list, stored["setup"].items())])
    section = f"{tables(stored['figures'])}\n\n### Hardware and versions\n\n{setup}"
    before, _, rest = (PAGE.read_text() if PAGE.exists() else "").partition(BEGIN)
    after = rest.partition(END)[2] or "\n"
    if rest and END not in rest:
        raise SystemExit(f"{PAGE} has {BEGIN} but no {END}. Add it where the tables end.")
    PAGE.write_text(f"{before}{BEGIN}\n\n{section}\n\n{END}{after}")
