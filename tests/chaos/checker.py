"""Judges what reached the sink. It imports nothing of kpipe.

At least once lets a key go back: a partition's new owner repeats what the last one had not saved.
So order is judged by tenure, which is one process's hold on one partition. A write is out of order
if any of these is true:

- an earlier record of its key has never been written;
- its tenure has written the key before, and this is not the key's next record;
- it sets its key back after a later tenure has begun to write the partition.

A process that wakes from a freeze does not know at once that it has lost its partitions. Where that
explains the third case, the write is counted apart, as stale.
"""

from collections import Counter
from dataclasses import dataclass, field

from tests.chaos.journal import ASSIGNED, THAWED
from tests.chaos.numbers import KEYS, PARTITIONS, is_bad, is_good


@dataclass
class Findings:
    """Each field lists records by number."""

    lost: list = field(default_factory=list)  # good and unwritten, or bad and not dead-lettered
    duplicated: list = field(default_factory=list)  # once for each write after the first
    out_of_order: list = field(default_factory=list)
    stale: list = field(default_factory=list)
    misplaced: list = field(default_factory=list)  # written or dead-lettered, and should not be


@dataclass
class Tenure:
    process: int
    began: int  # its place in the journal
    last_of_key: dict = field(default_factory=dict)


def check(entries, dead_letters, total):
    """`entries` are a journal's, and `total` is how many records were produced."""
    found, writes = Findings(), Counter()
    tenures, latest_writer, thawed, highest = {}, {}, {}, {}
    for place, (kind, process, assignment, number) in enumerate(entries):
        if kind == THAWED:
            thawed[process] = place
            continue
        if kind == ASSIGNED:
            tenures[process, assignment, number] = Tenure(process, place)
            continue
        if number >= total or not is_good(number):
            found.misplaced.append(number)
            continue
        key, partition, before = number % KEYS, number % PARTITIONS, _previous_of_key(number)
        tenure = tenures[process, assignment, partition]
        latest = latest_writer.setdefault(partition, tenure)
        if (before is not None and not writes[before]) or (
            tenure.last_of_key.get(key, before) != before
        ):
            found.out_of_order.append(number)
        elif tenure.began < latest.began and number < highest.get(key, 0):
            # Either may be the sleeper: one that wakes can still be told of an old assignment.
            woke = max(thawed.get(process, -1), thawed.get(latest.process, -1)) > tenure.began
            (found.stale if woke else found.out_of_order).append(number)
        if tenure.began > latest.began:
            latest_writer[partition] = tenure
        if writes[number]:
            found.duplicated.append(number)
        writes[number] += 1
        tenure.last_of_key[key] = number
        highest[key] = max(number, highest.get(key, 0))

    dead = set(dead_letters)
    found.misplaced += sorted(number for number in dead if not is_bad(number))
    found.lost = lost(writes, dead, total)
    return found


def lost(written, dead, total):
    return [
        number
        for number in range(total)
        if (number not in written and is_good(number)) or (is_bad(number) and number not in dead)
    ]


def _previous_of_key(number):
    return next(filter(is_good, range(number - KEYS, -1, -KEYS)), None)
