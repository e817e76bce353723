"""The keys of `[kafka]`, `[consumer]` and `[failure]`, and the methods that they stand for."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from kpipe.applications.keywords import converted, fitted, nearest, refuse_unknown
from kpipe.config import consumer_config
from kpipe.errors import ConfigError


class Key(NamedTuple):
    method: str
    parameter: str | None = None  # with none, the value is a table of the method's arguments


CONSUMER = {
    "name": Key("with_name", "name"),
    "mode": Key("with_processing_mode", "mode"),
    "concurrency": Key("with_concurrency", "n"),
    "max_keys": Key("with_key_ordered_max_keys", "n"),
    "poll_timeout": Key("with_poll_timeout", "d"),
    "max_poll_records": Key("with_max_poll_records", "n"),
    "commit_interval": Key("with_commit_interval", "d"),
    "batch_delay": Key("with_batch_delay", "d"),
    "shutdown_timeout": Key("with_drain_timeout", "shutdown"),
    "revoke_timeout": Key("with_drain_timeout", "revoke"),
    "metrics_interval": Key("with_metrics_reporter", "interval"),
    "backpressure": Key("with_backpressure"),
    "rate_limit": Key("with_rate_limit"),
    "circuit_breaker": Key("with_circuit_breaker"),
    "range": Key("with_range"),
}

FAILURE = {
    "retries": Key("with_retry", "retries"),
    "backoff": Key("with_retry", "backoff"),
    "strategy": Key("with_retry", "strategy"),
    "max_backoff": Key("with_retry", "max_backoff"),
    "timeout": Key("with_timeout", "d"),
    "dead_letter_topic": Key("with_dead_letter_topic", "topic"),
    "skip_failed": Key("skip_failed"),
    "tombstones": Key("tombstones"),
}

# The client does not list its settings. These are the ones that people type.
_USUAL_KAFKA_KEYS = (
    *("bootstrap.servers", "group.id", "group.instance.id", "group.protocol", "client.id"),
    *("auto.offset.reset", "isolation.level", "session.timeout.ms", "max.poll.interval.ms"),
    *("security.protocol", "sasl.mechanism", "sasl.username", "sasl.password", "ssl.ca.location"),
    *("ssl.certificate.location", "ssl.key.location", "ssl.key.password", "compression.type"),
    *("linger.ms", "fetch.max.bytes", "fetch.min.bytes", "partition.assignment.strategy"),
)


def apply_settings[Builder](
    builder: Builder, table: Mapping[str, Any], keys: Mapping[str, Key]
) -> Builder:
    refuse_unknown(table, keys)
    for method in dict.fromkeys(keys[key].method for key in table):
        given = {key: value for key, value in table.items() if keys[key].method == method}
        try:
            builder = _call(builder, method, given, keys)
        except ConfigError as error:
            raise ConfigError(f"{', '.join(given)}: {error}") from None
    return builder


def _call(builder: Any, method: str, given: Mapping[str, Any], keys: Mapping[str, Key]) -> Any:
    if method == "tombstones":
        return with_tombstones(builder, given[method])
    if method == "skip_failed":
        return builder.skip_failed() if converted("It", given[method], bool) else builder
    call: Callable[..., Any] = getattr(builder, method)
    arguments: dict[str, Any] = {}
    for key, value in given.items():
        if (parameter := keys[key].parameter) is not None:
            arguments[parameter] = converted("It", value, call.__annotations__[parameter])
        elif isinstance(value, Mapping):
            arguments |= value
        else:
            raise ConfigError(f"It must be a table, as in {key} = {{ name = value }}.")
    return call(**fitted(call, arguments))


def with_tombstones(stream: Any, choice: object) -> Any:
    if callable(choice):
        return stream.on_tombstone(choice)
    refuse_unknown([str(choice)], ("forward", "skip"), "choice")
    return stream.forward_tombstones() if choice == "forward" else stream.skip_tombstones()


def kafka_settings(table: Mapping[str, Any]) -> dict[str, Any]:
    settings = _flat(table)
    for key, value in settings.items():
        try:
            consumer_config({key: value})
        except ConfigError as error:
            if "No such configuration property" in str(error):
                advice = nearest(key, _USUAL_KAFKA_KEYS)
                raise ConfigError(f"The Kafka client has no setting {key!r}. {advice}") from None
    return settings


def _flat(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads `group.id = "x"` as a table within a table."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        more = _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        if twice := flat.keys() & more.keys():
            raise ConfigError(f"{twice.pop()} is set twice.")
        flat |= more
    return flat
