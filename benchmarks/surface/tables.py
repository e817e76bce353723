"""A row for each cell that kpipe has been measured in."""

import statistics

from benchmarks.markdown import number, table
from benchmarks.measures import CPU_EACH, PEAK, RATE
from benchmarks.surface.cells import CAREFUL, RATE_CELLS, SCALE_CELLS
from benchmarks.surface.measures import SECONDS

LEAST_SHARE = 0.5
MOST_GROWTH = {SECONDS: 12, PEAK: 1.1}
RATE_HEADING = ["Cell", "What", "kpipe", "Limit", "Best peer", "/ limit", "/ careful", "/ peer"]
RATE_HEADING += ["CPU µs/record (bare)", "Half the limit"]
SCALE_HEADING = ["Cell", "What", "Records", "Seconds", "Peak MB", "12x the time, 1.1x the memory"]


def tables(figures):
    parts = []
    for heading, cells, row in [
        (RATE_HEADING, RATE_CELLS, rate_row),
        (SCALE_HEADING, SCALE_CELLS, scale_row),
    ]:
        if rows := [found for cell in cells if (found := row(cell, figures.get(cell.name, {})))]:
            parts.append(table([heading, *rows]))
    return "\n\n".join(parts)


def medians(cell, measured, figure):
    names = [each.name for each in cell.contenders if figure in measured.get(each.name, {})]
    return {name: statistics.median(measured[name][figure]) for name in names}


def verdict(met):
    return "met" if met else "**missed**"


def rate_row(cell, measured):
    """Ratios are above 1 where kpipe is better, whichever way the figure runs."""
    peers = medians(cell, measured, cell.figure)
    if (ours := peers.pop("kpipe", None)) is None:
        return None
    limit, source = peers.pop("bare", None), "bare"
    careful = peers.pop(CAREFUL, None)
    if cell.ceiling:
        source, limit = cell.ceiling
    is_rate = cell.figure == RATE
    peer = (max if is_rate else min)(peers, key=peers.get, default=None)

    def ratio(theirs):
        above, below = (ours, theirs) if is_rate else (theirs, ours)
        return above / below if below else float("inf")

    cpu = medians(cell, measured, CPU_EACH) if is_rate else {}
    return [
        f"`{cell.name}`",
        cell.title,
        number(ours) if is_rate else f"{number(ours)} {cell.figure}",
        "" if limit is None else f"{number(limit)} ({source})",
        f"{number(peers[peer])} ({peer})" if peer else "",
        "" if limit is None else f"{ratio(limit):.2f}",
        "" if careful is None else f"{ratio(careful):.2f}",
        f"{ratio(peers[peer]):.2f}" if peer and peers[peer] else "",
        (number(cpu["kpipe"]) if cpu else "")
        + (f" ({number(cpu['bare'])})" if "bare" in cpu else ""),
        "not measured" if limit is None else verdict(ratio(limit) >= LEAST_SHARE),
    ]


def scale_row(cell, measured):
    columns, met = [], True
    for figure, most in MOST_GROWTH.items():
        if len(pair := medians(cell, measured, figure)) < 2:
            return None
        small, large = pair.values()
        columns.append(f"{number(small)} to {number(large)} ({large / small:.3g}x)")
        met = met and large / small <= most
    sizes = " to ".join(f"{each.backlog.size:,}" for each in cell.contenders)
    return [f"`{cell.name}`", cell.title, sizes, *columns, verdict(met)]
