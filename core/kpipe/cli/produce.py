"""`kpipe produce`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, BinaryIO, NamedTuple, TypeVar

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource  # type: ignore[attr-defined]
from rich.progress import MofNCompleteColumn, Progress

from kpipe.cli.connection import Connection
from kpipe.cli.json_file import BadFile, values_in
from kpipe.cli.root import Failure
from kpipe.cli.terminal import console, counted, note
from kpipe.config import connection_config, guarded, producer_config
from kpipe.errors import ConfigError, NotReady, Reject, Unavailable, describe
from kpipe.functions import trait
from kpipe.layers import Layers
from kpipe.message import Header
from kpipe.offsets import Partition
from kpipe.producer import Producer

T = TypeVar("T")

_PATIENCE_SECONDS = 30
_MOST_FAULTS_SHOWN = 10
_RECORD_OVERHEAD_BYTES = 75  # the framing of a batch that holds one record


class Outgoing(NamedTuple):
    line: int
    value: bytes
    key: bytes | None
    headers: Sequence[Header]


def send_file(
    config: Mapping[str, Any],
    topic: str,
    file: BinaryIO,
    key_field: str | None,
    value_layers: Layers,
    key_layers: Layers | None,
) -> None:
    # Protobuf's JSON form has floats and base64 text of its own.
    is_protobuf = trait(value_layers.format, "schema_type") == "PROTOBUF"
    binary = not (is_protobuf or value_layers.is_json)
    try:
        values = values_in(file.read(), float if is_protobuf else Decimal, binary)
    except BadFile as fault:
        raise Failure(f"{file.name}, {fault}. Nothing was sent.") from None
    if not values:
        raise Failure(f"{file.name} has no records.")
    with Connection(config) as connection:
        connection.logs([Partition(topic, 0)])  # says so at once if there is no such topic
    most_bytes = _size_limit(producer_config(config), topic)

    def encode(line: int, value: Any) -> Outgoing:
        data, headers = value_layers.encode_record(value, topic, ())
        key = None if key_field is None else _field(value, key_field)
        if key is not None and key_layers is not None:
            key, headers = key_layers.encode_record(key, topic, headers)
        elif key is not None:
            key = _plain_key(key)
        if (size := len(data) + len(key or b"") + _RECORD_OVERHEAD_BYTES) > most_bytes:
            raise Reject(
                f"it takes {size:,} bytes, and the most that {topic} takes is {most_bytes:,}"
            )
        return Outgoing(line, data, key, headers)

    records = _encode_all(file.name, values, encode)
    send(config, topic, records)
    note(f"Sent {counted(len(records), 'record')} to {topic}.")


def _size_limit(config: Mapping[str, Any], topic: str) -> int:
    """The producer's, or the topic's if the brokers tell it and it applies to the size as sent."""
    limit = int(config.get("message.max.bytes", 1_000_000))
    if config.get("compression.type", config.get("compression.codec", "none")) != "none":
        return limit
    admin: Any = AdminClient(guarded(connection_config(config), lambda error: None))
    with admin, suppress(KafkaException, KeyError):
        asked = ConfigResource("topic", topic)
        settings = admin.describe_configs([asked], request_timeout=3)[asked].result()
        limit = min(limit, int(settings["max.message.bytes"].value))
    return limit


def _field(value: Any, field: str) -> Any:
    if not isinstance(value, dict) or field not in value:
        raise Reject(f"it has no field {field!r} for --key")
    return value[field]


def _plain_key(key: Any) -> bytes:
    if type(key) not in (str, int, bytes):
        raise Reject("its key is neither text nor a whole number. Give --key-format")
    return key if isinstance(key, bytes) else str(key).encode()


def _encode_all(
    name: str, values: Sequence[tuple[int, Any]], encode: Callable[[int, Any], Outgoing]
) -> list[Outgoing]:
    records, faults = [], []
    with _progress() as progress:
        for line, value in progress.track(values, description="Checking"):
            try:
                records.append(_when_ready(partial(encode, line, value)))
            except (ConfigError, Unavailable):
                raise
            except Exception as error:
                cause = str(error) if isinstance(error, Reject) else describe(error)
                faults.append(f"{name}, line {line}: {cause}")
    if faults:
        verdict = f"{len(faults):,} of {counted(len(values), 'record')} cannot be written."
        raise Failure("\n".join([f"{verdict} Nothing was sent.", *faults[:_MOST_FAULTS_SHOWN]]))
    return records


def send(config: Mapping[str, Any], topic: str, records: Sequence[Outgoing]) -> None:
    """Returns once the broker has them all."""
    answers: SimpleQueue[tuple[int, BaseException | None]] = SimpleQueue()
    waiting = sent = 0

    def answer(line: int, error: BaseException | None) -> None:
        answers.put((line, error))

    def report(subject: str, problem: str | None) -> None:
        if problem:
            note(f"{subject}: {problem}")

    def collect() -> None:
        nonlocal waiting, sent
        line, error = answers.get(timeout=_PATIENCE_SECONDS)
        if error is not None:
            raise Reject(f"Line {line} was refused: {error}")
        waiting, sent = waiting - 1, sent + 1
        if sent % 100 == 0:
            progress.update(bar, completed=sent)

    with Producer(producer_config(config), report, "Kafka") as producer, _progress() as progress:
        bar = progress.add_task("Sending", total=len(records))
        try:
            for line, value, key, headers in records:
                done = partial(answer, line)
                _when_ready(partial(producer.send, topic, value, key, headers, None, done))
                waiting += 1
                while not answers.empty():
                    collect()
            while waiting:
                collect()
        except (Empty, Reject, ConfigError, Unavailable) as error:
            cause = str(error) or f"The brokers gave no answer in {_PATIENCE_SECONDS} s."
            raise Failure(
                f"{cause}\nAt least {sent:,} of {counted(len(records), 'record')} reached {topic}."
            ) from None


def _when_ready(call: Callable[[], T]) -> T:
    while True:
        try:
            return call()
        except NotReady as unready:
            try:
                unready.future.result(_PATIENCE_SECONDS)
            except TimeoutError:
                raise Unavailable(f"There was no answer in {_PATIENCE_SECONDS} s.") from None


def _progress() -> Progress:
    screen = console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal)
