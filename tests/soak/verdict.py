"""Judges a resident's samples by thirds of the run.

The first third is for warming up. A gauge is level if its lower quartile in the last third is no
further above that in the middle third than `ALLOWED_GROWTH` says: a leak lifts that quartile, and
the backlog after a fault does not. An idle process would be level too, so every counter must rise
in every third.
"""

from statistics import quantiles

# A share of the middle third's figure, and an amount. The larger applies.
ALLOWED_GROWTH = {
    "RSS, MiB": (0.05, 0),
    "malloc in use, KiB": (0.1, 0),  # with the small blocks that each thread keeps at hand
    "threads": (0.2, 4),  # they come with a burst, and end when idle
    "file descriptors": (0, 2),
    "gc objects": (0.05, 0),
    "Python allocations": (0.05, 0),
}


def by_thirds(samples):
    """For each name three figures: a gauge's lower quartiles, or a counter's rises."""
    count = len(samples)
    thirds = [samples[count * n // 3 : count * (n + 1) // 3] for n in range(3)]
    figures = {
        name: [quantiles(sample["gauges"][name] for sample in third)[0] for third in thirds]
        for name in samples[0]["gauges"]
    }
    for name in samples[0]["counters"]:
        totals = [0, *(third[-1]["counters"][name] for third in thirds)]
        figures[name] = [totals[n + 1] - totals[n] for n in range(3)]
    return figures


def objections(figures):
    found = []
    for name, (first, middle, last) in figures.items():
        if name in ALLOWED_GROWTH:
            share, amount = ALLOWED_GROWTH[name]
            if last > middle + max(share * middle, amount):
                found.append(f"{name} grew from {middle:,.0f} to {last:,.0f}")
        elif not (first and middle and last):
            found.append(f"a third of the run had no {name}")
    return found


def table(title, figures):
    lines = [f"{title:<22}{'first':>12}{'middle':>12}{'last third':>12}"]
    for name, thirds in figures.items():
        lines.append(f"  {name:<20}" + "".join(f"{figure:>12,.0f}" for figure in thirds))
    return "\n".join(lines)
