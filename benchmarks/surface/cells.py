"""The rows of the matrix."""

import statistics
from dataclasses import dataclass, replace
from typing import NamedTuple

from benchmarks.contenders.work import HEAVY_TAIL_S
from benchmarks.measures import CPU, P50, P99, RATE
from benchmarks.scenarios import KPIPE, Contender, Scenario
from benchmarks.surface import inputs, measures
from benchmarks.topics import PARTITIONS

LATENCY_S = 0.01
CAREFUL = "bare-careful"
TASKS, THREADS = 1000, 256  # kpipe's defaults


class Ceiling(NamedTuple):
    formula: str
    rate: float


@dataclass
class Cell(Scenario):
    """Its limit is the ceiling, if it has one, and else what the contender `bare` measures."""

    ceiling: Ceiling | None = None
    figure: str = RATE  # Of any other, less is better.


def cell(name, title, work, contenders, backlog=inputs.USUAL, measure=measures.rate, **more):
    return Cell(name, title, work, contenders, [], measure, backlog, **more)


def kpipe(**options):
    return Contender("kpipe", **options)


def others(work=None, names=("bare", "bytewax", "quix"), **options):
    return [Contender(name, work, **options) for name in names]


def careful(loop, work=None, **options):
    """`loop` is a function in contenders/careful.py."""
    return Contender(CAREFUL, work, careful=loop, **options)


def calls(count, latency_s=LATENCY_S):
    return Ceiling(f"{count:,} / {1000 * latency_s:.3g} ms", count / latency_s)


NO_BYTEWAX = ("bare", "quix")  # It opens a client for each partition.
FASTSTREAM, PYRALLEL = Contender("faststream", batch=TASKS), Contender("pyrallel")
ASYNC_PEERS = [FASTSTREAM, PYRALLEL]


def quick(name, title, backlog=inputs.USUAL, ours=KPIPE, theirs=None):
    return cell(name, title, "nothing", [ours, *(theirs or others())], backlog)


def awaiting(name, title, backlog=inputs.USUAL, ours=KPIPE, at_once=TASKS):
    """No peer is set beside a pipeline that keeps whole partitions in order."""
    contenders = [ours, *ASYNC_PEERS] if at_once == TASKS else [ours]
    return cell(name, f"{title}, await", "await_10ms", contenders, backlog, ceiling=calls(at_once))


def skewed(name, title, backlog):
    """Only a peer that keeps keys in order has the same task."""
    share = inputs.HOTTEST_SHARE[backlog.keys]
    return cell(
        name,
        f"{title}, await",
        "await_noting_hottest",
        [KPIPE, PYRALLEL],
        backlog,
        measures.paced_by_hottest_key(share),
        ceiling=Ceiling(f"1 / (10 ms * {share:.2g})", 1 / (LATENCY_S * share)),
    )


def also(first, name, title, figure):
    """A row for another figure of the same measurements."""
    return [first, replace(first, name=name, title=title, figure=figure)]


