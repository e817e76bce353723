"""The thread that watches the cluster: whether it answers, which topics exist or match a pattern,
and where they end."""

from time import monotonic
from typing import TYPE_CHECKING

from kpipe.cluster import Cluster
from kpipe.config import uses_kip_848
from kpipe.decisions.starting import Log
from kpipe.engine.desk import Bell, Desk
from kpipe.errors import ConfigError, Unavailable
from kpipe.offsets import Partition

if TYPE_CHECKING:
    from kpipe.engine.membership import Membership

_INTERVAL_SECONDS = 1.0
_SECONDS_A_PARTITION = 0.004  # so that asking for their ends stays a small share of a core
_DEFAULT_LISTING_INTERVAL_MS = 5_000
# Under KIP-848 a client that is cut off never gives its partitions up. By default the group gives
# them to another after 45 s, and a look that fails can take 10.
_LONGEST_SAFE_SILENCE_SECONDS = 30.0


class Watcher:
    def __init__(self, desk: Desk, cluster: Cluster, membership: Membership) -> None:
        self.bell = Bell()
        self._desk, self._cluster, self._membership = desk, cluster, membership
        self._topics = desk.plan.topics
        self._names = frozenset(self._topics.names)
        self._next_listing_at = 0.0
        self._first_partition_counts: dict[str, int] | None = None
        self._first_logs: dict[Partition, Log] = {}
        self._leaderless: set[Partition] = set()

    def is_new(self, partition: Partition) -> bool:
        """Whether the partition came to exist while this pipeline was running."""
        counts = self._first_partition_counts
        return counts is not None and partition.partition >= counts.get(partition.topic, 0)

    def first_logs(self) -> dict[Partition, Log]:
        """Every partition's log, as it was when this was first asked."""
        if not self._first_logs:
            partitions = self._cluster.partitions(self._names)
            if len(logs := self._cluster.logs(partitions)) == len(partitions):
                self._first_logs = logs
        return self._first_logs

    def run(self) -> None:
        desk = self._desk
        if not self._topics.patterns:
            self._membership.subscribe(self._names)
        answered_at = monotonic()
        while desk.deadlines is None:
            if self._try_to_look():
                answered_at = monotonic()
            if uses_kip_848(desk.plan.config):
                self._doubt_if_cut_off(answered_at)
            self._cluster.serve_callbacks()
            self.bell.wait(
                _INTERVAL_SECONDS + _SECONDS_A_PARTITION * len(self._membership.assignments)
            )

    def _try_to_look(self) -> bool:
        """Returns whether the brokers answered, if only with a refusal."""
        desk, report = self._desk, self._desk.plan.problems.report
        try:
            self._look()
        except (Unavailable, ConfigError) as error:
            if isinstance(error, ConfigError) and self._first_partition_counts is None:
                desk.fail_in("Reading the topics", error)
            elif desk.deadlines is None:
                servers = desk.plan.config["bootstrap.servers"]
                cause = self._membership.last_client_error or error
                report("Kafka", f"cannot reach {servers}, and keeps trying. {cause}")
            return isinstance(error, ConfigError)
        report("Kafka", None)
        return True

    def _doubt_if_cut_off(self, answered_at: float) -> None:
        now = monotonic()
        silent_since = min(answered_at, self._membership.committer.unaccepted_since)
        if now - silent_since > _LONGEST_SAFE_SILENCE_SECONDS:
            with self._desk.lock:
                self._desk.scheduler.doubt_membership(now)

    def _look(self) -> None:
        if self._topics.patterns and monotonic() >= self._next_listing_at:
            self._match_patterns()
        topics = self._cluster.describe(self._names)
        if topics or self._topics.names:
            self._membership.has_connected = True
        if self._first_partition_counts is None:
            self._first_partition_counts = {
                name: topic.partitions for name, topic in topics.items()
            }
        problem = None
        if missing := sorted(set(self._topics.names) - topics.keys()):
            problem = f"waiting for {', '.join(missing)} to be created."
        elif not topics:
            problem = f"none matches {self._topics} yet."
        self._desk.plan.problems.report("topics", problem)
        self._membership.check_topics(topics)
        assignments = [a for a in self._membership.current() if a.id.topic in topics]
        ends = self._cluster.ends([assignment.id for assignment in assignments])
        for assignment in assignments:
            assignment.end = ends.get(assignment.id, assignment.end)
        self._report_leaderless({assignment.id for assignment in assignments} - ends.keys())

    def _report_leaderless(self, partitions: set[Partition]) -> None:
        # One look may catch an election. Two in a row show a problem.
        lasting, self._leaderless = partitions & self._leaderless, partitions
        problem = f"waiting for {min(lasting)} to have a leader." if lasting else None
        self._desk.plan.problems.report("partitions", problem)

    def _match_patterns(self) -> None:
        matching = {name for name in self._cluster.topic_names() if name in self._topics}
        self._names = frozenset(matching | set(self._topics.names))
        self._membership.subscribe(self._names)
        setting = self._desk.plan.config.get("topic.metadata.refresh.interval.ms")
        self._next_listing_at = monotonic() + int(setting or _DEFAULT_LISTING_INTERVAL_MS) / 1000
