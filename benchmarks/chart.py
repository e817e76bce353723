"""A panel of bars for each scenario in which kpipe's rate stands beside another program's."""

import math
import statistics

import matplotlib
from matplotlib.figure import Figure

from benchmarks.measures import RATE
from benchmarks.scenarios import SCENARIOS

COLOURS = {"kpipe": "#1f6feb", "bare": "#d0d7de"}
PEER_COLOUR = "#8c959f"
STYLE = {"font.size": 9, "svg.hashsalt": "kpipe"}  # A fixed salt keeps the file's ids stable.


def draw(figures, path):
    panels = {}
    for scenario in SCENARIOS:
        measured = figures.get(scenario.name, {})
        rates = {name: each[RATE] for name, each in measured.items() if RATE in each}
        if any(not name.startswith("kpipe") for name in rates):
            panels[scenario.title] = rates
    if not panels:
        return
    rows = math.ceil(len(panels) / 2)
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(9, 0.4 + 1.8 * rows), layout="constrained")
        figure.get_layout_engine().set(h_pad=0.1, w_pad=0.1)
        figure.suptitle("Records a second: median, and range of the rounds")
        for place, (title, rates) in enumerate(panels.items(), start=1):
            draw_panel(figure.add_subplot(rows, 2, place), title, rates)
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def draw_panel(axes, title, rates):
    ranked = sorted(rates, key=lambda name: -statistics.median(rates[name]))
    for row, name in enumerate(ranked):
        values, middle = rates[name], statistics.median(rates[name])
        axes.barh(row, middle, height=0.7, color=COLOURS.get(name, PEER_COLOUR))
        axes.hlines(row, min(values), max(values), color="#24292f", linewidth=0.8)
        label, beside = f"{middle:,.0f}", (max(values), row)
        axes.annotate(label, beside, (4, 0), textcoords="offset points", va="center")
    axes.set_title(title, loc="left", fontweight="bold", fontsize=10)
    axes.set_yticks(range(len(ranked)), ranked)
    axes.set(xticks=[], xlim=(0, 1.22 * max(map(max, rates.values()))))
    axes.set_ylim(max(len(ranked), 4) - 0.5, -0.5)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
