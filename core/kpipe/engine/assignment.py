"""One assignment of one partition, from the rebalance that brings it to the one that takes it."""

from concurrent.futures import Future
from dataclasses import dataclass

from kpipe.decisions.partition import PartitionState
from kpipe.decisions.starting import Start
from kpipe.offsets import Partition, Position


@dataclass(eq=False)
class Assignment:
    id: Partition
    announced: Future[None]  # on_assigned has run
    not_before: float = 0.0  # when it may be claimed
    forced: Start | None = None  # replaces a stored position that has stopped making sense

    # Written by the keeper.
    token: int | None = None
    start: Position | None = None
    saved: Position | None = None
    target: int = 0  # the log's end when it was assigned
    stop_at: int | None = None
    misplaced: str | None = None  # why the client cannot go on from where it is; set by anyone

    # Written by the poller.
    state: PartitionState | None = None  # once it is started
    fetching: bool = False  # the client is not paused
    in_step: bool = False  # the client delivers from the ledger's next offset
    leaving: bool = False  # it is being drained and saved
    gone: bool = False

    # Written by the watcher.
    end: int = 0

    def is_fetched(self) -> bool:
        """Whether every record up to the target has arrived."""
        return self.state is not None and self.state.ledger.next_offset >= self.target

    def has_caught_up(self) -> bool:
        """Whether every record up to the target has settled."""
        return self.state is not None and self.state.ledger.first_unsettled() >= self.target
