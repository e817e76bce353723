"""How a source's bytes become keys and values."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from kpipe.errors import ConfigError, Reject, describe
from kpipe.functions import trait
from kpipe.layers import Layers
from kpipe.message import Message, read_headers
from kpipe.record import Record
from kpipe.schemas import SchemaResolver
from kpipe.steps import DECODE, FLAT_MAP, Step, own_step


@dataclass(frozen=True)
class Reading:
    value: Layers
    key: Layers | None = None
    registry: SchemaResolver | None = None

    def skipping(self, count: int) -> Reading:
        if self.value.framed:
            raise _both()
        return replace(self, value=replace(self.value, skipped=count))

    def with_registry(self, registry: SchemaResolver) -> Reading:
        """It frames values in Avro, Protobuf or JSON, and keys in Avro or Protobuf."""
        value, key = self.value, self.key
        if self.registry is not None or value.framed:
            raise ConfigError("The source has a registry already. Give it one, once.")
        if value.can_be_framed:
            if value.skipped:
                raise _both()
            value = replace(value, framed=registry.frame(value.format))
        if key and not key.framed and key.has_schemas:
            key = replace(key, framed=registry.frame(key.format, key=True))
        if value is self.value and key is self.key:
            raise ConfigError(
                "This source's format has no use for a registry. Leave the registry out, or read "
                "with kpipe.avro (without container=True), kpipe.protobuf or kpipe.json."
            )
        return Reading(value, key, registry)

    def check(self) -> None:
        """It waits for the terminal, as `with_schema_registry` may stand anywhere before that."""
        for who, layers in ("The source", self.value), ("key_format", self.key):
            if layers and layers.lacks_schema:
                raise ConfigError(
                    f"{who} has no schema to read with. Give it one (for Protobuf, one message "
                    "type), or give the source registry=."
                )

    def key_steps(self) -> list[Step]:
        """What even a tombstone goes through."""
        if self.key is None:
            return []
        decode, framed = self.key.decode_record, self.key.framed

        def decode_key(record: Record[Any]) -> Record[Any]:
            if (key := record.raw_key) is None:
                return record
            try:
                key = decode(key, record.topic, record.headers if framed else ())
            except Reject as error:
                raise Reject(f"the key cannot be decoded: {describe(error)}") from error
            return record.replace(key=key)

        return [Step(DECODE, decode_key, "decode key", True, self.key.nonblocking)]

    def value_steps(self) -> list[Step]:
        """One step, however many layers there are, and a second to open a container."""
        value = self.value
        step = Step(DECODE, value.decode, "decode", nonblocking=value.nonblocking)
        if value.framed:
            decode = _from_message(value)
            step = replace(step, fn=decode, takes_message=True)
            if not step.nonblocking:
                step = Step(DECODE, lambda r: decode(r.value, r._message), "decode", True)
        return [step, own_step(FLAT_MAP, "container", list)] if value.is_container else [step]

    def resources(self) -> list[object]:
        """Those of them that are context managers are entered for each run."""
        return [*self.value.resources(), *(self.key.resources() if self.key else ())]


def _from_message(layers: Layers) -> Callable[..., Any]:
    if not (layers.codecs or layers.model) and (quick := trait(layers.framed, "message_decoder")):
        return quick()  # type: ignore[no-any-return]
    decode = layers.decode_record

    def decode_message(data: bytes, message: Message) -> Any:
        return decode(data, message.topic(), read_headers(message))

    return decode_message


def _both() -> ConfigError:
    return ConfigError(
        "skip_bytes does not go with a registry, which reads the prefix itself. Leave one out."
    )
