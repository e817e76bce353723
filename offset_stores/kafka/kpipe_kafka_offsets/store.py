"""Positions as a consumer group's commits."""

import itertools
from collections.abc import Collection, Mapping

from kpipe import Claim, ConfigError, Fenced, GroupCommits, Partition, Position, Reject
from kpipe_kafka_offsets.metadata import commit_of, position_of


class KafkaStore:
    def __init__(self, settled_ranges: bool) -> None:
        self._keeps_ranges = settled_ranges
        self._commits: GroupCommits | None = None
        self._tokens: dict[Partition, int] = {}
        self._next_token = itertools.count(1)
        self._metadata_limit = 4096  # the broker's default

    def attach(self, commits: GroupCommits) -> None:
        self._commits = commits

    def load(self, group: str, partitions: Collection[Partition]) -> dict[Partition, Position]:
        commits = self._group().committed(partitions) if partitions else {}
        return {partition: position_of(commit) for partition, commit in commits.items()}

    def claim(self, group: str, partitions: Collection[Partition]) -> dict[Partition, Claim]:
        positions = self.load(group, partitions)
        token = next(self._next_token)
        self._tokens.update(dict.fromkeys(partitions, token))
        return {partition: Claim(positions.get(partition), token) for partition in partitions}

    def save(self, group: str, claims: Mapping[Partition, Claim]) -> None:
        # The broker checks only membership, and would let a member rewind another's partition.
        if void := [p for p, claim in claims.items() if self._tokens.get(p) != claim.token]:
            raise Fenced(f"claimed again since: {', '.join(map(str, void))}", void)
        positions = {p: claim.position for p, claim in claims.items() if claim.position}
        while positions:
            commits = {
                partition: commit_of(position, self._metadata_limit, self._keeps_ranges)
                for partition, position in positions.items()
            }
            try:
                return self._group().commit(commits)
            except Reject:  # this broker's offset.metadata.max.bytes is lower
                longest = max(len(commit.metadata) for commit in commits.values())
                if not longest:
                    raise
                self._metadata_limit = longest * 3 // 4
        return None

    def _group(self) -> GroupCommits:
        if self._commits is None:
            raise ConfigError("The Kafka offset store needs attach(commits) before it is used.")
        return self._commits
