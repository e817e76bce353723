"""Backlogs of nested JSON with non-ASCII text. Each differs from USUAL in one way."""

import gzip
import itertools
import random
from dataclasses import dataclass

import orjson

from benchmarks.topics import KEYS, Backlog

NAMES = ["Zoë Müller", "José Ñúñez", "Łucja Żak", "Ольга Ким", "王小明", "Björk Ása"]
CITIES = ["東京", "São Paulo", "Αθήνα", "Zürich", "القاهرة"]
TITLES = ["Crème brûlée", "抹茶ラテ", "Smørrebrød", "Żurek", "Чай ☕"]
ZIPF_WEIGHTS = [1 / rank for rank in range(1, KEYS + 1)]
HOTTEST_SHARE = {"hot": 0.5, "zipf": 1 / sum(ZIPF_WEIGHTS)}


@dataclass(frozen=True)
class Events(Backlog):
    """A document has its key's `rank`, and a random `draw` below 1,000 that picks its fate."""

    value_bytes: int = 200
    keys: str = "in turn"  # Or "none", "hot", "zipf" or "distinct".
    header_count: int = 0
    gzipped: bool = False

    def records(self, start):
        chance = random.Random(start)
        # Documents repeat but for their first fields, as making each would take most of the time.
        variety = min(9973, 5_000_000 // self.value_bytes)
        endings = itertools.cycle([self._ending(chance) for _ in range(variety)])
        names = [*(f"x-trace-{n}" for n in range(1, self.header_count)), "tenant"]
        headers = [(name, b"4bf92f3577b3") for name in names] if self.header_count else None
        for number, rank in enumerate(self._ranks(start, chance), start):
            if self.value_bytes <= 20:
                value = b'{"id":%d,"\xc3\xbc":1}' % number
            else:
                value = b'{"id":%d,"rank":%d,%b' % (number, rank, next(endings))
            key = None if self.keys == "none" else b"user-%07d" % rank
            yield key, gzip.compress(value, mtime=0) if self.gzipped else value, headers

    def _ranks(self, start, chance):
        numbers = itertools.count(start)
        if self.keys == "distinct":
            return numbers
        if self.keys == "hot":
            share = HOTTEST_SHARE["hot"]
            return (0 if chance.random() < share else 1 + number % KEYS for number in numbers)
        if self.keys == "zipf":
            weights = list(itertools.accumulate(ZIPF_WEIGHTS))
            draws = (chance.choices(range(KEYS), cum_weights=weights, k=10_000) for _ in numbers)
            return itertools.chain.from_iterable(draws)
        return (number % KEYS for number in numbers)

    def _ending(self, chance):
        event = {
            "draw": chance.randrange(1000),
            "type": chance.choice(["viewed", "bought"]),
            "total": chance.randrange(1, 100_000) / 100,
            "user": {"name": chance.choice(NAMES), "city": chance.choice(CITIES)},
            "lines": [],
        }
        size = len('{"id":1000000,"rank":10000') + len(orjson.dumps(event))
        while len(event["lines"]) < 2 or size < self.value_bytes - 40:
            line = {"n": len(event["lines"]), "title": chance.choice(TITLES)}
            event["lines"].append(line)
            size += len(orjson.dumps(line)) + 1
        return orjson.dumps(event)[1:]


# Each lasts its fastest reader about two seconds, but for those that the scale cells read whole.
LONG, SHORT = 2_000_000, 1_400_000
USUAL = Events("events", LONG)
BY_SIZE = {
    "20b": Events("events-20b", 3_000_000, value_bytes=20),
    "2kb": Events("events-2kb", 250_000, value_bytes=2000),
    "100kb": Events("events-100kb", 5000, value_bytes=100_000),
    "900kb": Events("events-900kb", 550, value_bytes=900_000),
}
BY_PARTITIONS = {count: Events(f"events-{count}p", SHORT, count) for count in (1, 8, 1000)}
BY_KEYS = {
    keys: Events(f"events-{keys}", size, keys=keys)
    for keys, size in {"none": SHORT, "hot": LONG, "zipf": SHORT, "distinct": LONG}.items()
}
MANY_TOPICS = Events("events-topics", SHORT, partitions=4, topic_count=50)
HEADERS = Events("events-headers", 800_000, header_count=30)
ZSTD = Events("events-zstd", SHORT, compression="zstd")
GZIPPED = Events("events-gzip", 500_000, gzipped=True)
