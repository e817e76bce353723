"""`kpipe tail`."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from typing import Any

import click

from kpipe.cli.connection import Connection
from kpipe.cli.notation import Target
from kpipe.cli.records import Decode, decoder, json_line
from kpipe.cli.root import Failure
from kpipe.cli.terminal import counted, note
from kpipe.cli.topic_format import TopicFormat
from kpipe.decisions.starting import Log
from kpipe.errors import ConfigError, Reject, Unavailable, describe
from kpipe.message import Message
from kpipe.offsets import Partition
from kpipe.record import Record, undecoded
from kpipe.topics import Topics

_FOLLOW_SECONDS = 0.2


def print_records(
    config: Mapping[str, Any], topic: str, format: TopicFormat, start: Target, follow: bool
) -> None:
    """A negative `start` counts back from the end."""
    undecodable = 0
    with ExitStack() as stack:
        decoders = [stack.enter_context(decoder(reading)) for reading in format.readings()]
        connection = stack.enter_context(Connection(config))
        if follow:
            stack.enter_context(suppress(KeyboardInterrupt))
        for message in _messages(connection, topic, start, follow):
            try:
                records = _decode(decoders, message)
            except Reject as error:
                records = [undecoded(message)]
                undecodable += 1
                note(f"{records[0].place} cannot be decoded, and is shown raw. {error}")
            for record in records:
                click.echo(json_line(record).encode())  # JSON is UTF-8 in any locale
    if undecodable:
        raise Failure(
            f"{counted(undecodable, 'record')} could not be decoded. Check --format, --registry "
            "and --codec."
        )


def _decode(decoders: list[Decode], message: Message) -> list[Record[Any]]:
    """Whichever decoder reads the record is tried first for the next."""
    faults = []
    for index, decode in enumerate(decoders):
        try:
            records = decode(message)
        except (ConfigError, Unavailable):
            raise
        except Exception as error:
            faults.append(str(error) if isinstance(error, Reject) else describe(error))
        else:
            decoders.insert(0, decoders.pop(index))
            return records
    raise Reject(" ".join(dict.fromkeys(faults)))


def _messages(connection: Connection, topic: str, start: Target, follow: bool) -> Iterator[Message]:
    def logs_now() -> dict[Partition, Log]:
        if isinstance(start, tuple):
            return connection.logs([start[0]])
        return connection.logs(connection.partitions(Topics((topic,))) or [Partition(topic, 0)])

    if isinstance(start, tuple) and start[0].topic != topic:
        raise click.UsageError(f"--from names a place in {start[0].topic}, not in {topic}.")
    logs = logs_now()
    if isinstance(start, tuple):
        offsets = dict([start])
    elif isinstance(start, int):
        offsets = {p: log.end + start if start < 0 else start for p, log in logs.items()}
    else:
        offsets = connection.cluster.offsets_at(logs, start)
    while True:
        spans = {p: (max(offsets.get(p, 0), log.first), log.end) for p, log in logs.items()}
        yield from connection.read(spans)
        if not follow:
            return
        offsets = {partition: max(span) for partition, span in spans.items()}
        time.sleep(_FOLLOW_SECONDS)
        logs = logs_now()
