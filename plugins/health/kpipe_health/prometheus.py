"""Prometheus's text format."""

from collections import defaultdict
from itertools import accumulate

from kpipe_health.catalog import DURATION, METRICS
from kpipe_health.sampling import BOUNDS, Labels, Sampler, Samples

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def histogram(sampler: Sampler) -> Samples:
    """The duration's series, each named with its suffix after a space."""
    name, labels = DURATION.name, sampler.labels
    counts = list(accumulate(sampler.counts))
    bounds = [*map(str, BOUNDS), "+Inf"]
    buckets: Samples = {
        (f"{name} _bucket", (*labels, ("le", bound))): count
        for bound, count in zip(bounds, counts, strict=True)
    }
    total = sum(sampler.sums)
    return {**buckets, (f"{name} _sum", labels): total, (f"{name} _count", labels): counts[-1]}


def exposition(samples: Samples) -> str:
    families: dict[str, list[str]] = defaultdict(list)
    for (series, labels), value in samples.items():
        name, _, suffix = series.partition(" ")
        families[name].append(f"{METRICS[name].prometheus_name}{suffix}{{{_text(labels)}}} {value}")
    lines = []
    for name, family in sorted(families.items()):
        metric = METRICS[name]
        lines.append(f"# HELP {metric.prometheus_name} {metric.description}")
        lines += [f"# TYPE {metric.prometheus_name} {metric.kind}", *family]
    return "".join(f"{line}\n" for line in lines)


def _text(labels: Labels) -> str:
    return ",".join(f'{name}="{value.translate(_ESCAPES)}"' for name, value in labels)
