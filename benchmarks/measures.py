"""The ways of measuring, the same for every contender. Each returns {figure's name: value}."""

import itertools
import statistics
import time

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


def warm_up(process):
    return watch(process, first_record(process), WARM_UP_S)[-1]


def rates(process, topics):
    """Records a second through the user's function and into the output topic, and CPU for each."""
    start = warm_up(process)
    written, since = topics.written(OUTPUT), time.monotonic()
    end = watch(process, start, WINDOW_S)[-1]
    arriving = (topics.written(OUTPUT) - written) / (time.monotonic() - since)
    if end.time - start.time < 1:
        raise ContenderFailed("it ran out of backlog in under a second")
    if end.count == start.count:
        raise ContenderFailed("it stalled after the warm-up")
    done = end.count - start.count
    return done / (end.time - start.time), arriving, (end.cpu - start.cpu) / done


def sink_rate(process, topics):
    return {RATE: rates(process, topics)[0]}


def sink_rate_and_cpu(process, topics):
    rate, _, cpu_seconds = rates(process, topics)
    return {RATE: rate, CPU_EACH: cpu_seconds * 1e6}


def settled_rate(process, topics):
    """Leaves time for every process to start, and for a group to share its partitions out."""
    watch(process, first_record(process), WINDOW_S)
    return sink_rate(process, topics)


def output_rate(process, topics):
    return {RATE: rates(process, topics)[1]}


def sink_and_dead_letter_rate(process, topics):
    done, dead, _ = rates(process, topics)
    return {RATE: done + dead, "dead letters/s": dead}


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
        samples = watch(process, warm_up(process), WINDOW_S + 1)
    delays = [delay * 1000 for sample in samples for delay in sample.delays]
    percentiles = statistics.quantiles(delays, n=100)
    return {P99: percentiles[98], P50: percentiles[49]}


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
