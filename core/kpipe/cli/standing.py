"""Where a pipeline's group stands, according to its own offset store."""

import os
from collections import OrderedDict, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from kpipe.cli.connection import Connection
from kpipe.cli.root import Failure
from kpipe.cli.terminal import counted, note
from kpipe.config import reset_policy
from kpipe.decisions.starting import Log, NoStart, starting_point
from kpipe.errors import Unavailable
from kpipe.functions import trait
from kpipe.offsets import OffsetStore, Partition, Position
from kpipe.plan import Plan


@dataclass(frozen=True)
class Standing:
    log: Log
    stored: Position | None
    start: Position | None  # where a run would begin; None if auto.offset.reset=error stops it
    remark: str | None  # why that is not the stored position

    def lag(self, at: Position) -> int:
        """How many offsets of the log `at` leaves unsettled."""
        at = at.including([(0, self.log.first)])
        spans = [(0, at.offset), *at.settled]
        return self.log.end - sum(max(min(end, self.log.end) - start, 0) for start, end in spans)


def require_durable_store(plan: Plan) -> None:
    given, options = plan.settings.offset_store or (None, {})
    holder = options.get("mapping") if given == "mapping" else given
    if given == "memory" or type(holder) in (dict, OrderedDict, defaultdict):
        raise Failure(
            "This pipeline keeps its positions in its own process's memory, where no command can "
            'reach them. Use the offset store "kafka", "disk" or "postgres".'
        )


def source_partitions(plan: Plan, connection: Connection) -> list[Partition]:
    partitions = connection.partitions(plan.topics)
    if not partitions:
        raise Failure(f"There is no topic {plan.topics} at {connection.servers}.")
    for topic in sorted(set(plan.topics.names) - {p.topic for p in partitions}):
        note(f"There is no topic {topic} at {connection.servers}, so it is left out.")
    return partitions


def standings(
    plan: Plan, connection: Connection, chosen: Collection[Partition]
) -> tuple[OffsetStore, Mapping[Partition, Standing]]:
    """The pipeline's store, and what it holds. It only loads, so it disturbs no consumer."""
    connection.require(chosen)  # before the store is asked, which would explain less
    store = connection.store(plan.store)
    stored = store.load(plan.group, chosen)
    # The group has run, and only its copy in Kafka was found: a change would go to a new file.
    if stored and (path := trait(plan.store, "path")) is not None and not os.path.exists(path):
        raise Failure(
            f"There is no offset store at {path}. Run this in the service's own folder, or give "
            "the store an absolute path."
        )
    logs = connection.logs(chosen)  # afterwards, or a running consumer could seem past the end
    since = plan.settings.range_start
    wanted = connection.offsets_at(logs, since) if since else {}
    found = {}
    for partition, log in logs.items():
        at = stored.get(partition)
        try:
            start = starting_point(
                partition, at, log, reset_policy(plan.config), wanted.get(partition)
            )
            found[partition] = Standing(log, at, *start)
        except NoStart as error:
            found[partition] = Standing(log, at, None, str(error))
    return store, found


def require_no_members(
    connection: Connection, group: str, consequence: str, may_be_unknown: bool = False
) -> None:
    try:
        members = connection.cluster.members(group)
    except Unavailable as outage:
        if "not supported" not in str(outage):
            raise Failure(f"Cannot tell whether group {group} has members: {outage}") from None
        if not may_be_unknown:
            raise Failure(
                "This broker cannot list a group's members, so no position may be changed on it. "
                "On the embedded broker, start afresh with another group.id."
            ) from None
        return
    if members:
        raise Failure(
            f"Group {group} has {counted(len(members), 'live member')} "
            f"({', '.join(sorted(set(members)))}), so {consequence}. Nothing was changed.\n"
            "Stop every instance and try again. One that was killed, or that has a "
            "group.instance.id, stays a member until its session times out."
        )
