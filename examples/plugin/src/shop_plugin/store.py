"""An offset store. The database itself refuses a save under an old claim."""

import json
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import astuple

from kpipe import Claim, Fenced, Partition, Position, Unavailable

_TABLE = """CREATE TABLE IF NOT EXISTS offsets (
    consumers TEXT, topic TEXT, number INTEGER, token INTEGER, position TEXT,
    PRIMARY KEY (consumers, topic, number))"""
_ROW = "(consumers, topic, number) = (?, ?, ?)"
_LOAD = f"SELECT position FROM offsets WHERE {_ROW} AND position IS NOT NULL"
_CLAIM = """INSERT INTO offsets VALUES (?, ?, ?, 1, NULL)
    ON CONFLICT DO UPDATE SET token = token + 1 RETURNING position, token"""
_SAVE = f"UPDATE offsets SET position = ? WHERE {_ROW} AND token = ?"


class SqliteStore:
    def __init__(self, path: str) -> None:
        self._path = path

    def load(self, group: str, partitions: Collection[Partition]) -> dict[Partition, Position]:
        with self._transaction() as db:
            return {p: _read(text) for p in partitions for [text] in db.execute(_LOAD, (group, *p))}

    def claim(self, group: str, partitions: Collection[Partition]) -> dict[Partition, Claim]:
        with self._transaction() as db:
            return {
                partition: Claim(_read(text) if text else None, token)
                for partition in partitions
                for text, token in db.execute(_CLAIM, (group, *partition))
            }

    def save(self, group: str, claims: Mapping[Partition, Claim]) -> None:
        void = []
        with self._transaction() as db:
            for partition, claim in claims.items():
                text = claim.position and json.dumps(astuple(claim.position))
                if not db.execute(_SAVE, (text, group, *partition, claim.token)).rowcount:
                    void.append(partition)
        if void:
            raise Fenced(f"{void[0]} has been claimed again", void)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path)) as db, db:
                db.execute(_TABLE)
                yield db
        except sqlite3.OperationalError as error:  # such as a locked file or a full disk
            raise Unavailable(f"{self._path}: {error}") from error


def _read(text: str) -> Position:
    offset, settled, leader_epoch, topic_id = json.loads(text)
    return Position(offset, tuple(map(tuple, settled)), leader_epoch, topic_id)
