"""Times each command on Apache Kafka, beside a bare confluent-kafka script and kcat.

    python -m benchmarks.commands [--scale 10] [--only GROUP ...]

Each cell is a whole process, start-up included. The share is the bare script's CPU time over
kpipe's, as CPU time varies least on a busy machine. Linux reports no child's memory as less than
this process's own, 30 to 50 MB.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.bed.cluster import Cluster
from tests.bed.kafka import KafkaBroker

APP = """
import os, kpipe
stream = kpipe.json(os.environ["TOPICS"].split(","))
pipeline = stream.with_dead_letter_topic(os.environ["LETTERS"]).to_custom(lambda value: None)
"""

# The least that does each job: no checks, no explanations, and one request of each kind.
BARE = """
import os, sys, orjson
from confluent_kafka import Consumer, Producer, TopicPartition
job, *words = sys.argv[1:]
reach = {"bootstrap.servers": os.environ["KAFKA_BOOTSTRAP_SERVERS"]}
topics, out = os.environ["TOPICS"].split(","), sys.stdout.buffer

def consumer_of(topics):
    own = {"group.id": os.environ["KAFKA_CONSUMER_GROUP"], "enable.partition.eof": True}
    quick = {"fetch.queue.backoff.ms": 5, "fetch.wait.max.ms": 10, "enable.auto.commit": False}
    consumer = Consumer(reach | own | quick | {"auto.offset.reset": "earliest"})
    found = consumer.list_topics().topics
    return consumer, [TopicPartition(t, p, -2) for t in topics for p in found[t].partitions]

def read(topics, join=False):
    consumer, partitions = consumer_of(topics)
    consumer.subscribe(topics) if join else consumer.assign(partitions)
    left = len(partitions)
    while left:
        for message in consumer.consume(500, 0.01):
            if message.error() is None:
                yield message
            else:
                left -= 1
    if join and any(at.offset > 0 for at in consumer.position(partitions)):
        consumer.commit(asynchronous=False)
    consumer.close()

def show(m):
    out.write(orjson.dumps({
        "topic": m.topic(), "partition": m.partition(), "offset": m.offset(),
        "timestamp": m.timestamp()[1], "key": m.key(), "headers": m.headers(),
        "value": orjson.loads(m.value()),
    }, bytes.decode) + b"\\n")

def offsets(consumer, partitions, which):
    return consumer.offsets_for_times([TopicPartition(p.topic, p.partition, which)
                                       for p in partitions])

if job == "produce":
    producer, errors = Producer(reach | {"enable.idempotence": True}), []
    producer.list_topics(words[0])
    headers = orjson.loads(words[2]) if words[2:] else None
    for line in open(words[1], "rb"):
        value = orjson.loads(line)
        while len(producer) > 50_000:
            producer.poll(0.01)
        producer.produce(words[0], orjson.dumps(value), str(value["id"]), headers=headers,
                         on_delivery=lambda error, _: error and errors.append(error))
    sys.exit(producer.flush() or len(errors))
elif job == "tail":
    for message in read(words):
        show(message)
elif job == "count":
    print(sum(1 for _ in read(words)))
elif job == "letters":
    from collections import Counter
    print(Counter(dict(m.headers())["x-dlq-exception-class"] for m in read(words)))
elif job == "replay":
    for message in read(words, join=True):
        dict(message.headers())["x-dlq-group"], orjson.loads(message.value())
elif job == "run":
    for message in read(topics, join=True):
        orjson.loads(message.value())
else:
    consumer, partitions = consumer_of(topics)
    if job == "lag":
        firsts, ends = (offsets(consumer, partitions, which) for which in (-2, -1))
        for row in zip(firsts, consumer.committed(partitions), ends):
            print(row[0].topic, row[0].partition, *(at.offset for at in row))
    elif job == "rewind":
        consumer.commit(offsets=offsets(consumer, partitions, -1), asynchronous=False)
    elif job == "skip":
        consumer.commit(offsets=[TopicPartition(topics[0], 0, 1)], asynchronous=False)
    elif job == "peek":
        consumer.assign([TopicPartition(topics[0], 0, 0)])
        show(consumer.poll(10))
    consumer.close()
