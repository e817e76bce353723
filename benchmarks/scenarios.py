"""What is measured, who takes part, and what kpipe has to reach."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks import measures
from benchmarks.framed import Framed, FramedBacklog
from benchmarks.measures import CPU, GROWTH, HANDLERS, P99, PEAK, PROPORTIONAL
from benchmarks.topics import Backlog

ORDERS = Backlog("orders", 5_000_000)


class Contender:
    """`name` is a module in contenders/, with `-suffix` for a variant. It gets the `options`.

    `work` and `backlog` take the place of the scenario's.
    """

    def __init__(self, name, work=None, backlog=None, **options):
        self.name = name
        self.program = name.partition("-")[0]
        self.work = work
        self.backlog = backlog
        self.options = options


@dataclass
class Target:
    label: str
    value: Callable  # Takes median(contender, figure=RATE).
    at_least: float | None = None
    at_most: float | None = None
    goal: float | None = None


@dataclass
class Scenario:
    name: str
    title: str
    work: str  # A function in contenders/work.py.
    contenders: list[Contender]
    targets: list[Target]
    measure: Callable = measures.sink_rate
    backlog: Backlog | None = ORDERS  # None reads the live topic.
    postgres: bool = False  # Each run gets an empty table, `orders`.
    framed: Framed | None = None  # The backlog is in registry framing, not JSON.


def versus(ours, *theirs, at_least, goal=None):
    label = theirs[0] if len(theirs) == 1 else f"fastest of {', '.join(theirs)}"
    return Target(
        f"{ours} / {label}",
        lambda median: median(ours) / max(map(median, theirs)),
        at_least=at_least,
        goal=goal,
    )


def share_of_ceiling(concurrency, latency, at_least, goal):
    return Target(
        f"kpipe / ({concurrency:,} calls / {latency} s)",
        lambda median: median("kpipe") * latency / concurrency,
        at_least=at_least,
        goal=goal,
    )


def limit(figure, at_most):
    return Target(f"kpipe, {figure}", lambda median: median("kpipe", figure), at_most=at_most)


def memory(name, backlog):
    return Scenario(
        name,
        f"Resident memory on a backlog of {backlog:,} records",
        "nothing",
        [KPIPE],
        [limit(PEAK, 250), limit(GROWTH, 1.1)],
        measures.memory,
        Backlog("orders", backlog),
    )


def from_registry(name, title, framed, backlog):
    return Scenario(
        name,
        title,
        "nothing",
        [KPIPE, Contender("bare"), Contender("quix")],
        [versus("kpipe", "quix", at_least=2), versus("kpipe", "bare", at_least=0.8)],
        measures.sink_rate_and_cpu,
        FramedBacklog(str(framed), backlog, framed=framed),
        framed=framed,
    )


KPIPE = Contender("kpipe")
KPIPE_WIDE = Contender("kpipe", concurrency=10_000, backpressure=20_000)
BARE_WIDE = Contender("bare", concurrency=10_000)
BARE_POLL = Contender("bare", poll=True)
BURN = ["burn_5ms"]
QUICK_STEPS = ["price", "label", "redact"]

SCENARIOS = [
    Scenario(
        "no-work",
        "No work per record",
        "nothing",
        [KPIPE, *map(Contender, ["bare", "quix", "bytewax", "arroyo"])],
        [
            versus("kpipe", "quix", "bytewax", "arroyo", at_least=2, goal=3),
            versus("kpipe", "bare", at_least=0.5, goal=0.7),
        ],
    ),
    Scenario(
        "await-10ms",
        "10 ms await, concurrency 10,000",
        "await_10ms",
        [KPIPE_WIDE, BARE_WIDE, Contender("faststream", batch=10_000), Contender("pyrallel")],
        [
            versus("kpipe", "pyrallel", at_least=10),
            versus("kpipe", "faststream", at_least=1.3, goal=2),
        ],
    ),
    Scenario(
        "await-100ms",
        "100 ms await, concurrency 10,000",
        "await_100ms",
        [KPIPE_WIDE, BARE_WIDE, Contender("faststream", batch=10_000)],
        [share_of_ceiling(10_000, 0.1, at_least=0.6, goal=0.85)],
    ),
    Scenario(
        "await-defaults",
        "10 ms await, default concurrency (1,000)",
        "await_10ms",
        [KPIPE, Contender("bare", concurrency=1000)],
        [share_of_ceiling(1000, 0.01, at_least=0.6, goal=0.85)],
    ),
    Scenario(
        "blocking",
        "10 ms blocking, 256 threads",
        "block_10ms",
        [KPIPE, Contender("arroyo-threads", threads=256)],
        [
            share_of_ceiling(256, 0.01, at_least=0.85, goal=0.95),
            versus("kpipe", "arroyo-threads", at_least=1),
        ],
    ),
    Scenario(
        "latency",
        "From produce to sink at 1,000 records/s",
        "note_delay",
        [KPIPE, BARE_POLL],
        [
            Target(
                f"kpipe - bare, {P99}",
                lambda median: median("kpipe", P99) - median("bare", P99),
                at_most=5,
            )
        ],
        measures.latency,
        backlog=None,
    ),
    Scenario(
        "idle",
        "CPU with nothing to read",
        "nothing",
        [KPIPE, BARE_POLL],
        [limit(CPU, 2)],
        measures.idle_cpu,
        backlog=None,
    ),
    memory("memory-500k", 500_000),
    memory("memory-5m", 5_000_000),
    Scenario(
        "failure-policy",
        "Retry, dead-letter topic and breaker on, nothing failing",
        "nothing",
        [KPIPE, Contender("kpipe-guarded", retries=3, dead_letters=True, breaker=True)],
        [versus("kpipe-guarded", "kpipe", at_least=0.9)],
    ),
    Scenario(
        "telemetry",
        "OpenTelemetry metrics, and tracing sampled at 1%",
        "nothing",
        [KPIPE, Contender("kpipe-metrics", metrics=True), Contender("kpipe-traced", sampled=0.01)],
        [
            versus("kpipe-metrics", "kpipe", at_least=0.85),
            versus("kpipe-traced", "kpipe", at_least=0.7),
        ],
    ),
    Scenario(
        "dead-letters",
        "1% of records failing into the dead-letter topic",
        "nothing",
        [KPIPE, Contender("kpipe-failing", "fail_one_in_100", dead_letters=True)],
        [versus("kpipe-failing", "kpipe", at_least=0.7)],
        measures.sink_and_dead_letter_rate,
    ),
    Scenario(
        "settled-ranges",
        "Saving settled ranges while 1% of records await 50 ms",
        "await_one_in_100",
        [KPIPE, Contender("kpipe-no-ranges", settled_ranges=False)],
        [versus("kpipe", "kpipe-no-ranges", at_least=0.97)],
    ),
    Scenario(
        "batches",
        "A sink that takes 1 ms a call, batches of 100",
        "block_1ms_a_batch",
        [
            Contender("kpipe-one-at-a-time", "block_1ms", concurrency=1),
            Contender("kpipe-serial-batches", batch=100, concurrency=1),
            Contender("kpipe-batches", batch=100),
        ],
        [
            versus("kpipe-serial-batches", "kpipe-one-at-a-time", at_least=84),
            versus("kpipe-batches", "kpipe-serial-batches", at_least=1),
        ],
    ),
    Scenario(
        "kafka-to-kafka",
        "Kafka to Kafka with one step",
        "add_tax",
        [Contender(name, to_kafka=True) for name in ("kpipe", "bare", "quix")],
        [versus("kpipe", "quix", at_least=2)],
        measures.output_rate,
    ),
    from_registry("avro", "Registry Avro, 200 bytes", Framed("avro", 200), 1_000_000),
    from_registry("avro-large", "Registry Avro, 100 kB", Framed("avro", 100_000), 2_000),
    from_registry("protobuf", "Registry Protobuf, 200 bytes", Framed("protobuf", 200), 5_000_000),
    from_registry(
        "protobuf-large", "Registry Protobuf, 100 kB", Framed("protobuf", 100_000), 40_000
    ),
    Scenario(
        "postgres",
        "Kafka to PostgreSQL",
        "committed",
        [
            Contender("kpipe", to_postgres=True),
            Contender("kpipe-exactly-once", to_postgres=True, exactly_once=True),
            Contender("quix", to_postgres=True),
            Contender("bare", to_postgres=True),
            Contender("bare-no-kafka", to_postgres=True, from_memory=True),
        ],
        [
            versus("kpipe", "quix", at_least=2),
            versus("kpipe", "bare", at_least=0.6),
            versus("kpipe", "bare-no-kafka", at_least=0.6),
            versus("kpipe-exactly-once", "kpipe", at_least=0.87),  # 15% more time for each record
        ],
        measures.row_rate,
        postgres=True,
    ),
    Scenario(
        "cpu-bound",
        "A step that takes 5 ms of CPU, on two processes",
        "nothing",
        [
            Contender("kpipe", steps=BURN),
            # The first worker hears of the second at its next heartbeat, by default in 3 s.
            Contender(
                "kpipe-workers", steps=BURN, workers=2, consumer={"heartbeat.interval.ms": 500}
            ),
            Contender("kpipe-in-process", steps=BURN, pool=2),
        ],
        [
            versus("kpipe-workers", "kpipe", at_least=1.7),
            versus("kpipe-in-process", "kpipe", at_least=1.7),
        ],
        measures.settled_rate,
    ),
    Scenario(
        "middleware",
        "Five pass-through middlewares",
        "nothing",
        [KPIPE, Contender("kpipe-middleware", middlewares=5)],
        [versus("kpipe-middleware", "kpipe", at_least=0.6)],
    ),
    Scenario(
        "named-steps",
        "Three quick steps and a sink, by name from a registry",
        "nothing",
        [
            Contender("kpipe", steps=QUICK_STEPS),
            Contender("kpipe-named", steps=QUICK_STEPS, named=True),
        ],
        [versus("kpipe-named", "kpipe", at_least=0.9)],
    ),
    Scenario(
        "forked-memory",
        "Eight handlers of an App, and eight separate processes",
        "nothing",
        [Contender("kpipe-app", forked=HANDLERS), Contender("kpipe-separate", separate=HANDLERS)],
        [
            Target(
                f"kpipe-app / kpipe-separate, {PROPORTIONAL}",
                lambda median: (
                    median("kpipe-app", PROPORTIONAL) / median("kpipe-separate", PROPORTIONAL)
                ),
                at_most=1,
            )
        ],
        measures.shared_memory,
        backlog=None,
    ),
    Scenario(
        "admin",
        "The admin plugin on, reporting every second",
        "nothing",
        [KPIPE, Contender("kpipe-admin", admin=True)],
        [versus("kpipe-admin", "kpipe", at_least=0.97)],
    ),
    Scenario(
        "admin-command",
        "From a command to the last of ten instances' acknowledgements, at 1,000 records/s",
        "note_delay",
        [Contender("kpipe", admin=True, instances=10)],
        [limit(P99, 1000)],
        measures.latency,
        backlog=None,
    ),
]
