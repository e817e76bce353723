"""Describes a pipeline from environment variables alone."""

import difflib
import os
from pathlib import Path
from typing import Any

from kpipe.applications.configuration import build, split
from kpipe.applications.registry import Registry
from kpipe.errors import ConfigError
from kpipe.pipeline import Pipeline
from kpipe.plugins import installed

_CONSUMER_KEYS = {
    "METRICS_INTERVAL_SEC": "metrics_interval",
    "SHUTDOWN_TIMEOUT_SEC": "shutdown_timeout",
}
_VARIABLES = (
    *("KAFKA_BOOTSTRAP_SERVERS", "KAFKA_CONSUMER_GROUP", "KAFKA_TOPIC", "PROCESSOR_PIPELINE"),
    *("KPIPE_FORMAT", "KPIPE_REGISTRY", "KPIPE_SINK", *_CONSUMER_KEYS),
)
# How an error's place in the tables reads as a variable.
_PLACES = {
    "steps": "PROCESSOR_PIPELINE",
    "sinks[1]": "KPIPE_SINK",
    "sources[1]: format": "KPIPE_FORMAT",
    "sources[1]: registry": "KPIPE_REGISTRY",
    "sources[1]": "KAFKA_TOPIC",
    **{f"consumer: {key}": name for name, key in _CONSUMER_KEYS.items()},
}
# The environment is full of other programs' names, so only a slip of a letter or two counts.
_LIKENESS_OF_A_SLIP = 0.9


def pipeline_from_environment(registry: Registry) -> Pipeline:
    given = {name: text for name, value in os.environ.items() if (text := value.strip())}
    _refuse_slips(given)
    if "KAFKA_TOPIC" not in given:
        raise ConfigError("KAFKA_TOPIC is not set. Set it to the topics to read, with commas.")
    document = {
        "consumer": {key: given[name] for name, key in _CONSUMER_KEYS.items() if name in given},
        "sources": {
            "topics": given["KAFKA_TOPIC"],
            "format": _named(given, "KPIPE_FORMAT", "json"),
            **({"registry": given["KPIPE_REGISTRY"]} if "KPIPE_REGISTRY" in given else {}),
        },
        "steps": split(given.get("PROCESSOR_PIPELINE", "")),
        "sinks": _named(given, "KPIPE_SINK", "console"),
    }
    try:
        return build(document, registry, Path())
    except ConfigError as error:
        message = str(error)
        _refuse_orphans(given, message)
        if "The source has no schema to read with" in message:
            raise ConfigError(
                "KPIPE_FORMAT has no schema to read with. Set KPIPE_REGISTRY to a Schema "
                "Registry's URL, or KPIPE_FORMAT_SCHEMA_FILE to a schema's file (for Protobuf, "
                "of one message type)."
            ) from None
        for place, variable in _PLACES.items():
            if message.startswith(place):
                raise ConfigError(variable + message.removeprefix(place)) from None
        raise


def _named(given: dict[str, str], variable: str, default: str) -> dict[str, Any]:
    """`KPIPE_SINK_TOPIC` is the option `topic` of `KPIPE_SINK`."""
    prefix = f"{variable}_"
    options = {n.removeprefix(prefix).lower(): v for n, v in given.items() if n.startswith(prefix)}
    return {**options, "use": given.get(variable, default)}


def _refuse_orphans(given: dict[str, str], message: str) -> None:
    """An option that the default does not take was meant for a sink or format that is not named."""
    for place, kind in ("sinks[1]", "sinks"), ("sources[1]: format", "formats"):
        variable = _PLACES[place]
        options = sorted(name for name in given if name.startswith(f"{variable}_"))
        if options and variable not in given and message.startswith(place):
            raise ConfigError(
                f"{options[0]} is an option of {variable}, which is not set. Set {variable} too, "
                f"to one of: {', '.join(installed().names(kind))}."
            ) from None


def _refuse_slips(given: dict[str, str]) -> None:
    unset = [name for name in _VARIABLES if name not in given]
    for name in given.keys() - set(_VARIABLES):
        if close := difflib.get_close_matches(name.upper(), unset, 1, _LIKENESS_OF_A_SLIP):
            raise ConfigError(f"kpipe does not read the variable {name}. Did you mean {close[0]}?")