def input_cells():
    for size, backlog in inputs.BY_SIZE.items():
        yield quick(f"input-size-{size}", f"Values of {backlog.value_bytes:,} bytes", backlog)
    # Decoding sets the limit here, so the bare loop does without the wait.
    contenders = [KPIPE, Contender("bare", "nothing"), Contender("faststream", batch=16), PYRALLEL]
    title, largest = "Values of 900,000 bytes, await", inputs.BY_SIZE["900kb"]
    yield cell("input-size-900kb-await", title, "await_10ms", contenders, largest)

    for count, backlog in inputs.BY_PARTITIONS.items():
        theirs = others(names=NO_BYTEWAX) if count > PARTITIONS else None
        yield quick(f"input-partitions-{count}", f"Partitions: {count:,}", backlog, theirs=theirs)
    yield awaiting("input-partitions-1000-await", "Partitions: 1,000", inputs.BY_PARTITIONS[1000])

    titles = ["No keys", "One key in half of the records", "Zipf keys", "All keys distinct"]
    for (keys, backlog), title in zip(inputs.BY_KEYS.items(), titles, strict=True):
        yield quick(f"input-keys-{keys}", title, backlog)
        name = f"input-keys-{keys}-await"
        if keys in inputs.HOTTEST_SHARE:
            yield skewed(name, title, backlog)
        else:  # Records with no key keep their partition's order.
            yield awaiting(name, title, backlog, at_once=PARTITIONS if keys == "none" else TASKS)

    yield quick("input-topics", "50 topics", inputs.MANY_TOPICS, theirs=others(names=NO_BYTEWAX))
    yield quick("input-headers", "30 headers, unread", inputs.HEADERS)
    reading = [kpipe(feature="read_header"), *others(headers=True)]
    yield cell("input-headers-read", "30 headers, one read", "read_header", reading, inputs.HEADERS)
    yield cell(
        "input-headers-forward",
        "30 headers, Kafka to Kafka",
        "add_tax",
        [*others(names=("kpipe", *NO_BYTEWAX), to_kafka=True), careful("forward")],
        inputs.HEADERS,
        measures.output_rate,
    )
    yield quick("input-zstd", "Batches compressed with zstd", inputs.ZSTD)

    mean_s = statistics.mean(HEAVY_TAIL_S)
    for kind, peers, at_once in [
        ("await", ASYNC_PEERS, TASKS),
        ("block", [Contender("arroyo-threads", threads=THREADS)], THREADS),
    ]:
        name, title, work = f"input-tail-{kind}", f"Pareto latency, {kind}", f"{kind}_heavy_tail"
        yield cell(name, title, work, [KPIPE, *peers], ceiling=calls(at_once, mean_s))

    live = [KPIPE, Contender("bare", poll=True), Contender("quix"), careful("watching")]
    title = "10 records/s, from produce to sink"
    first = cell("input-trickle", title, "note_delay", live, None, measures.trickle, figure=P50)
    yield from also(first, "input-trickle-cpu", "10 records/s, CPU", CPU)

    yield cell(
        "input-failing-dead-letters",
        "10% fail into the dead-letter topic",
        "fail_one_in_10",
        [
            kpipe(dead_letters=True),
            Contender("bare", loop="with_dead_letters"),
            careful("in_key_order"),
        ],
        measure=measures.dead_letter_rate,
    )
    for name, backoff in [("input-failing-retry", 0), ("input-failing-backoff", 0.1)]:
        contenders = [kpipe(retries=3, backoff=backoff), *others("retry_by_hand")]
        contenders.append(careful("in_key_order", backoff=backoff))
        yield cell(name, f"10% fail once, backoff {backoff} s", "fail_once_in_10", contenders)


def interface_cells():
    for name, title in [
        ("fluent", "Fluent API"),
        ("multi", "`kpipe.multi`"),
        ("registry", "`Registry`"),
        ("config", "`kpipe run --config`"),
        ("app", "`App`"),
        ("start", "`pipeline.start()`"),
    ]:
        ours = KPIPE if name == "fluent" else kpipe(interface=name)
        yield quick(f"interface-{name}", title, ours=ours)
        at_once = PARTITIONS if name == "app" else TASKS  # A handler keeps partitions in order.
        yield awaiting(f"interface-{name}-await", title, ours=ours, at_once=at_once)

    for suffix, work, options in [
        ("", "nothing", {}),
        ("-await", "await_10ms", {"concurrency": TASKS}),
    ]:
        name, title = f"interface-service{suffix}", f"In FastAPI{suffix.replace('-', ', ')}"
        hosted = [kpipe(interface="service"), Contender("bare", interface="service", **options)]
        first = cell(name, title, work, hosted, measure=measures.rate_and_requests)
        yield from also(first, f"{name}-requests", f"{title}: its requests", P99)


