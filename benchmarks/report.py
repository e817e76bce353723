"""Tables, and the stored results. Figures are {scenario: {contender: {figure: [each round]}}}."""

import json
import os
import platform
import re
import statistics
from pathlib import Path

from benchmarks.environments import ROOT, versions
from benchmarks.markdown import number, table, with_section
from benchmarks.measures import RATE
from benchmarks.scenarios import SCENARIOS
from benchmarks.surface import tables as surface

RESULTS = ROOT / "benchmarks" / "results.json"
PAGE = ROOT / "docs" / "performance.md"
CHART = ROOT / "docs" / "performance.svg"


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
    """One table of every scenario's figures, and one of its targets."""
    rates, verdicts = [], []
    for scenario in SCENARIOS:
        if not (measured := figures.get(scenario.name)):
            continue
        heading = f"`{scenario.name}`: {scenario.title}"
        for name, each in measured.items():
            found = "; ".join(f"{spread(values)} {figure}" for figure, values in each.items())
            rates.append([heading, name, found])
            heading = ""
        verdicts += [[f"`{scenario.name}`", *judge(each, measured)] for each in scenario.targets]
    if not rates:
        return ""
    targets = table([["Scenario", "Target", "Measured", "Needs", "Result"], *verdicts])
    measured = table([["Scenario", "Contender", "Median (range)"], *rates])
    return f"### Targets\n\n{targets}\n\n### Figures\n\n{measured}"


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
    page = with_section(PAGE.read_text() if PAGE.exists() else "", "results", section)
    PAGE.write_text(with_section(page, "surface", surface.tables(stored["figures"])))
