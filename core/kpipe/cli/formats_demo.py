"""`kpipe demo --formats`: JSON, Avro and Protobuf on one consumer, into one model."""

import logging
import random
from dataclasses import dataclass
from typing import Any

import click
lazy from google.protobuf.descriptor_pb2 import FileDescriptorSet

import kpipe
from kpipe.cli.broker import start_broker
from kpipe.cli.root import Failure
from kpipe.cli.running import run_to_end
from kpipe.cli.sender import Sender
from kpipe.cli.terminal import counted, log_to_stderr, note, print_table
from kpipe.layers import Layers
from kpipe.plugins import resolve

_PARTITIONS = 8
_FIELDS = {"id": "long", "customer": "string", "total": "long"}


@dataclass(frozen=True)
class Order:
    id: int
    customer: str
    total: int


def run_formats_demo(count: int) -> None:
    log_to_stderr(logging.WARNING)
    formats = {"json": resolve("formats", "json"), "avro": _avro(), "protobuf": _protobuf()}
    orders = [Order(n, f"customer-{n % 300}", random.randrange(1, 50_000)) for n in range(count)]
    got: dict[str, list[Order]] = {name: [] for name in formats}
    sizes = {}
    with start_broker() as broker:
        note(f"Started the embedded broker on {broker.bootstrap_servers}.")
        config = broker.config("kpipe-demo") | {"security.protocol": "plaintext"}
        consumer = kpipe.multi(config)
        for name, format in formats.items():
            topic, encode = f"orders.{name}", Layers(format).encode
            records = [(o.id, encode(o), o.customer.encode(), ()) for o in orders]
            sizes[name] = sum(len(value) for _, value, _, _ in records) / count
            broker.create_topic(topic, _PARTITIONS)
            with Sender(config, topic) as sender:
                sender.send([records], count)
            note(f"Wrote {counted(count, 'order')} to {topic}.")
            consumer = consumer.custom(topic, _into(got[name]), format=format, model=Order)
        note("Reading all three on one consumer, each into the same dataclass.")
        run_to_end(consumer)
    right = {name: len(set(orders) & set(read)) for name, read in got.items()}
    print_table(
        ["format", "bytes an order", "read", "equal to what was sent"],
        [(name, f"{sizes[name]:.0f}", f"{len(got[name]):,}", f"{right[name]:,}") for name in got],
        numeric={"bytes an order", "read", "equal to what was sent"},
    )
    if any(not len(got[name]) == right[name] == count for name in formats):
        raise Failure("Not every order came back once and unchanged.")
    click.echo(f"Every format gave back the same {counted(count, 'order')}.")


def _into(orders: list[Order]) -> Any:
    return lambda stream: stream.to_custom(orders.append)


def _avro() -> Any:
    fields = [{"name": name, "type": kind} for name, kind in _FIELDS.items()]
    return resolve("formats", "avro", schema={"type": "record", "name": "Order", "fields": fields})


def _protobuf() -> Any:
    resolve("formats", "protobuf")  # names the extra, where the import below would only fail
    files = FileDescriptorSet()
    order = files.file.add(name="order.proto", syntax="proto3").message_type.add(name="Order")
    for number, (name, kind) in enumerate(_FIELDS.items(), 1):
        field_type = "TYPE_INT64" if kind == "long" else "TYPE_STRING"
        order.field.add(name=name, number=number, type=field_type)
    return resolve("formats", "protobuf", schema=files)
