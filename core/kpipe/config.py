"""Settings for the Kafka clients: the user's, the environment's and kpipe's own."""

import os
from collections.abc import Mapping
from typing import Any

lazy from confluent_kafka import Consumer, KafkaException

from kpipe.errors import ConfigError

_VARIABLES = {"bootstrap.servers": "KAFKA_BOOTSTRAP_SERVERS", "group.id": "KAFKA_CONSUMER_GROUP"}
_PREFIX = "KPIPE_KAFKA_"

_RESETS = {
    **dict.fromkeys(("earliest", "smallest", "beginning"), "earliest"),
    **dict.fromkeys(("latest", "largest", "end"), "latest"),
    "error": "error",
}

_CONSUMER_DEFAULTS = {
    # The client's defaults stop fetching for a second whenever its queue is full.
    "fetch.queue.backoff.ms": 5,
    # A resume or seek waits for the fetch in flight.
    "fetch.wait.max.ms": 100,
    # The client holds about 500 bytes for each prefetched record, beside its value.
    "queued.min.messages": 50_000,
    "fetch.max.bytes": 8 << 20,
    # How soon a new topic or partition is noticed. The client's default is five minutes.
    "topic.metadata.refresh.interval.ms": 5_000,
}

_RECORD_SIZE_LIMITS = {"message.max.bytes", "max.partition.fetch.bytes", "fetch.message.max.bytes"}

_CONSUMER_FIXED = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    # kpipe applies the user's choice itself, because the client would skip records in silence.
    "auto.offset.reset": "error",
    # The only way to learn of transaction markers and compacted offsets at the end of a log.
    "enable.partition.eof": True,
}

_PRODUCER_DEFAULTS = {
    "partitioner": "murmur2_random",  # Java's, so that a key stays on its partition
    # The broker judges size. The client's own limit is below that of a record it can consume.
    "message.max.bytes": 100 << 20,
    # Backpressure bounds the queue.
    "queue.buffering.max.messages": 0,
    # Wait for a missing topic as long as the client can, 35 minutes. It accepts more, but then
    # overflows 32 bits of microseconds and does not wait at all.
    "topic.metadata.propagation.max.ms": 2**31 // 1000,
    "topic.metadata.refresh.interval.ms": 30_000,
}

# Each with the values that mean the same. Any other could lose a record or reorder a key.
_PRODUCER_FIXED = {
    "enable.idempotence": ("true", "1"),
    "acks": ("all", "-1"),
    "request.required.acks": ("all", "-1"),
    "message.timeout.ms": ("0",),
    "delivery.timeout.ms": ("0",),
    "delivery.report.only.error": ("false", "0"),
}

_SECURITY = (
    "security.",
    "sasl.",
    "ssl.",
    "ssl_",
    "enable.ssl.",
    "enable.sasl.",
    "https.",
    "oauth_",
)
_CONNECTION = (
    *("bootstrap.servers", "client.id", "client.dns.", "broker.", "socket.", "connections."),
    *("reconnect.", "api.version.", "plugin.library.", "enable.metrics.push"),
    *("logger", "log_level"),
)


def with_environment(config: Mapping[str, Any] | None) -> dict[str, Any]:
    """`config`, with what it leaves out taken from the environment."""
    if config is not None and not isinstance(config, Mapping):
        raise ConfigError(
            f"config is a dict of librdkafka settings, not a {type(config).__name__}. "
            'For example: {"bootstrap.servers": "localhost:9092", "group.id": "billing"}.'
        )
    found = {key: os.environ[name] for key, name in _VARIABLES.items() if os.environ.get(name)}
    for name, value in os.environ.items():
        if name.startswith(_PREFIX) and value:
            key = name.removeprefix(_PREFIX).lower().replace("_", ".")
            found["log_level" if key == "log.level" else key] = value
    return found | _canonical(config or {})


