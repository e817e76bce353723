"""Puts the instances' reports together, and says in words what holds each consumer back."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from pydantic import BaseModel

from kpipe_admin.messages import PartitionReport, Report

_STUCK_SECONDS = 10
_HOT_KEY_RECORDS = 100
_MOST_STUCK_SHOWN = 3
_PAUSES = {
    "user": "Paused by an operator or by the application",
    "circuit breaker": "Paused by the circuit breaker, as too many records failed",
    "backpressure": "Paused by backpressure, as records arrive faster than they finish",
}


class Instance(Report):
    silent_seconds: float


class Assignment(PartitionReport):
    instance: str


class Consumer(BaseModel):
    """The instances of one group that run a pipeline of one name."""

    group: str
    name: str
    topics: list[str]
    lag: int | None  # None while no instance holds a partition
    rate: float
    findings: list[str]
    instances: list[Instance]
    partitions: list[Assignment]


def consumers_of(instances: Iterable[Instance]) -> list[Consumer]:
    grouped = defaultdict(list)
    for instance in sorted(instances, key=lambda instance: instance.instance):
        grouped[instance.group, instance.consumer].append(instance)
    return [_consumer(group, name, members) for (group, name), members in sorted(grouped.items())]


def _consumer(group: str, name: str, instances: list[Instance]) -> Consumer:
    running = [instance for instance in instances if not instance.ended]
    # In a rebalance two reports may name one partition. The later one counts.
    owned = {
        held.id: Assignment(**dict(held), instance=instance.instance)
        for instance in sorted(running, key=lambda instance: -instance.silent_seconds)
        for held in instance.partitions
    }
    partitions = [owned[id] for id in sorted(owned)]
    lags = [held.lag for held in partitions if held.lag is not None]
    findings = [f"{i.instance} {finding}" for i in instances for finding in _of_instance(i)]
    return Consumer(
        group=group,
        name=name,
        topics=sorted({topic for instance in instances for topic in instance.topics}),
        lag=sum(lags) if lags else None,
        rate=sum(instance.rate for instance in running),
        findings=[*_of_partitions(partitions), *findings],
        instances=instances,
        partitions=partitions,
    )


def _of_instance(instance: Instance) -> Iterator[str]:
    if instance.ended:
        yield f"ended {instance.silent_seconds:.0f} s ago. {instance.error}"
        return
    if instance.silent_seconds > 2 * instance.interval_seconds + 2:
        yield f"has not reported for {instance.silent_seconds:.0f} s."
    if instance.state == "hung":
        yield "has hung. Restart its process."
    if instance.state == "stopped":
        yield "was stopped, and stays out of the group until it is started."
    for subject, problem in instance.problems.items():
        yield f"waits for {subject}: {problem}"
    for group in instance.throttled_by:
        yield f"is slowed down while group {group} lags."
    metrics = instance.metrics
    if metrics.workers >= metrics.concurrency and metrics.in_flight > 2 * metrics.concurrency:
        yield f"uses all its {metrics.concurrency:,} workers, and more records wait."
    for hot in instance.hot_keys:
        if hot.depth >= max(_HOT_KEY_RECORDS, metrics.in_flight / 3):
            whose = "no key" if hot.key is None else f"the key {hot.key}"
            yield f"has {hot.depth:,} records of {hot.id} with {whose}. They run one at a time."


def _of_partitions(partitions: Sequence[Assignment]) -> Iterator[str]:
    for reason, words in _PAUSES.items():
        if paused := [str(held.id) for held in partitions if reason in held.paused_by]:
            which = "every partition" if len(paused) == len(partitions) else ", ".join(paused)
            yield f"{words}: {which}."
    stuck = [
        (oldest, held.id)
        for held in partitions
        if (oldest := held.oldest) and (oldest.last_error or oldest.age_seconds >= _STUCK_SECONDS)
    ]
    # A record that fails says more than one that waits behind it.
    stuck.sort(key=lambda item: (item[0].last_error is None, -item[0].age_seconds))
    for oldest, id in stuck[:_MOST_STUCK_SHOWN]:
        where = f"in {oldest.step}, attempt {oldest.attempt}" if oldest.step else "not yet started"
        cause = f" {oldest.last_error}" if oldest.last_error else ""
        yield f"{id}@{oldest.offset} is unsettled after {oldest.age_seconds:.0f} s, {where}.{cause}"
