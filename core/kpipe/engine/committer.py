"""The `GroupCommits` that a running pipeline's store is given."""

from collections.abc import Collection, Mapping
from concurrent.futures import Future
from functools import partial
from math import inf
from time import monotonic
from typing import TYPE_CHECKING, Any

from confluent_kafka import KafkaError, KafkaException

from kpipe.commits import ConsumerCommits, check_commit, client_offsets
from kpipe.engine.calls import complete, pending_future
from kpipe.errors import Fenced, Unavailable
from kpipe.offsets import Commit, Partition

if TYPE_CHECKING:
    from kpipe.engine.membership import Membership


class Committer:
    """A commit can wait for a whole rebalance, so the poller goes on without its answer. Only one
    is in flight, as the client can reorder them. A last commit, for partitions that are leaving, is
    synchronous: no callback is served inside a rebalance.
    """

    def __init__(self, membership: Membership) -> None:
        self.unaccepted_since = inf
        self._membership = membership
        self._in_flight: Future[None] | None = None  # the poller's alone
        self._blocks = False

    def committed(self, partitions: Collection[Partition]) -> Mapping[Partition, Commit]:
        read = ConsumerCommits(self._membership.consumer).committed
        return self._membership.channel.call(partial(read, partitions))

    def commit(self, commits: Mapping[Partition, Commit]) -> None:
        channel = self._membership.channel
        self.unaccepted_since = min(self.unaccepted_since, monotonic())
        if (answer := channel.call(partial(self._send, commits))) is not None:
            channel.result_of(answer)
        self.unaccepted_since = inf

    def _send(self, commits: Mapping[Partition, Commit]) -> Future[None] | None:
        # The broker would accept a partition that has left, and rewind its new owner.
        owners = {id: self._membership.assignments.get(id) for id in commits}
        if void := [id for id, owner in owners.items() if owner is None or owner.token is None]:
            raise Fenced(f"{void[0]} is not assigned to this consumer", void)
        consumer = self._membership.consumer
        if self._blocks:
            ConsumerCommits(consumer).commit(commits)
            return None
        if self._in_flight is not None:
            raise Unavailable("an earlier commit has not been answered")
        try:
            consumer.commit(offsets=client_offsets(commits), asynchronous=True)
        except KafkaException as error:
            check_commit(error.args[0], [])
        self._in_flight = pending_future()
        return self._in_flight

    def on_commit(self, error: Any, partitions: Any) -> None:
        answer, self._in_flight = self._in_flight, None
        if answer is not None and not answer.done():
            complete(answer, partial(check_commit, error, partitions))

    def forget_in_flight(self) -> None:
        """Its client is closed, so no answer will come."""
        self.on_commit(KafkaError(KafkaError._DESTROY), [])

    def set_blocking(self, blocks: bool) -> None:
        """For the poller, around a time in which it does not poll."""
        self._blocks = blocks
        if blocks and self._in_flight is not None and not self._in_flight.done():
            self._in_flight.set_exception(
                Unavailable("a rebalance came before the commit's answer")
            )
