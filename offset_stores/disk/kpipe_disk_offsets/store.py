"""Positions in a SQLite file. Each call is one transaction, on a connection of its own."""

import hashlib
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from os import PathLike
from pathlib import Path
from typing import Self

import orjson

from kpipe import Claim, ConfigError, Fenced, Partition, Position, Unavailable

_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"kpip")
_PASSING_FAULTS = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)

_CREATE = """CREATE TABLE offsets (
    group_id TEXT NOT NULL, topic TEXT NOT NULL, partition_id INTEGER NOT NULL,
    token INTEGER NOT NULL, next_offset INTEGER, settled TEXT, leader_epoch INTEGER, topic_id TEXT,
    PRIMARY KEY (group_id, topic, partition_id)
)"""
_ROW = "group_id = ? AND topic = ? AND partition_id = ?"
_READ = f"SELECT token, next_offset, settled, leader_epoch, topic_id FROM offsets WHERE {_ROW}"
_TOKENS = "SELECT topic, partition_id, token FROM offsets WHERE group_id = ?"
_CLAIM = """INSERT INTO offsets (group_id, topic, partition_id, token) VALUES (?, ?, ?, 1)
    ON CONFLICT (group_id, topic, partition_id) DO UPDATE SET token = token + 1"""
_SAVE = f"""UPDATE offsets SET next_offset = ?, settled = ?, leader_epoch = ?, topic_id = ?
    WHERE {_ROW}"""


class DiskStore:
    def __init__(self, path: str | PathLike[str]) -> None:
        if not isinstance(path, str | PathLike) or path in ("", ":memory:"):
            raise ConfigError(f"The disk offset store's path must name a file, not {path!r}.")
        self.path = Path(path).expanduser().resolve()
        self._group_locks: dict[str, sqlite3.Connection] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._group_locks:
            self._group_locks.popitem()[1].close()

    def load(self, group: str, partitions: Collection[Partition]) -> dict[Partition, Position]:
        if not self.path.exists():
            return {}
        with self._transaction("DEFERRED") as db:
            claims = _read(db, group, partitions) if self._has_table(db) else {}
        return {p: claim.position for p, claim in claims.items() if claim.position}

    def claim(self, group: str, partitions: Collection[Partition]) -> dict[Partition, Claim]:
        with self._transaction("IMMEDIATE") as db:
            self._prepare(db)
            self._lock(group)
            db.executemany(_CLAIM, [(group, *partition) for partition in partitions])
            return _read(db, group, partitions)

    def save(self, group: str, claims: Mapping[Partition, Claim]) -> None:
        with self._transaction("IMMEDIATE") as db:
            self._prepare(db)
            tokens = {row[:2]: row[2] for row in db.execute(_TOKENS, [group])}
            if void := [p for p, claim in claims.items() if tokens.get(p) != claim.token]:
                raise Fenced(f"claimed again since: {', '.join(map(str, void))}", void)
            for partition, claim in claims.items():
                if at := claim.position:
                    row = at.offset, orjson.dumps(at.settled).decode(), at.leader_epoch, at.topic_id
                    db.execute(_SAVE, (*row, group, *partition))

    @contextmanager
    def _transaction(self, mode: str) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=2, isolation_level=None)) as db:
                # Below EXTRA, a power cut just after a commit can bring its journal back.
                db.execute("PRAGMA synchronous = EXTRA")
                db.execute(f"BEGIN {mode}")
                yield db
                db.execute("COMMIT")
        except (sqlite3.Error, OSError) as error:
            problem = f"The disk offset store cannot use {self.path}: {error}."
            if _code(error) in _PASSING_FAULTS:
                raise Unavailable(problem) from error
            raise ConfigError(f"{problem} Its path must be a file that kpipe may write.") from None

    def _has_table(self, db: sqlite3.Connection) -> bool:
        if db.execute("SELECT 1 FROM sqlite_master").fetchone() is None:
            return False
        if db.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
            raise ConfigError(f"{self.path} is another program's database. Choose a new path.")
        if (version := db.execute("PRAGMA user_version").fetchone()[0]) > _VERSION:
            raise ConfigError(
                f"{self.path} has version {version}, and this kpipe knows {_VERSION}. "
                "Upgrade kpipe."
            )
        return True

    def _prepare(self, db: sqlite3.Connection) -> None:
        if not self._has_table(db):
            db.execute(_CREATE)
            db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {_VERSION}")

    def _lock(self, group: str) -> None:
        """Holds an empty database exclusively: a portable lock that ends with the process."""
        if group in self._group_locks:
            return
        path = f"{self.path}.{hashlib.sha256(group.encode()).hexdigest()[:16]}.lock"
        lock = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.Error as error:
            lock.close()
            if _code(error) != sqlite3.SQLITE_BUSY:
                raise
            raise ConfigError(
                f"Another running pipeline keeps group {group!r} in {self.path}. Stop it first. "
                'To share a group, use the offset store "kafka" or "postgres".'
            ) from None
        self._group_locks[group] = lock


def _read(
    db: sqlite3.Connection, group: str, partitions: Collection[Partition]
) -> dict[Partition, Claim]:
    claims = {}
    for partition in partitions:
        for token, offset, settled, epoch, topic_id in db.execute(_READ, (group, *partition)):
            ranges = tuple((start, end) for start, end in orjson.loads(settled or "[]"))
            position = None if offset is None else Position(offset, ranges, epoch, topic_id)
            claims[partition] = Claim(position, token)
    return claims


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF  # the rest is the extended code
