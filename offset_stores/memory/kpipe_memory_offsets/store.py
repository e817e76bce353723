"""Claims as JSON text in a dict-like object, under the key `group/topic/partition`."""

import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

import orjson

from kpipe import Claim, ConfigError, Fenced, Partition, Position, Unavailable
from kpipe.errors import describe

_VERSION = 1

# One for each mapping in use: pipelines may share one, and a shelf takes one thread at a time.
_LOCKS: WeakValueDictionary[int, threading.RLock] = WeakValueDictionary()


class MappingStore:
    def __init__(self, mapping: Any) -> None:
        is_dict_like = hasattr(mapping, "__getitem__") and hasattr(mapping, "__setitem__")
        if not is_dict_like or isinstance(mapping, list | bytearray):
            raise ConfigError(
                f"The offset store's mapping must be like a dict, not a {type(mapping).__name__}."
            )
        self._mapping = mapping
        self._lock = _LOCKS.setdefault(id(mapping), threading.RLock())

    def load(self, group: str, partitions: Collection[Partition]) -> dict[Partition, Position]:
        with self._in_use():
            positions = {p: self._read(group, p).position for p in partitions}
        return {p: position for p, position in positions.items() if position is not None}

    def claim(self, group: str, partitions: Collection[Partition]) -> dict[Partition, Claim]:
        with self._in_use():
            stored = {p: self._read(group, p) for p in partitions}
            claims = {p: Claim(claim.position, claim.token + 1) for p, claim in stored.items()}
            self._write(group, claims)
        return claims

    def save(self, group: str, claims: Mapping[Partition, Claim]) -> None:
        with self._in_use():
            void = [p for p, claim in claims.items() if self._read(group, p).token != claim.token]
            if void:
                raise Fenced(f"claimed again since: {', '.join(map(str, void))}", void)
            self._write(group, {p: claim for p, claim in claims.items() if claim.position})

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (ConnectionError, TimeoutError) as error:
            raise Unavailable(f"the offset store's mapping: {describe(error)}") from error

    def _read(self, group: str, partition: Partition) -> Claim:
        key = _key(group, partition)
        try:
            text = self._mapping[key]
        except KeyError:
            text = None
        try:
            return _claim_of(text) if text else Claim(None, 0)
        except (ValueError, KeyError, TypeError) as error:
            raise ConfigError(
                f"The offset store's entry {key!r} cannot be read ({describe(error)}). Upgrade "
                "kpipe if a newer one wrote it, or delete it to use the group's offset in Kafka."
            ) from None

    def _write(self, group: str, claims: Mapping[Partition, Claim]) -> None:
        for partition, claim in claims.items():
            self._mapping[_key(group, partition)] = _text_of(claim)
        if sync := getattr(self._mapping, "sync", None):  # a shelf or a dbm file
            sync()


def _key(group: str, partition: Partition) -> str:
    return f"{group}/{partition.topic}/{partition.partition}"  # no topic's name has a slash


def _text_of(claim: Claim) -> str:
    position = claim.position and {
        name: getattr(claim.position, name)
        for name in ("offset", "settled", "leader_epoch", "topic_id")
    }
    entry = {"version": _VERSION, "token": claim.token, "position": position}
    return orjson.dumps(entry).decode()


def _claim_of(text: str | bytes) -> Claim:
    entry = orjson.loads(text)
    if entry["version"] > _VERSION:
        raise ValueError(f"it has version {entry['version']}, and this kpipe knows {_VERSION}")
    if (fields := entry["position"]) is None:
        return Claim(None, entry["token"])
    settled = tuple((start, end) for start, end in fields["settled"])
    return Claim(Position(**fields | {"settled": settled}), entry["token"])
