"""A broker inside this process, for demos and tests: librdkafka's mock cluster, through ctypes."""

import ctypes
import functools
import threading
from collections.abc import Iterable
from ctypes import POINTER, c_char_p, c_int, c_int16, c_size_t, c_void_p
from typing import Any, Self

from confluent_kafka import KafkaError

from kpipe.arguments import is_topic_name
from kpipe.librdkafka import library

_BROKER_ID = 1
_PRODUCER = 0
_HEARTBEAT_MS = 100
_MAX_LATENCY_SECONDS = 86_400

# Each function's name after "rd_kafka_", then the types of its result and its arguments.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "mock_set_controller_id": (None, c_void_p, c_int),
    "conf_new": (c_void_p,),
    "conf_set": (c_int, c_void_p, c_char_p, c_char_p, c_char_p, c_size_t),
    "new": (c_void_p, c_int, c_void_p, c_char_p, c_size_t),
    "destroy": (None, c_void_p),
    "mock_cluster_new": (c_void_p, c_void_p, c_int),
    "mock_cluster_destroy": (None, c_void_p),
    "mock_cluster_bootstraps": (c_char_p, c_void_p),
    "mock_group_initial_rebalance_delay_ms": (None, c_void_p, c_int),
    "mock_set_group_consumer_heartbeat_interval_ms": (None, c_void_p, c_int),
    "mock_topic_create": (c_int, c_void_p, c_char_p, c_int, c_int),
    "mock_broker_set_down": (c_int, c_void_p, c_int),
    "mock_broker_set_up": (c_int, c_void_p, c_int),
    "mock_broker_set_rtt": (c_int, c_void_p, c_int, c_int),
    "mock_push_request_errors_array": (None, c_void_p, c_int16, c_size_t, POINTER(c_int)),
}


class EmbeddedBroker:
    """One broker that speaks Kafka's protocol on a loopback port, from creation until `close()`.

    Any thread may call it. It keeps about 5 MiB a partition, in memory, and drops older records
    silently. It has no transactions, compaction, look-ups by time or admin requests.
    """

    def __init__(self) -> None:
        self._api = api = _load_librdkafka()
        self._lock = threading.Lock()
        # The cluster needs a client to belong to. This one connects to nothing, and would say so.
        reason = ctypes.create_string_buffer(512)
        settings = api["conf_new"]()
        api["conf_set"](settings, b"log_level", b"0", reason, len(reason))
        self._owner = api["new"](_PRODUCER, settings, reason, len(reason))
        if not self._owner:
            raise OSError(f"The embedded broker could not start: {reason.value.decode()}")
        self._cluster = api["mock_cluster_new"](self._owner, 1)
        if not self._cluster:
            api["destroy"](self._owner)
            raise OSError(
                "The embedded broker could not listen on 127.0.0.1. "
                "Check that this process may open loopback sockets."
            )
        # By default it names a controller that does not exist, and admin calls wait for that.
        self._call("mock_set_controller_id", _BROKER_ID)
        self._call("mock_group_initial_rebalance_delay_ms", 0)
        self._call("mock_set_group_consumer_heartbeat_interval_ms", _HEARTBEAT_MS)
        self.bootstrap_servers: str = api["mock_cluster_bootstraps"](self._cluster).decode()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def config(self, group: str) -> dict[str, Any]:
        """Consumer settings with which `group` rebalances and sees new records promptly."""
        return {
            "bootstrap.servers": self.bootstrap_servers,
            "group.id": group,
            # Here a classic group waits out its session timeout on each rebalance but the first.
            "group.protocol": "consumer",
            # New records do not wake a waiting fetch.
            "fetch.wait.max.ms": 10,
        }

    def create_topic(self, name: str, partitions: int = 1) -> None:
        """Create a topic now. One that is first named by a producer gets four partitions."""
        if not is_topic_name(name):
            raise ValueError(
                f"{name!r} is not a topic name. Use 1 to 249 letters, digits, '.', '_' or '-'."
            )
        if not 1 <= partitions <= 100_000:
            raise ValueError(f"Topic {name!r} needs 1 to 100,000 partitions, not {partitions!r}.")
        self._call("mock_topic_create", name.encode(), partitions, 1, about=f"topic {name!r}")

    def set_down(self) -> None:
        """Drop every connection and refuse new ones. Records and commits are kept."""
        self._call("mock_broker_set_down", _BROKER_ID)

    def set_up(self) -> None:
        """Accept connections again, on the same port."""
        self._call("mock_broker_set_up", _BROKER_ID)

    def set_latency(self, seconds: float) -> None:
        """Hold each answer back this long. A large value makes a silent broker; 0 ends it."""
        if not 0 <= seconds <= _MAX_LATENCY_SECONDS:
            raise ValueError(f"Latency must be 0 to {_MAX_LATENCY_SECONDS} s, not {seconds!r}.")
        self._call("mock_broker_set_rtt", _BROKER_ID, round(seconds * 1000))

    def fail_requests(self, api_key: int, error_codes: Iterable[int]) -> None:
        """Answer the next requests of one kind with these `KafkaError` codes, one each.

        `api_key` is the request's number in Kafka's protocol: Produce 0, Fetch 1, OffsetCommit 8.
        """
        codes = list(error_codes)
        array = (c_int * len(codes))(*codes)
        self._call("mock_push_request_errors_array", api_key, len(codes), array)

    def close(self) -> None:
        """Stop listening and discard everything. Closing twice is harmless."""
        with self._lock:
            if self._cluster:
                self._api["mock_cluster_destroy"](self._cluster)
                self._api["destroy"](self._owner)
                self._cluster = None

    def _call(self, function: str, *arguments: object, about: str = "the request") -> None:
        with self._lock:
            if not self._cluster:
                raise RuntimeError("This EmbeddedBroker is closed. Create a new one.")
            if code := self._api[function](self._cluster, *arguments):
                raise ValueError(f"The embedded broker refused {about}: {KafkaError(code).str()}")


@functools.cache
def _load_librdkafka() -> dict[str, Any]:
    try:
        api = {name: library()[f"rd_kafka_{name}"] for name in _SIGNATURES}
    except (OSError, AttributeError) as error:
        raise OSError(
            f"The embedded broker needs librdkafka's mock cluster, which this build does not offer "
            f"({error}). Install confluent-kafka from its wheel: "
            "pip install --force-reinstall --only-binary :all: confluent-kafka"
        ) from error
    for name, (result, *arguments) in _SIGNATURES.items():
        api[name].restype = result
        api[name].argtypes = arguments
    return api
