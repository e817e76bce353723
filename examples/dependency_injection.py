"""Middleware that a dishka container builds, in a scope that lasts for one record.

SEEN_DATABASE=seen.db kpipe run dependency_injection.py:pipeline
"""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from dishka import Provider, Scope, make_container, provide

import kpipe


@dataclass
class Settings:
    database: str


class SkipRepeats:
    """Filters a payment that its producer sent twice. Repeats share a key, so never overlap."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def __call__(self, record: kpipe.Record[Any], call_next: Callable[[Any], object]) -> None:
        payment = [record.value["id"]]
        if self._db.execute("SELECT 1 FROM seen WHERE id = ?", payment).fetchone() is None:
            call_next(record)
            self._db.execute("INSERT INTO seen VALUES (?)", payment)


class Services(Provider):
    skip_repeats = provide(SkipRepeats, scope=Scope.REQUEST)

    @provide(scope=Scope.APP)
    def settings(self) -> Settings:
        return Settings(os.environ["SEEN_DATABASE"])

    @provide(scope=Scope.REQUEST)
    def database(self, settings: Settings) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(settings.database, timeout=60, isolation_level=None)) as db:
            db.execute("CREATE TABLE IF NOT EXISTS seen (id PRIMARY KEY)")
            yield db


container = make_container(Services())


@contextmanager
def from_container(cls: type) -> Iterator[Any]:
    with container() as scope:
        yield scope.get(cls)


pipeline = (
    kpipe.json("payments")
    .use(SkipRepeats, lifetime="record", factory=from_container)
    .with_lifespan(lambda: closing(container))
    .with_concurrency(4)
    .to_console()
)