"""

REHEARSAL = """
import sys, kpipe, kpipe.testing
values = [{"id": n} for n in range(int(sys.argv[1]))]
outcome = kpipe.testing.run(kpipe.json("t").pipe(dict).to_custom(lambda value: None), values)
assert outcome.outputs == values
"""

BARE_REHEARSAL = """
import sys, confluent_kafka, orjson
values = [{"id": n} for n in range(int(sys.argv[1]))]
assert [dict(orjson.loads(orjson.dumps(value))) for value in values] == values
"""

WATCHED = """
import os, kpipe
kpipe.json(os.environ["TOPICS"]).with_admin().to_custom(lambda value: None).run()
"""

_MODULES = "cli.dlq", "cli.lag", "cli.moves", "cli.produce", "cli.tail", "cli.topic_format"
WARM_UP = f"python -c 'import app, kpipe_admin.screen, kpipe.{', kpipe.'.join(_MODULES)}'"


class Case(NamedTuple):
    """Command lines. One that ends in `&` is interrupted once it has printed something."""

    name: str
    kpipe: str
    bare: str | None = None
    kcat: str | None = None


class Bench:
    def __init__(self, cluster: Cluster, folder: Path) -> None:
        self.cluster, self.folder = cluster, folder
        scripts = {"app": APP, "bare": BARE, "watched": WATCHED}
        for name, text in (scripts | {"kit": REHEARSAL, "bare_kit": BARE_REHEARSAL}).items():
            (folder / f"{name}.py").write_text(text)
        unwanted = "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED"
        self.environment = {k: v for k, v in os.environ.items() if k not in unwanted} | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPYCACHEPREFIX": os.environ.get("PYTHONPYCACHEPREFIX", str(folder / "cache")),
            "KAFKA_BOOTSTRAP_SERVERS": cluster.bootstrap_servers,
            "KPIPE_ADMIN_SECRET": os.urandom(16).hex(),
            "TOPICS": "none",
            "LETTERS": "none.dlq",
        }
        self.new_group()

    def new_group(self) -> str:
        group = self.environment["KAFKA_CONSUMER_GROUP"] = self.cluster.config()["group.id"]
        return group

    def file(self, lines: int, size: int) -> str:
        with open(self.folder / "input.jsonl", "w") as file:
            for n in range(lines):
                order = {"id": n, "n": 1.5}
                if size > 100:
                    item = {"sku": f"sku-{n % 997}", "note": "é" + "x" * 55, "price": 9.95}
                    order["items"] = [item] * (size // 101)
                print(json.dumps(order, separators=(",", ":"), ensure_ascii=False), file=file)
        return file.name

    @contextmanager
    def started(self, line: str, **streams: object) -> Iterator[subprocess.Popen]:
        words = shlex.split(line.removesuffix("&"))
        with subprocess.Popen(words, cwd=self.folder, env=self.environment, **streams) as process:
            try:
                yield process
            finally:
                process.kill()

    def time(self, line: str) -> tuple[float, float, float]:
        """CPU seconds, seconds on the clock, and the most memory in MB."""
        output = subprocess.PIPE if line.endswith("&") else subprocess.DEVNULL
        began = time.monotonic()
        with (
            tempfile.TemporaryFile() as errors,
            self.started(line, stdout=output, stderr=errors) as process,
        ):
            if process.stdout and process.stdout.readline():
                process.terminate()
            _, status, usage = os.wait4(process.pid, 0)
            if status and not process.stdout:
                errors.seek(0)
                raise SystemExit(f"{line} failed:\n{errors.read().decode()}")
        return usage.ru_utime + usage.ru_stime, time.monotonic() - began, usage.ru_maxrss / 1024


def start_up(bench: Bench, scale: float) -> Iterator[Case]:
    yield from (
        Case("`import kpipe`", "python -c 'import kpipe'", "python -c 'import confluent_kafka'"),
        Case("`--help`", "kpipe --help", "python -c 'import click, importlib.metadata'"),
        Case("`plugins`", "kpipe plugins", "python -c 'import click, importlib.metadata'"),
        Case("`broker`, until it listens", "kpipe broker &"),
        Case("`demo --orders 3000`", "kpipe demo --orders 3000"),
    )
    for count in 10, int(10_000 * scale):
        name = f"`testing.run`, {count:,} records"
        yield Case(name, f"python -m kit {count}", f"python -m bare_kit {count}")


def produce_and_tail(bench: Bench, scale: float) -> Iterator[Case]:
    kcat = f"kcat -q -b {bench.cluster.bootstrap_servers} -t"
    for lines, size in (1, 20), (100_000 * scale, 20), (10_000 * scale, 1000), (10 * scale, 9e5):
        file, what = bench.file(int(lines), int(size)), f"{lines:,.0f} of {size:,.0f} B"
        ours, bare, peer = (bench.cluster.topic(8) for _ in range(3))
        yield Case(
            f"`produce`, {what}",
            f"kpipe produce {ours} {file} --key id",
            f"python -m bare produce {bare} {file}",
            f"{kcat} {peer} -P -l {file}",
        )
        yield Case(
            f"`tail`, {what}",
            f"kpipe tail {bare} --from earliest",
            f"python -m bare tail {bare}",
            f"{kcat} {bare} -C -J -e -X fetch.wait.max.ms=10 -X queued.min.messages=10000000",
        )
        bench.cluster.admin.delete_topics([ours, bare, peer])[ours].result()


def dead_letters(bench: Bench, scale: float) -> Iterator[Case]:
    for count in 1, int(10_000 * scale):
        source, letters = bench.cluster.topic(), bench.cluster.topic(8)
        bench.environment |= {"TOPICS": source, "LETTERS": letters}
        facts = {"exception-class": "KeyError", "exception-message": "'customer'", "step": "enrich"}
        facts |= {"source-topic": source, "source-partition": "0", "source-offset": "7"}
        facts |= {"source-timestamp": "1700000000000", "attempts": "1", "group": bench.new_group()}
        headers = shlex.quote(json.dumps({f"x-dlq-{name}": fact for name, fact in facts.items()}))
        bench.time(f"python -m bare produce {letters} {bench.file(count, 200)} {headers}")
        for command, job in ("list", "letters"), ("list --json", "tail"):
            name = f"`dlq {command}`, {count:,}"
            yield Case(name, f"kpipe dlq {command} app:pipeline", f"python -m bare {job} {letters}")
        replay = "kpipe dlq replay app:pipeline --execute"
        yield Case(f"`dlq replay`, {count:,}", replay, f"python -m bare replay {letters}")


def positions(bench: Bench, scale: float) -> Iterator[Case]:
    for what, counts in ("1 partition", [1]), ("1,000 partitions", [1000]), ("50 topics", [4] * 50):
        topics = [bench.cluster.topic(count) for count in counts]
        bench.cluster.produce(topics[0], range(10), partition=0)
        bench.environment["TOPICS"] = ",".join(topics)
        place = f"{topics[0]}[0]@0"
        kcat = f"kcat -q -b {bench.cluster.bootstrap_servers} -t {topics[0]} -C -p 0 -o 0 -c 1"
        for job, words in (
            ("lag", ""),
            ("peek", place),
            ("skip", f"{place} --execute"),
            ("rewind", "--to latest --execute"),
            ("run", "--until-caught-up"),
        ):
            group = bench.new_group()
            bare = f"env KAFKA_CONSUMER_GROUP={group}-bare python -m bare {job}"
            ours = f"kpipe {job} app:pipeline {words}"
            yield Case(f"`{job}`, {what}", ours, bare, kcat if job == "peek" else None)
        bench.cluster.admin.delete_topics(topics)[topics[0]].result()


def admin(bench: Bench, scale: float) -> Iterator[Case]:
    bench.environment["TOPICS"], group = bench.cluster.topic(8), bench.new_group()
    with bench.started("python -m watched", stderr=subprocess.DEVNULL):
        bench.time("kpipe admin status")  # by its end, the instance is up
        bare = "python -m bare count kpipe.admin"
        yield Case("`admin status`", "kpipe admin status", bare)
        yield Case("`admin pause`", f"kpipe admin pause --group {group}", bare)
        yield Case("`top`, one screen", "kpipe top", bare)


def row(bench: Bench, case: Case) -> str:
    peer = case.kcat if shutil.which("kcat") else None
    ours, bare, kcat = (line and bench.time(line) for line in (case.kpipe, case.bare, peer))
    cells = ["{:.2f} / {:.2f} / {:.0f}".format(*t) if t else "" for t in (ours, bare, kcat)]
    return f"| {case.name} | {' | '.join(cells)} | {f'{bare[0] / ours[0]:.2f}' if bare else ''} |"


def main() -> None:
    groups = {f.__name__: f for f in (start_up, produce_and_tail, dead_letters, positions, admin)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the large inputs")
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    options = parser.parse_args()
    with ExitStack() as stack:
        servers = os.environ.get("KPIPE_TEST_BOOTSTRAP_SERVERS")
        servers = servers or stack.enter_context(KafkaBroker("1g")).bootstrap_servers
        bench = Bench(Cluster(servers), Path(stack.enter_context(tempfile.TemporaryDirectory())))
        # Compiles the bytecode, as installing would have.
        for line in "kpipe demo --orders 1", "kpipe plugins", "python -m kit 1", WARM_UP:
            bench.time(line)
        print("| CPU s / clock s / MB | kpipe | Bare script | kcat | Share of bare |")
        print("|---|--:|--:|--:|--:|")
        for name in options.only:
            for case in groups[name](bench, options.scale):
                print(row(bench, case), flush=True)


if __name__ == "__main__":
    main()
