"""Steers a run by a group's lag: `with_worker_balancer` and `with_lag_throttle`."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager

from kpipe import ConfigError, Handle, Partition, Unavailable
from kpipe.arguments import positive_count
from kpipe.background import in_background
from kpipe.cluster import Cluster
from kpipe.errors import describe
from kpipe.plan import Plan
from kpipe.problems import Problems

log = logging.getLogger("kpipe.admin")

Lags = Mapping[Partition, int]

_INTERVAL_SECONDS = 1.0


class WorkerBalancer:
    def __init__(self, total: int, minimum: int, maximum: int) -> None:
        self._total = positive_count("with_worker_balancer's total", total)
        self._minimum = positive_count("with_worker_balancer's minimum", minimum)
        self._maximum = positive_count("with_worker_balancer's maximum", maximum)
        if minimum > maximum:
            raise ConfigError(
                f"with_worker_balancer's minimum, {minimum}, is above its maximum, {maximum}."
            )

    @contextmanager
    def watch(self, handle: Handle) -> Iterator[None]:
        def balance(lags: Lags) -> None:
            # Both figures are from the same look at the brokers, so the shares add up.
            own = sum(lags.get(held.partition, 0) for held in handle.health().partitions)
            whole = sum(lag for p, lag in lags.items() if p.topic in handle.plan.topics)
            share = round(self._total * own / whole) if whole else 0
            workers = min(max(share, self._minimum), self._maximum)
            if workers != handle.metrics().concurrency:
                log.debug("%s: %d workers, for %d of %d.", handle.plan.name, workers, own, whole)
                handle.set_concurrency(workers)

        handle.set_concurrency(self._minimum)
        with _following(handle.plan, handle.plan.group, balance):
            yield


class LagThrottle:
    def __init__(self, group: str, above: int, delay: float) -> None:
        if not isinstance(group, str) or not group:
            raise ConfigError(f"with_lag_throttle's group is a group's name, not {group!r}.")
        self.group, self.delay, self._above = group, delay, above
        self.holding: set[int] = set()  # the ids of plans, as several may share one Stream

    @contextmanager
    def watch(self, handle: Handle) -> Iterator[None]:
        plan = handle.plan
        if self.group == plan.group:
            raise ConfigError(
                f"with_lag_throttle names the pipeline's own group, {self.group}, so lag would "
                "make it slower still. Name the group that reads its output."
            )

        def throttle(lags: Lags) -> None:
            lag = sum(lags.values())
            if (holds := lag > self._above) != (id(plan) in self.holding):
                self.holding ^= {id(plan)}
                change = "slowing down" if holds else "back to full speed"
                log.info("%s: %s, as group %s lags by %d.", plan.name, change, self.group, lag)
            delays = (throttle.delay for throttle in throttles_holding(plan))
            handle.set_batch_delay(max([plan.settings.batch_delay, *delays]))

        self.holding.discard(id(plan))
        with _following(plan, self.group, throttle):
            yield


def throttles_holding(plan: Plan) -> list[LagThrottle]:
    instruments = plan.settings.instruments
    return [i for i in instruments if isinstance(i, LagThrottle) and id(plan) in i.holding]


def _following(
    plan: Plan, group: str, steer: Callable[[Lags], None]
) -> AbstractContextManager[None]:
    """Hands `steer` the group's lags now and then. While they are unknown, nothing changes."""
    problems = Problems(plan.name)

    def follow(ended: threading.Event) -> None:
        with closing(Cluster(plan.config)) as cluster:
            while not ended.is_set():
                try:
                    lags = _lags(cluster, group)
                    if not ended.is_set():
                        steer(lags)
                    problems.report(f"the lag of group {group}", None)
                except Exception as error:
                    problems.report(f"the lag of group {group}", describe(error))
                cluster.serve_callbacks()
                ended.wait(_INTERVAL_SECONDS)

    return in_background("kpipe-lag", follow, patience=0.2)


def _lags(cluster: Cluster, group: str) -> Lags:
    """For every partition of the topics in which the group has a commit."""
    commits = cluster.committed(group)
    partitions = cluster.partitions({partition.topic for partition in commits})
    if len(logs := cluster.logs(partitions)) < len(partitions):
        raise Unavailable("a partition has no leader")
    return {p: max(at.end - max(commits.get(p, 0), at.first), 0) for p, at in logs.items()}
