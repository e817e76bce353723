"""Builds a connection and a format from the options that `tail` and `produce` share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from kpipe.config import with_environment
from kpipe.layers import Layers, codecs_of, registry_of
from kpipe.plugins import installed, resolve
from kpipe.reading import Reading
lazy from kpipe.cli.app import load_pipeline

_REGISTRY_FORMATS = "avro", "protobuf", "json"
_CODEC_MARKS = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
    b"\xff\x06\0\0sNaPpY": "snappy",
}


def connection_to(servers: str | None, app: str | None) -> dict[str, Any]:
    if app is not None:
        if servers is not None:
            raise click.UsageError("Give --app or --bootstrap-servers, not both.")
        return dict(load_pipeline(app).plan.config)
    config = dict(with_environment({"bootstrap.servers": servers} if servers else {}))
    if not config.get("bootstrap.servers"):
        raise click.UsageError("Give --bootstrap-servers or --app, or set KAFKA_BOOTSTRAP_SERVERS.")
    return config


@dataclass(frozen=True, repr=False)  # a registry's URL may hold a password
class TopicFormat:
    format: str | None
    registry: str | None
    schema: Path | None
    message: str | None
    container: bool
    codecs: Sequence[str]
    key_format: str | None

    def readings(self) -> list[Reading]:
        """Several if the registry is to say which: each refuses a schema of another type."""
        names = [self.format or "json"]
        if self.registry and not self.format and not self._own_options():
            names = [name for name in _REGISTRY_FORMATS if name in installed().names("formats")]
        return self._readings(names)

    def for_writing(self, subject: str | None, auto_register: bool) -> tuple[Layers, Layers | None]:
        """The value's layers, and the key's."""
        if self.registry and not self.format:
            raise click.UsageError("With --registry, say --format avro, protobuf or json.")
        [reading] = self._readings([self.format or "json"])
        value = reading.value
        if reading.registry and value.framed:
            framed = reading.registry.frame(
                value.format, subject=subject, auto_register=auto_register
            )
            value = replace(value, framed=framed)
        return value, reading.key

    def advice(self, value: bytes, cause: str) -> str:
        """Which option to change, for a value that could not be read."""
        codec = next((name for mark, name in _CODEC_MARKS.items() if value.startswith(mark)), None)
        if cause.startswith("the key "):
            return "Check --key-format, or leave it out."
        if codec and codec not in self.codecs:
            return f"The first looks compressed: try --codec {codec}."
        if value.startswith(b"Obj\x01") and not self.container:
            return "The first looks like an Avro container: try --format avro --container."
        if value.startswith(b"\0") and not self.registry:
            return "The first looks framed by a Schema Registry: try --registry URL."
        chosen = {"--format": self.format, "--schema": self.schema, "--message": self.message}
        chosen |= {"--registry": self.registry, "--codec": ", ".join(self.codecs)}
        if (
            given := [name for name, option in chosen.items() if option]
            + ["--container"] * self.container
        ):
            return f"Check {' and '.join(given)}. Alone, --format bytes shows any value."
        return (
            "They were read as JSON. For text give --format string, for Avro or Protobuf that "
            "format with --schema or --registry, or else --format bytes."
        )

    def _own_options(self) -> dict[str, Any]:
        given = {"schema": self.schema, "message": self.message, "container": self.container}
        return {name: option for name, option in given.items() if option}

    def _readings(self, names: Sequence[str]) -> list[Reading]:
        if (options := self._own_options()) and not self.format:
            raise click.UsageError(f"--{next(iter(options))} goes with --format avro or protobuf.")
        registry = registry_of(self.registry) if self.registry else None
        key = Layers.of(self.key_format) if self.key_format else None
        readings = []
        for name in names:
            value = Layers(resolve("formats", name, **options), codecs_of(self.codecs))
            if registry is None and value.lacks_schema:
                raise click.UsageError(
                    f"--format {name} needs --registry, or --schema (and --message, if a "
                    "descriptor set has several types)."
                )
            reading = Reading(value, key)
            readings.append(reading.with_registry(registry) if registry else reading)
            readings[-1].check()
        return readings
