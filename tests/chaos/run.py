"""One run: a broker, a topic, and groups that read it side by side under the same faults."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from operator import methodcaller
from random import Random

from tests.bed.cluster import Cluster
from tests.bed.kafka import KafkaBroker
from tests.chaos.checker import Findings
from tests.chaos.feed import Feed
from tests.chaos.group import SESSION_SECONDS, Group
from tests.chaos.numbers import PARTITIONS

log = logging.getLogger(__name__)

GUARANTEES = ("at-least-once", "exactly-once")
PROTOCOLS = ("classic", "consumer")

_MEMBER_FAULTS = (["kill"], ["freeze"], ["leave", "join"])
_PAUSE_SECONDS = (1, 2.5)
_SECONDS_A_FAULT = 2.7  # with the servers' restarts


@dataclass
class Report:
    name: str
    exactly_once: bool
    faults: dict
    findings: Findings

    @property
    def broken_promises(self):
        allowed = () if self.exactly_once else ("duplicated", "stale")
        found = vars(self.findings).items()
        return {kind: records[:20] for kind, records in found if records and kind not in allowed}

    def __str__(self):
        faults = ", ".join(f"{count} {kind}" for kind, count in sorted(self.faults.items()))
        found = ", ".join(
            f"{len(records):,} {kind.replace('_', ' ')}"
            for kind, records in vars(self.findings).items()
        )
        return f"{self.name}\n  {sum(self.faults.values())} faults: {faults}\n  records: {found}"


def plan_faults(count, with_database, random):
    """At least `count` that strike every group, and the database's on top."""
    plan = [["broker crash" if n % 2 == 0 else "broker restart"] for n in range(count // 20 or 1)]
    while sum(map(len, plan)) < count:
        plan.append(_MEMBER_FAULTS[len(plan) % len(_MEMBER_FAULTS)])
    if with_database:
        kinds = "database crash", "database restart"
        plan += [[kinds[n % 2]] for n in range(count // 10 or 1)]
    random.shuffle(plan)
    return [fault for faults in plan for fault in faults]


def run(guarantees, records, faults, seed, folder):
    """Returns a report for each group. `folder` gets the consumers' logs and journals."""
    random = Random(seed)
    with ExitStack() as stack:
        broker = KafkaBroker(group_consumer_session_timeout_ms=SESSION_SECONDS * 1000)
        servers, databases = {"broker": stack.enter_context(broker)}, []
        if "at-least-once" in guarantees:
            databases.append(None)
        if "exactly-once" in guarantees:
            from tests.bed.postgres import Database, PostgresServer

            servers["database"] = stack.enter_context(PostgresServer())
            databases.append(Database(servers["database"].dsn))
        kafka = Cluster(broker.bootstrap_servers)
        topic = kafka.topic(PARTITIONS)
        pool = stack.enter_context(ThreadPoolExecutor(len(databases) * len(PROTOCOLS)))
        groups = [
            stack.enter_context(closing(Group(protocol, database, kafka, topic, folder, seed)))
            for database in databases
            for protocol in PROTOCOLS
        ]

        def all_at_once(method, chosen=groups):
            list(pool.map(methodcaller(method), chosen))

        all_at_once("fill")
        plan = plan_faults(faults, "database" in servers, random)
        feed = Feed(broker.bootstrap_servers, topic, records, (len(plan) + 1) * _SECONDS_A_FAULT)
        stack.callback(feed.close)
        for done, fault in enumerate(plan):
            feed.seconds_left = (len(plan) - done + 1) * _SECONDS_A_FAULT
            target, _, how = fault.partition(" ")
            struck = [group for group in groups if target != "database" or group.exactly_once]
            if target in servers:
                all_at_once("busy_member", struck)
                servers[target].kill() if how == "crash" else servers[target].stop()
                servers[target].start()
            else:
                all_at_once(fault)
            for group in struck:
                group.faults[fault] += 1
            log.info("%d of %d: %s, at %s records", done + 1, len(plan), fault, f"{feed.sent:,}")
            time.sleep(random.uniform(*_PAUSE_SECONDS))
        feed.finish()
        if (produced := sum(kafka.end_offsets(topic).values())) != records:
            raise RuntimeError(f"The topic holds {produced} records, not {records}.")
        all_at_once("finish")
        return [Report(g.name, g.exactly_once, g.faults, g.findings(records)) for g in groups]
