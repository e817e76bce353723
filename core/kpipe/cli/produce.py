"""`kpipe produce`: encodes a whole file into a temporary one, and then has that sent."""

import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from decimal import Decimal
from typing import IO, Any, BinaryIO

from kpipe.cli.connection import Connection
from kpipe.cli.json_file import BadFile, values_in
from kpipe.cli.patience import when_ready
from kpipe.cli.root import Failure
from kpipe.cli.sender import Outgoing, Sender
from kpipe.cli.terminal import counted, note, progress
from kpipe.config import producer_config
from kpipe.errors import ConfigError, Reject, Unavailable, describe
from kpipe.functions import trait
from kpipe.layers import Layers
from kpipe.offsets import Partition

Encode = Callable[[int, Any], Outgoing]

_MOST_FAULTS_SHOWN = 10
_RECORD_OVERHEAD_BYTES = 75  # the framing of a batch that holds one record
_BATCH_RECORDS = 500
_BATCH_BYTES = 1 << 20


def send_file(
    config: Mapping[str, Any],
    topic: str,
    file: BinaryIO,
    key_field: str | None,
    value_layers: Layers,
    key_layers: Layers | None,
) -> None:
    # The sender comes first, so that it connects meanwhile.
    with Sender(config, topic) as sender, tempfile.TemporaryFile() as spool:
        encode = _encoder(topic, key_field, value_layers, key_layers, _size_limit(config, topic))
        count = 0
        try:
            with progress("Checking") as advance:
                for batch in _batches(file.name, _values(file, value_layers, key_layers), encode):
                    pickle.dump(batch, spool, pickle.HIGHEST_PROTOCOL)
                    advance(count := count + len(batch))
        except BadFile as fault:
            raise Failure(f"{file.name}, {fault}. Nothing was sent.") from None
        except OSError as error:
            raise Failure(
                f"Cannot copy {file.name} to {tempfile.gettempdir()}: {error.strerror}. Nothing "
                "was sent. TMPDIR chooses another folder."
            ) from None
        if not count:
            raise Failure(f"{file.name} has no records.")
        sender.send(_spooled(spool), count)
    note(f"Sent {counted(count, 'record')} to {topic}.")


def _values(file: BinaryIO, values: Layers, keys: Layers | None) -> Iterator[tuple[int, Any]]:
    if trait(values.format, "schema_type") == "PROTOBUF":  # its JSON form has its own base64 text
        return values_in(file, float, binary=False)
    if values.is_json and keys is None:
        return values_in(file, _exact_number, binary=False)
    return values_in(file, Decimal, binary=not values.is_json)


def _exact_number(text: str) -> float | Decimal:
    """A float is far quicker to write, and serves if it is written with the same digits."""
    return number if repr(number := float(text)) == text else Decimal(text)


def _size_limit(config: Mapping[str, Any], topic: str) -> int:
    """The producer's, or the topic's if the brokers tell it."""
    limit = int(producer_config(config)["message.max.bytes"])
    with Connection(config) as connection:
        connection.require([Partition(topic, 0)])
        return min(
            limit, int(connection.cluster.topic_setting(topic, "max.message.bytes") or limit)
        )


def _encoder(
    topic: str, key_field: str | None, values: Layers, keys: Layers | None, most_bytes: int
) -> Encode:
    def encode(line: int, value: Any) -> Outgoing:
        data, headers = values.encode_record(value, topic, ())
        if key_field is None:
            key = None
        elif not isinstance(value, dict) or key_field not in value:
            raise Reject(f"it has no field {key_field!r} for --key")
        elif (key := value[key_field]) is None:
            pass
        elif keys is not None:
            key, headers = keys.encode_record(key, topic, headers)
        elif type(key) in (str, int):
            key = str(key).encode()
        elif not isinstance(key, bytes):
            raise Reject(
                f"its key, {key!s:.40}, is neither text nor a whole number. Write it as one, or "
                "give --key-format"
            )
        if (size := len(data) + len(key or b"") + _RECORD_OVERHEAD_BYTES) > most_bytes:
            raise Reject(
                f"it takes {size:,} bytes, and the most that {topic} takes is {most_bytes:,}"
            )
        return line, data, key, headers

    return encode


def _batches(
    name: str, values: Iterable[tuple[int, Any]], encode: Encode
) -> Iterator[list[Outgoing]]:
    """If any record is bad, it goes on to the end, and then fails."""
    batch: list[Outgoing] = []
    faults: list[str] = []
    total = bad = size = 0
    for line, value in values:
        total += 1
        try:
            batch.append(record := when_ready(encode, line, value))
        except ConfigError, Unavailable:
            raise
        except Exception as error:
            if (bad := bad + 1) <= _MOST_FAULTS_SHOWN:
                cause = str(error) if isinstance(error, Reject) else describe(error)
                faults.append(f"{name}, line {line}: {cause}")
            continue
        size += len(record[1])
        if len(batch) == _BATCH_RECORDS or size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if bad:
        verdict = f"{bad:,} of {counted(total, 'record')} cannot be written. Nothing was sent."
        raise Failure("\n".join([verdict, *faults]))
    yield batch


def _spooled(spool: IO[bytes]) -> Iterator[list[Outgoing]]:
    end = spool.tell()
    spool.seek(0)
    while spool.tell() < end:
        yield pickle.load(spool)