def feature_cells():
    for name, title, by_hand, options in [
        ("filter", "`filter` keeps half", "filter_by_hand", {"feature": "filtered"}),
        ("flat-map", "`flat_map` to two", "flat_map_by_hand", {"feature": "flat_map"}),
        ("when", "`when`", "when_by_hand", {"feature": "when"}),
        ("peek-result", "`peek_result`", "two_calls_by_hand", {"feature": "peek_result"}),
        ("timeout", "`with_timeout`", None, {"feature": "timeout"}),
        (
            "rate-limit",
            "A rate limit out of reach",
            None,
            {"feature": "rate_limit", "per_second": 1e8},
        ),
        ("distribution", "`with_distribution`", None, {"feature": "distribution"}),
        ("manual", "Manual completion", None, {"feature": "manual_completion"}),
        ("record", "`record=True`", None, {"feature": "records"}),
        ("sequential", "Sequential mode", None, {"feature": "mode", "mode": "sequential"}),
        ("parallel", "Parallel mode", None, {"feature": "mode", "mode": "parallel"}),
        ("to-handlers", "`to_handlers`", "dispatch_by_hand", {"feature": "to_handlers"}),
        ("disk-offsets", "The disk offset store", None, {"feature": "disk_offsets"}),
    ]:
        yield quick(f"feature-{name}", title, ours=kpipe(**options), theirs=others(by_hand))

    theirs = [*others("two_calls_by_hand"), careful("to_two_sinks")]
    title, ours = "`to_multi`, two sinks", kpipe(feature="to_multi")
    yield quick("feature-to-multi", title, ours=ours, theirs=theirs)
    for mode, at_once in [("sequential", PARTITIONS), ("parallel", TASKS)]:
        name, ours = f"feature-{mode}-await", kpipe(feature="mode", mode=mode)
        yield awaiting(name, f"{mode.title()} mode", ours=ours, at_once=at_once)
    timed = [Contender("bare", "timeout_by_hand", concurrency=TASKS)]
    timed += [Contender("faststream", "timeout_by_hand", batch=TASKS), kpipe(feature="timeout")]
    yield cell("feature-timeout-await", "`with_timeout`, await", "await_10ms", timed)
    yield cell(
        "feature-rate-limit-binding",
        "A rate limit that binds",
        "nothing",
        [kpipe(feature="rate_limit", per_second=5000)],
        ceiling=Ceiling("as set", 5000),
    )
    title, contenders = "`async def` that never suspends", [KPIPE, Contender("bare"), FASTSTREAM]
    yield cell("feature-quick-async", title, "nothing_async", contenders)
    yield cell(
        "feature-readme",
        "`filter`, `async def`, `to_kafka`",
        "enrich_by_hand",
        [kpipe(feature="readme"), *others(names=NO_BYTEWAX, to_kafka=True), careful("forward")],
        measure=measures.output_rate,
    )
    batched = [kpipe(batch=500), Contender("bare", loop="in_batches")]
    batched += others("nothing", ("bytewax", "quix"))
    yield cell("feature-to-batch", "`to_batch`, 500", "nothing_a_batch", batched)
    for decode, title, backlog in [
        ("dataclass", "`model=` a dataclass", inputs.USUAL),
        ("pydantic", "`model=` a pydantic model", inputs.USUAL),
        ("gzip", "The gzip codec", inputs.GZIPPED),
    ]:
        yield quick(
            f"feature-{decode}", title, backlog, kpipe(decode=decode), others(decode=decode)
        )
    for sink, title, more in [
        ("console", "Console, to /dev/null", [careful("to_console")]),
        ("http", "HTTP, on loopback", []),
    ]:
        ours, bare = kpipe(feature=f"to_{sink}"), Contender("bare", loop=f"to_{sink}")
        yield quick(f"feature-{sink}", title, ours=ours, theirs=[bare, *more])


def scale_cell(name, title, work, backlog, **options):
    sizes = {"kpipe-1x": replace(backlog, size=backlog.size // 10), "kpipe-10x": backlog}
    contenders = [
        Contender(each, backlog=sizes[each], sample_every=0.01, **options) for each in sizes
    ]
    return cell(f"scale-{name}", title, work, contenders, backlog, measures.whole_backlog)


RATE_CELLS = [*input_cells(), *interface_cells(), *feature_cells()]
SCALE_CELLS = [
    scale_cell("distinct", "All keys distinct", "nothing", inputs.BY_KEYS["distinct"]),
    scale_cell("hot", "One key in half of the records", "nothing", inputs.BY_KEYS["hot"]),
    scale_cell("failing", "10% dead letters", "fail_one_in_10", inputs.USUAL, dead_letters=True),
]
CELLS = RATE_CELLS + SCALE_CELLS
