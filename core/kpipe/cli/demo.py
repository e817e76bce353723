"""`kpipe demo`: a real pipeline, and checks on what came out of it."""

import asyncio
import json
import logging
import random
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import Any, NamedTuple

import click
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import NewTopic  # type: ignore[attr-defined]

import kpipe
from kpipe.admin_client import NO_TIMEOUT, AdminClient
from kpipe.cli.broker import start_broker
from kpipe.cli.connection import Connection
from kpipe.cli.patience import PATIENCE_SECONDS
from kpipe.cli.root import Failure
from kpipe.cli.running import run_to_end
from kpipe.cli.sender import Sender
from kpipe.cli.terminal import counted, log_to_stderr, note
from kpipe.client_callbacks import guarded
from kpipe.config import connection_config, with_environment
from kpipe.plugins import installed
from kpipe.topics import Topics

Order = dict[str, Any]

_PARTITIONS = 8
_CUSTOMERS = 300
_LOOKUP_SECONDS = 0.02, 0.08


class Stage(NamedTuple):
    config: Mapping[str, Any]
    source: str
    output: str


async def look_up_risk(order: Order) -> Order:
    await asyncio.sleep(random.uniform(*_LOOKUP_SECONDS))  # as a call to another service would
    return order | {"risk": order["total"] % 100}


def run_demo(servers: str | None, count: int, mode: Any) -> None:
    log_to_stderr(logging.WARNING)
    # Each places two orders in a row, so that any concurrency puts their order to the test.
    names = [f"customer-{n // 2 % _CUSTOMERS}" for n in range(count)]
    orders: list[Order] = [
        {"id": n, "customer": name, "total": random.randrange(1, 50_000)}
        for n, name in enumerate(names)
    ]
    with _on_cluster(servers) if servers else _embedded() as stage:
        records = [(o["id"], json.dumps(o).encode(), o["customer"].encode(), ()) for o in orders]
        with Sender(stage.config, stage.source) as sender:
            sender.send([records], count)
        customers = counted(len(set(names)), "customer")
        note(f"Wrote {counted(count, 'order')} of {customers} to {stage.source}.")
        lookup = sum(_LOOKUP_SECONDS) / 2
        note(
            f"Running a {mode} pipeline whose look-up takes about {lookup * 1000:.0f} ms an order."
        )
        pipeline = (
            kpipe.json(stage.source, stage.config)
            .with_processing_mode(mode)
            .pipe(look_up_risk)
            .to_kafka(stage.output)
        )
        started = monotonic()
        metrics = run_to_end(pipeline)
        done, seconds = metrics.messages_processed, monotonic() - started
        if not metrics.caught_up:
            raise Failure("The demo was stopped before its end, so there is nothing to check.")
        note(
            f"{counted(done, 'order')} in {seconds:.1f} s. One at a time would take about "
            f"{done * lookup:,.0f} s."
        )
        verdicts = judge(orders, *_read_back(stage))
    for passed, finding in verdicts:
        mark = click.style("ok    ", fg="green") if passed else click.style("FAILED", fg="red")
        click.echo(f"{mark} {finding}")
    if not all(passed for passed, _ in verdicts):
        raise Failure("Not every check passed.")


def run_dashboard_demo() -> None:
    click.get_current_context().invoke(installed().build("commands", "admin").commands["demo"])


def judge(sent: Sequence[Order], got: Sequence[Order], uncommitted: int) -> list[tuple[bool, str]]:
    """Each check's result. `got` is the output, in the order of its partitions' logs."""
    copies = Counter(order["id"] for order in got)
    arrived = sum(order["id"] in copies for order in sent)
    repeats = len(got) - len(copies)
    expected = {order["id"]: order | {"risk": order["total"] % 100} for order in sent}
    wrong = sum(order != expected.get(order["id"]) for order in got)
    ids: dict[str, list[int]] = {order["customer"]: [] for order in sent}
    for order in got:
        ids.setdefault(order["customer"], []).append(order["id"])
    ordered = sum(seen == sorted(seen) for seen in ids.values())
    return [
        (arrived == len(sent), f"nothing lost: {arrived:,} of {len(sent):,} orders arrived"),
        (ordered == len(ids), f"every key in order: {ordered:,} of {len(ids):,} customers"),
        (not repeats, f"nothing twice: {counted(repeats, 'repeat')}"),
        (not wrong, f"every result right: {wrong:,} wrong"),
        (not uncommitted, f"everything committed: the group's lag is {uncommitted:,}"),
    ]


@contextmanager
def _embedded() -> Iterator[Stage]:
    with start_broker() as broker:
        note(f"Started the embedded broker on {broker.bootstrap_servers}.")
        config = broker.config("kpipe-demo") | {"security.protocol": "plaintext"}
        stage = Stage(config, "orders", "orders.enriched")
        for topic in (stage.source, stage.output):
            broker.create_topic(topic, _PARTITIONS)
        yield stage


@contextmanager
def _on_cluster(servers: str) -> Iterator[Stage]:
    name = f"kpipe-demo-{uuid.uuid4().hex[:12]}"
    config = with_environment(
        {"bootstrap.servers": servers, "group.id": name, "auto.offset.reset": "earliest"}
    )
    topics = f"{name}.orders", f"{name}.enriched"
    with Connection(config) as connection:
        connection.partitions(Topics(topics))  # says so at once if the cluster is out of reach
    admin: Any = AdminClient(guarded(connection_config(config), lambda error: None))
    try:
        created = admin.create_topics([NewTopic(topic, _PARTITIONS) for topic in topics])
        if refusals := _refusals(created):
            raise Failure(f"The demo needs two topics of its own, and cannot create {refusals[0]}")
        yield Stage(config, *topics)
    finally:
        deleted = admin.delete_topics(list(topics))
        deleted |= admin.delete_consumer_groups([name], request_timeout=NO_TIMEOUT)
        left = "\n".join(f"Could not delete {refusal}" for refusal in _refusals(deleted))
        note(left or "Deleted its topics and its group.")


def _refusals(requests: Mapping[str, Any]) -> list[str]:
    refusals = []
    for name, future in requests.items():
        try:
            future.result(PATIENCE_SECONDS)
        except TimeoutError:
            refusals.append(f"{name}: the brokers do not answer")
        except KafkaException as error:
            gone = KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.GROUP_ID_NOT_FOUND
            if error.args[0].code() not in gone:
                refusals.append(f"{name}: {error.args[0].str()}")
    return refusals


def _read_back(stage: Stage) -> tuple[list[Order], int]:
    """The output, and how many of the source's records the group has not committed."""
    with Connection(stage.config) as connection:
        outputs = connection.logs(connection.partitions(Topics((stage.output,))))
        messages = connection.read({p: (log.first, log.end) for p, log in outputs.items()})
        got = [json.loads(message.value() or b"") for message in messages]
        sources = connection.logs(connection.partitions(Topics((stage.source,))))
        stored = connection.store(None).load(stage.config["group.id"], sources)
    return got, sum(
        log.end - (stored[p].offset if p in stored else 0) for p, log in sources.items()
    )
