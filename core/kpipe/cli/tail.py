"""`kpipe tail`."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from typing import Any

import click

from kpipe.cli.connection import Connection, NoSuchTopic
from kpipe.cli.notation import Target
from kpipe.cli.records import Decode, decoder, line_writer
from kpipe.cli.root import Failure
from kpipe.cli.terminal import counted, note, print_lines
from kpipe.cli.topic_format import TopicFormat
from kpipe.decisions.starting import Log
from kpipe.errors import ConfigError, Reject, Unavailable, describe
from kpipe.message import Message
from kpipe.offsets import Partition
from kpipe.record import Record, undecoded
from kpipe.topics import Topics

_FOLLOW_SECONDS = 0.2
_SECONDS_A_PARTITION = 0.001  # so that asking for their ends stays a small share of a core
# A format's sentences about keywords such as registry=, which a command line does not have.
_ADVICE_FOR_CODE = re.compile(r"(?<=\.) [^.]*\w=.*?(?:\.(?= )|$)")


def print_records(
    config: Mapping[str, Any], topic: str, format: TopicFormat, start: Target, follow: bool
) -> None:
    """A negative `start` counts back from the end."""
    undecodable, advice, line = 0, None, line_writer()
    with ExitStack() as stack:
        decoders = [stack.enter_context(decoder(reading)) for reading in format.readings()]
        connection = stack.enter_context(Connection(config))
        if follow:
            stack.enter_context(suppress(KeyboardInterrupt))
        for batch in _batches(connection, topic, start, follow):
            lines: list[str] = []
            for message in batch:
                try:
                    lines += map(line, _decode(decoders, message))
                except Reject as error:
                    record, cause = undecoded(message), _ADVICE_FOR_CODE.sub("", str(error))
                    print_lines([*lines, line(record)])
                    note(f"{record.place} cannot be decoded, and is shown raw. {cause}")
                    lines, undecodable = [], undecodable + 1
                    advice = advice or format.advice(message.value() or b"", cause)
            print_lines(lines)
    if undecodable:
        raise Failure(f"{counted(undecodable, 'record')} could not be decoded. {advice}")


def _decode(decoders: list[Decode], message: Message) -> list[Record[Any]]:
    """Whichever decoder reads the record is tried first for the next."""
    faults = []
    for decode in decoders:
        try:
            records = decode(message)
        except ConfigError, Unavailable:
            raise
        except Exception as error:
            faults.append(str(error) if isinstance(error, Reject) else describe(error))
        else:
            if faults:
                decoders.insert(0, decoders.pop(len(faults)))
            return records
    raise Reject(" ".join(dict.fromkeys(faults)))


def _batches(
    connection: Connection, topic: str, start: Target, follow: bool
) -> Iterator[list[Message]]:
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
        offsets = connection.offsets_at(logs, start)
    while True:
        spans = {p: (max(offsets.get(p, 0), log.first), log.end) for p, log in logs.items()}
        yield from connection.batches(spans)
        if not follow:
            return
        offsets = {partition: max(span) for partition, span in spans.items()}
        time.sleep(_FOLLOW_SECONDS + _SECONDS_A_PARTITION * len(logs))
        before, logs = logs, _once_it_exists(topic, logs_now)
        if any(log.topic_id != before.get(p, log).topic_id for p, log in logs.items()):
            note(f"{topic} was deleted and made again. Reading it from its start.")
            offsets = {}


def _once_it_exists(topic: str, look: Callable[[], dict[Partition, Log]]) -> dict[Partition, Log]:
    with suppress(NoSuchTopic):
        return look()
    note(f"{topic} is gone. Waiting for it.")
    while True:
        time.sleep(_FOLLOW_SECONDS)
        with suppress(NoSuchTopic):
            return look()
