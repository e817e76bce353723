"""Short measurements, since the matrix has some hundreds. Each returns {figure's name: value}."""

from benchmarks.measures import CPU, CPU_EACH, PEAK, RATE, first_record, percentiles, window

WARM_UP_S = 0.4
WINDOW_S = 1
HOT_PATIENCE_S = 20
SECONDS = "s"


def _short(process, topics, rate_of):
    seen = window(process, topics, WARM_UP_S, WINDOW_S)
    return {RATE: rate_of(seen), CPU_EACH: seen.cpu_each_us, PEAK: process.peak_mb()}


def rate(process, topics):
    return _short(process, topics, lambda seen: seen.rate)


def output_rate(process, topics):
    return _short(process, topics, lambda seen: seen.output_rate)


def dead_letter_rate(process, topics):
    """The records that the dead letters stand for, at one in ten."""
    return _short(process, topics, lambda seen: 10 * seen.output_rate)


def paced_by_hottest_key(share):
    """Other keys may run ahead for a while, but a backlog ends no sooner than its hottest key."""

    def measure(process, topics):
        start = first_record(process)
        for sample in process.samples():  # Its partition may not be the first to be fetched.
            if sample.delays or sample.time > start.time + HOT_PATIENCE_S:
                break
        seen = window(process, topics, WARM_UP_S, WINDOW_S)
        pace = len(seen.delays_ms) / seen.seconds / share
        return {RATE: min(seen.rate, pace), "records/s of all keys": seen.rate}

    return measure


def rate_and_requests(process, topics):
    seen = window(process, topics, WARM_UP_S, 2 * WINDOW_S)
    return {RATE: seen.rate, CPU_EACH: seen.cpu_each_us} | percentiles(seen.delays_ms)


def trickle(process, topics):
    with topics.live_feed(per_second=10):
        seen = window(process, topics, 2 * WARM_UP_S, 3 * WINDOW_S)
    return percentiles(seen.delays_ms) | {CPU: seen.cpu_percent}


def whole_backlog(process, topics):
    start = first_record(process)
    end = next(sample for sample in process.samples() if sample.count >= process.backlog)
    return {SECONDS: end.time - start.time, PEAK: process.peak_mb()}
