"""The ways of measuring, the same for every contender. Each returns {figure's name: value}."""

import itertools
import statistics
import time
from typing import NamedTuple

from benchmarks.process import ContenderFailed
from benchmarks.topics import OUTPUT

WARM_UP_S = 1
WINDOW_S = 3
RATE = "records/s"
P50, P99 = "p50 ms", "p99 ms"
CPU = "% of a core"
CPU_EACH = "CPU µs/record"
PEAK, GROWTH = "peak MB", "peak / first half's peak"
PROPORTIONAL = "proportional MB"
HANDLERS = 8


def watch(process, start, seconds):
    """The samples of the next seconds, cut short before partitions begin to run dry."""
    seen = []
    for sample in process.samples():
        seen.append(sample)
        if sample.time - start.time >= seconds:
            break
        if process.backlog and sample.count > 0.9 * process.backlog:
            break
    return seen


def first_record(process):
    return next(sample for sample in process.samples() if sample.count)


def warm_up(process, seconds=WARM_UP_S):
    return watch(process, first_record(process), seconds)[-1]


class Window(NamedTuple):
    rate: float  # Records a second through the user's function.
    output_rate: float  # Records a second into the output topic.
    cpu_each_us: float
    cpu_percent: float
    seconds: float
    delays_ms: list[float]


def window(process, topics, warm_up_s=WARM_UP_S, window_s=WINDOW_S):
    start = warm_up(process, warm_up_s)
    written, since = topics.written(OUTPUT), time.monotonic()
    samples = watch(process, start, window_s)
    arriving = (topics.written(OUTPUT) - written) / (time.monotonic() - since)
    end = samples[-1]
    seconds, done, cpu = end.time - start.time, end.count - start.count, end.cpu - start.cpu
    if seconds < window_s / 3:
        raise ContenderFailed(f"it ran out of backlog after {seconds:.2f} s of {window_s} s")
    if not done:
        raise ContenderFailed("it stalled after the warm-up")
    delays = [delay * 1000 for sample in samples for delay in sample.delays]
    return Window(done / seconds, arriving, 1e6 * cpu / done, 100 * cpu / seconds, seconds, delays)


def percentiles(delays_ms):
    if len(delays_ms) < 2:
        raise ContenderFailed(f"it timed {len(delays_ms)} events, too few for percentiles")
    cuts = statistics.quantiles(delays_ms, n=100, method="inclusive")
    return {P99: cuts[98], P50: cuts[49]}


def sink_rate(process, topics):
    return {RATE: window(process, topics).rate}


def sink_rate_and_cpu(process, topics):
    seen = window(process, topics)
    return {RATE: seen.rate, CPU_EACH: seen.cpu_each_us}


def settled_rate(process, topics):
    """Leaves time for every process to start, and for a group to share its partitions out."""
    watch(process, first_record(process), WINDOW_S)
    return sink_rate(process, topics)


def output_rate(process, topics):
    return {RATE: window(process, topics).output_rate}


def sink_and_dead_letter_rate(process, topics):
    seen = window(process, topics)
    return {RATE: seen.rate + seen.output_rate, "dead letters/s": seen.output_rate}


def row_rate(process, topics):
    """Rows a second, from one commit to another: a contender may commit seconds apart."""
    warm_up(process)
    pairs = itertools.pairwise(process.samples())
    commits = (after for before, after in pairs if after.count > before.count)
    start = next(commits)
    end = next(
        sample
        for sample in commits
        if sample.time - start.time >= WINDOW_S or sample.count > 0.9 * process.backlog
    )
    [rows] = process.database.column("SELECT count(*) FROM orders")
    if rows < end.count:
        raise ContenderFailed(f"it counted {end.count:,} rows, but the table has {rows:,}")
    return {RATE: (end.count - start.count) / (end.time - start.time)}


def latency(process, topics):
    with topics.live_feed(per_second=1000):
        return percentiles(window(process, topics, window_s=WINDOW_S + 1).delays_ms)


def idle_cpu(process, topics):
    with topics.live_feed(per_second=100):  # A record in the sink proves that it has joined.
        joined = first_record(process)
    start = watch(process, joined, WARM_UP_S)[-1]
    end = watch(process, start, WINDOW_S)[-1]
    return {CPU: 100 * (end.cpu - start.cpu) / (end.time - start.time)}


def shared_memory(process, topics):
    """Once every handler has had a record, and they have all run for a while."""
    with topics.live_feed(per_second=100):
        ready = next(sample for sample in process.samples() if sample.count >= HANDLERS)
        watch(process, ready, WINDOW_S)
        return {PROPORTIONAL: process.proportional_mb()}


def memory(process, topics):
    """Reads the whole backlog. Memory is level if the second half adds little to the peak."""
    next(sample for sample in process.samples() if sample.count >= process.backlog / 2)
    halfway = process.peak_mb()
    next(sample for sample in process.samples() if sample.count >= process.backlog)
    peak = process.peak_mb()
    return {PEAK: peak, GROWTH: peak / halfway}
