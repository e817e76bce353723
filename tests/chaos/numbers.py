"""The records are the numbers from 0. A number says its key, its partition and its fate."""

PARTITIONS = 12
KEYS = 100 * PARTITIONS  # so a key keeps to one partition

FILTERED_EVERY = 101
REJECTED_BY_STEP_EVERY = 1009
REJECTED_BY_SINK_EVERY = 2003


def is_filtered(number):
    return number % FILTERED_EVERY == 0


def is_bad(number):
    rejected = number % REJECTED_BY_STEP_EVERY == 0 or number % REJECTED_BY_SINK_EVERY == 0
    return rejected and not is_filtered(number)


def is_good(number):
    return not is_filtered(number) and not is_bad(number)