def _canonical(config: Mapping[str, Any]) -> dict[str, Any]:
    aliases = {"metadata.broker.list": "bootstrap.servers"}
    flat = {**config.get("default.topic.config", {}), **config}
    flat.pop("default.topic.config", None)
    settings = {aliases.get(key, key): value for key, value in flat.items() if value is not None}
    if isinstance(servers := settings.get("bootstrap.servers"), list | tuple):
        settings["bootstrap.servers"] = ",".join(servers)
    return settings


def require(config: Mapping[str, Any], *keys: str) -> None:
    for key in keys:
        if not config.get(key):
            raise ConfigError(f"{key} is missing. Put it in config, or set {_VARIABLES[key]}.")


def reset_policy(config: Mapping[str, Any]) -> str:
    """`earliest`, `latest` or `error`."""
    given = config.get("auto.offset.reset", "earliest")
    if (policy := _RESETS.get(str(given).lower())) is None:
        raise ConfigError(f"auto.offset.reset is earliest, latest or error, not {given!r}.")
    return policy


def uses_kip_848(config: Mapping[str, Any]) -> bool:
    return str(config.get("group.protocol")).lower() == "consumer"


def consumer_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """The consumer's settings. Refuses those that could lose a record."""
    for key in ("enable.auto.commit", "auto.commit.enable", "enable.auto.offset.store"):
        if str(config.get(key, False)).lower() not in ("false", "f", "0"):
            raise ConfigError(
                f"{key} would commit records before they are finished. Remove it: kpipe commits "
                "each record once it is settled."
            )
    _refuse_transactions(config)
    reset_policy(config)
    defaults: dict[str, Any] = dict(_CONSUMER_DEFAULTS)
    if not uses_kip_848(config):
        defaults["partition.assignment.strategy"] = "cooperative-sticky"
    if config.keys() & _RECORD_SIZE_LIMITS:
        del defaults["fetch.max.bytes"]  # it may not be below them
    return _checked({**defaults, **config, **_CONSUMER_FIXED})


def connection_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """The part of `config` that says how to reach the cluster."""
    return {key: value for key, value in config.items() if key.startswith(_CONNECTION + _SECURITY)}


def same_cluster(config: Mapping[str, Any], overrides: Mapping[str, Any] | None) -> bool:
    """False only if `overrides` names brokers, and none of them is among those of `config`."""
    theirs = _canonical(overrides or {}).get("bootstrap.servers")
    return theirs is None or bool(_brokers(theirs) & _brokers(config.get("bootstrap.servers", "")))


def _brokers(servers: str) -> set[str]:
    return {server.strip().rpartition("://")[2].lower() for server in servers.split(",")}


def producer_config(
    config: Mapping[str, Any], overrides: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """A producer's settings: the connection and security of `config`, under `overrides`."""
    own = _canonical(overrides or {})
    _refuse_transactions(own)
    for key, safe in _PRODUCER_FIXED.items():
        if key in own and str(own.pop(key)).lower() not in safe:
            raise ConfigError(
                f"{key} must stay {safe[0]}: another value can lose a record or reorder a key."
            )
    # One dict often serves both ends, and a producer warns of each consumer setting.
    own = {key: value for key, value in own.items() if not key.startswith("group.")}
    fixed = {"enable.idempotence": True, "acks": "all", "message.timeout.ms": 0}
    return _checked(_PRODUCER_DEFAULTS | connection_config(config) | own | fixed)


def _refuse_transactions(config: Mapping[str, Any]) -> None:
    if "transactional.id" in config:
        raise ConfigError(
            "Remove transactional.id. Records finish out of order, which a Kafka transaction "
            "cannot follow; kpipe delivers at least once."
        )


def _checked(config: dict[str, Any]) -> dict[str, Any]:
    """Has the client judge each setting. The last one is false, so no client comes to exist."""
    last = "kpipe.end.of.settings"
    try:
        Consumer({"group.id": "-", **config, last: 0})
    except (KafkaException, TypeError, ValueError) as error:
        if last not in str(error):
            raise refused(error) from None
    return config


def refused(error: Exception) -> ConfigError:
    """Explains why the client would not take its settings."""
    cause = error.args[0]
    reason = cause.str() if hasattr(cause, "str") else cause
    return ConfigError(f"The Kafka client refuses its config: {reason}")
