"""Chooses what the sink writes values and keys with: the source's way, unless told otherwise."""

from dataclasses import dataclass, replace
from typing import Any

from kpipe import ConfigError, SinkContext
from kpipe.functions import trait
from kpipe.layers import Layers, codecs_of, registry_of
from kpipe.schemas import SchemaResolver

TYPE_HEADER = "Message-Type"


@dataclass(frozen=True, repr=False)  # a registry's URL may hold a password
class Output:
    """`to_kafka`'s options, as they were given."""

    format: Any = None
    key_format: Any = None
    codecs: Any = None
    registry: str | SchemaResolver | None = None
    subject: str | None = None
    auto_register: bool = False
    type_header: str | bool | None = None

    def header_name(self) -> str | None:
        if self.type_header is None or isinstance(self.type_header, bool):
            return TYPE_HEADER if self.type_header else None
        if not isinstance(self.type_header, str) or not self.type_header.isprintable():
            raise ConfigError(f"to_kafka: type_header is a name or True, not {self.type_header!r}.")
        if not self.type_header:
            raise ConfigError("to_kafka: type_header is empty. Give a name, or True.")
        return self.type_header

    def layers(self, context: SinkContext) -> tuple[Layers | None, Layers | None]:
        """The value's and the key's. `None` is the source's own, whose bytes may be forwarded."""
        if self.subject is not None and not (isinstance(self.subject, str) and self.subject):
            raise ConfigError(f"to_kafka: subject is a name, not {self.subject!r}.")
        own = None if self.registry is None else registry_of(self.registry)
        value = self._value(context, own)
        written = value or Layers.of(context.format)
        if written.is_container and trait(written.format, "own_schema")() is None:
            raise ConfigError(
                "to_kafka needs a schema to write container files with. Give the source schema=, "
                "or the sink a format."
            )
        return value, self._key(context, own, written)

    def _value(self, context: SinkContext, own: SchemaResolver | None) -> Layers | None:
        asks_framing = bool(own or self.subject or self.auto_register)
        if self.format is None and self.codecs is None and not asks_framing:
            return None
        source = Layers.of(context.format)
        layers = source if self.format is None else Layers.of(self.format)
        if layers.is_json:  # so that it writes whatever the model reads, bytes for one
            layers = replace(layers, model=source.model)
        if self.codecs is not None:
            layers = replace(layers, codecs=codecs_of(self.codecs))
        if not asks_framing and not layers.lacks_schema:
            return layers
        if not layers.can_be_framed:
            raise ConfigError(
                "to_kafka's format has no use for a registry. Write Avro, Protobuf or JSON, or "
                "leave out registry, subject and auto_register."
            )
        registry = _registry(context, own, layers)
        framed = registry.frame(
            layers.format, subject=self.subject, auto_register=self.auto_register
        )
        return replace(layers, framed=framed)

    def _key(
        self, context: SinkContext, own: SchemaResolver | None, value: Layers
    ) -> Layers | None:
        if self.key_format is not None:
            key = Layers.of(self.key_format)
            if key.framed or not (key.lacks_schema or (key.has_schemas and value.framed)):
                return key
        elif context.key_format is not None and own and Layers.of(context.key_format).framed:
            key = Layers.of(context.key_format)  # its id means nothing in another registry
        else:
            return None
        schema = trait(key.format, "own_schema")
        registers = self.auto_register and schema is not None and schema() is not None
        registry = _registry(context, own, value)
        return replace(key, framed=registry.frame(key.format, key=True, auto_register=registers))


def _registry(context: SinkContext, own: SchemaResolver | None, value: Layers) -> SchemaResolver:
    if registry := own or (value.framed and value.framed.resolver) or context.registry:
        return registry
    raise ConfigError(
        "to_kafka needs a registry for subject=, auto_register= or a format with no schema of "
        "its own. Give it, or the source, registry=."
    )
