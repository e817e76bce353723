"""Tells why a producer's messages are waiting."""

import json
from contextlib import suppress
from typing import Any

from kpipe.protocols import Report

_SAMPLE_MS = 1000
_SAMPLES_UNTIL_SILENT = 4


class ProducerWatch:
    """Reports outages, from the client's statistics. Asking the broker would block."""

    def __init__(self, report: Report, name: str) -> None:
        self._report, self._name = report, name
        self.last_error = "no answer"
        self.has_connected = self.has_progressed = False
        self._sample: str | None = None
        self._samples_down = self._samples_stalled = 0
        self._unplaced: set[str] = set()
        self._reported: dict[str, str] = {}

    def sampling(self, config: dict[str, Any]) -> dict[str, Any]:
        """`config` with statistics on. The user's own `stats_cb` keeps its pace."""
        theirs, their_ms = config.get("stats_cb"), int(config.get("statistics.interval.ms", 0))
        interval_ms = min(their_ms or _SAMPLE_MS, _SAMPLE_MS)
        elapsed_ms = 0

        def take(sample: str) -> None:
            nonlocal elapsed_ms
            self._sample = sample
            elapsed_ms += interval_ms
            if theirs and 0 < their_ms <= elapsed_ms:
                elapsed_ms -= their_ms
                theirs(sample)

        return config | {"stats_cb": take, "statistics.interval.ms": interval_ms}

    @property
    def has_problems(self) -> bool:
        return bool(self._reported)

    def review(self) -> None:
        sample, self._sample = self._sample, None
        if sample is not None:
            with suppress(json.JSONDecodeError):  # the client does not escape client.id
                self._show(self._problems(json.loads(sample)))

    def _problems(self, sample: dict[str, Any]) -> dict[str, str]:
        is_up = any(broker["state"] == "UP" for broker in sample["brokers"].values())
        is_stalled = sample["msg_cnt"] and not self.has_progressed
        self.has_connected |= is_up
        self.has_progressed = False
        self._samples_down = 0 if is_up else self._samples_down + 1
        self._samples_stalled = self._samples_stalled + 1 if is_stalled else 0
        # Messages wait in partition -1 until their topic is known.
        unplaced = {
            topic
            for topic, about in sample["topics"].items()
            if is_up and about["partitions"].get("-1", {}).get("msgq_cnt")
        }
        # One sample may catch a reconnection or a look-up. Two in a row show a problem.
        missing, self._unplaced = unplaced & self._unplaced, unplaced
        if self._samples_down >= 2:
            return {self._name: f"no broker can be reached: {self.last_error}"}
        if self._samples_stalled >= _SAMPLES_UNTIL_SILENT and not unplaced:
            return {self._name: "the brokers are not acknowledging records"}
        return {
            f"{self._name}, topic {topic}": f"topic {topic} does not exist. Records wait for it"
            for topic in missing
        }

    def _show(self, problems: dict[str, str]) -> None:
        before, self._reported = self._reported, problems
        for subject in before.keys() - problems.keys():
            self._report(subject, None)
        for subject, problem in problems.items():
            if _cause(problem) != _cause(before.get(subject, "")):
                self._report(subject, problem)


def _cause(problem: str) -> str:
    """Without the broker's name and the timing, which differ from one attempt to the next."""
    return problem.partition(" (after ")[0].rpartition(": ")[2]
