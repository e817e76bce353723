"""The checker can fail: it catches each kind of fault in a journal written for the purpose."""

import pytest

from tests.chaos import numbers
from tests.chaos.checker import Findings, check
from tests.chaos.journal import ASSIGNED, THAWED, WROTE
from tests.chaos.run import Report

TOTAL = 3 * numbers.KEYS
A, B, C = ONE_KEY = range(1, TOTAL, numbers.KEYS)
BAD = [number for number in range(TOTAL) if numbers.is_bad(number)]
OTHERS = [number for number in range(TOTAL) if numbers.is_good(number) and number not in ONE_KEY]


def wrote(process, *written, assignment=0):
    return [(WROTE, process, assignment, number) for number in written]


def takes_over(process, assignment=0):
    return [(ASSIGNED, process, assignment, partition) for partition in range(numbers.PARTITIONS)]


def judge(entries, dead_letters=BAD):
    return check(takes_over(0) + wrote(0, *OTHERS) + entries, dead_letters, TOTAL)


CASES = {
    "a clean run": (wrote(0, A, B, C), Findings()),
    "a missing record": (wrote(0, A, B), Findings(lost=[C])),
    "a new owner that repeats": (
        wrote(0, A, B) + takes_over(1) + wrote(1, A, B, C),
        Findings(duplicated=[A, B]),
    ),
    "a swap": (wrote(0, A, C, B), Findings(out_of_order=[C, B])),
    "a new owner that starts too late": (
        wrote(0, A) + takes_over(1) + wrote(1, C),
        Findings(lost=[B], out_of_order=[C]),
    ),
    "an owner that goes back": (wrote(0, A, B, C, B), Findings(duplicated=[B], out_of_order=[B])),
    "a repeat that skips": (
        wrote(0, A, B, C) + takes_over(1) + wrote(1, A, C),
        Findings(duplicated=[A, C], out_of_order=[C]),
    ),
    "an old owner that goes on": (
        wrote(0, A) + takes_over(1) + wrote(1, B, C) + wrote(0, B),
        Findings(duplicated=[B], out_of_order=[B]),
    ),
    "an old owner that wakes": (
        wrote(0, A) + takes_over(1) + wrote(1, B, C) + [(THAWED, 0, 0, 0)] + wrote(0, B),
        Findings(duplicated=[B], stale=[B]),
    ),
    "a call that ends after its partition has come back": (
        wrote(0, A) + takes_over(0, assignment=1) + wrote(0, B) + wrote(0, A, B, C, assignment=1),
        Findings(duplicated=[A, B]),
    ),
    "a filtered, a bad and an unknown record": (
        wrote(0, A, B, C, 0, BAD[0], TOTAL),
        Findings(misplaced=[0, BAD[0], TOTAL]),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_checker_reports_exactly_what_went_wrong(case):
    entries, expected = CASES[case]
    assert judge(entries) == expected


def test_a_missing_dead_letter_is_lost_and_a_needless_one_is_misplaced():
    assert judge(wrote(0, A, B, C), [A, *BAD[1:]]) == Findings(lost=BAD[:1], misplaced=[A])


def test_only_exactly_once_is_broken_by_repeats():
    found = Findings(lost=[1], duplicated=[2], out_of_order=[3], stale=[4], misplaced=[5])
    assert Report("", False, {}, found).broken_promises.keys() == {
        "lost",
        "out_of_order",
        "misplaced",
    }
    assert Report("", True, {}, found).broken_promises == vars(found)
