"""How the consumers' steps and sinks fail."""

import kpipe
from tests.chaos import numbers


def validate(row):
    if row["number"] % numbers.REJECTED_BY_STEP_EVERY == 0:
        raise kpipe.Reject("a bad record")
    return row


def refuse_bad_rows(rows):
    if any(row["number"] % numbers.REJECTED_BY_SINK_EVERY == 0 for row in rows):
        raise kpipe.Reject("a bad row")


def flake(random, failing_share):
    """Fails at random. Returns how long to take, which is now and then long."""
    chance = random.random()
    if chance < failing_share:
        raise OSError("flaky") if chance > failing_share / 5 else kpipe.Unavailable("flaky")
    return 0.05 if chance > 0.99 else 0
