"""The truth about each record, as the user's functions, the sinks and the store saw it."""

from collections import defaultdict
from math import inf


class Tenure:
    """One process's hold on one partition, from its claim until it lets go."""

    def __init__(self, process, id, start):
        self.process = process
        self.id = id
        self.start = start
        self.entries = {}  # by offset
        self.lanes = defaultdict(list)  # those that have to run, oldest first
        self.over = False


class Entry:
    """One record during one tenure. An output is named by its sink and its index."""

    def __init__(self, story, tenure, logged, number):
        self.story = story
        self.tenure = tenure
        self.logged = logged
        self.number = number  # the message carries it, as its timestamp
        self.lane = tenure.process, tenure.id, logged.lane
        self.inherited = tenure.start.covers(logged.offset)
        self.needed = {(s, n) for s in range(len(story.sinks)) for n in range(logged.outputs)}
        self.handed = set()  # to a sink that answers later
        self.confirmed = set()
        self.forgiven = set()  # failed, under best_effort
        self.started = False
        self.closed = False  # filtered, dead-lettered, or dropped by the handler
        self.may_run_again = False  # a step failed or a call was late, so outputs can repeat
        self.strikes = inf if logged.tombstone and story.tombstones == "reject" else 0
        self.skipped = logged.tombstone and story.tombstones == "skip"

    def __str__(self):
        return f"{self.tenure.id}@{self.logged.offset}"

    def is_spent(self):
        """Whether it has failed often enough, outages aside, to be given up."""
        return self.strikes > self.story.retry[0]

    def is_done(self):
        return self.closed or (bool(self.needed) and self.needed <= self.confirmed)

    def may_settle(self):
        story = self.story
        return (
            self.inherited
            or self.skipped
            or self.is_done()
            or (bool(self.forgiven) and self.needed <= self.confirmed | self.forgiven)
            or (story.skip_failed and not story.dead_letters and self.is_spent())
        )

    def has_passed(self, output):
        """Whether the lane's later outputs may follow this one into its sink."""
        return output in self.confirmed or output in self.handed or output in self.forgiven
