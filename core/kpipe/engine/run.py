"""One run of a plan: it puts the engine together, starts it, and stops it within its deadline."""

import asyncio
import logging
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from math import inf
from threading import Thread
from time import monotonic
from typing import Any

from confluent_kafka import Consumer, KafkaException
lazy import uvloop

from kpipe.client_callbacks import guarded
from kpipe.cluster import Cluster
from kpipe.commits import store_over
from kpipe.config import consumer_config, refused
from kpipe.engine.calls import CallPool, complete, pending_future, run_to_end
from kpipe.engine.inspector import Inspector
from kpipe.engine.intake import Intake
from kpipe.engine.keeper import Keeper
from kpipe.engine.lifespans import Lifespans
from kpipe.engine.membership import Membership
from kpipe.engine.observers import Teller
from kpipe.engine.poller import Poller
from kpipe.engine.reporter import Reporter
from kpipe.engine.thread_driver import block_on
from kpipe.engine.topic_ids import telling_new_ids
from kpipe.engine.watcher import Watcher
from kpipe.engine.workshop import Workshop
from kpipe.functions import trait
from kpipe.handle import Handle
from kpipe.plan import Plan

log = logging.getLogger("kpipe")

_PING_SECONDS = 0.5
_CHECK_SECONDS = 0.01
_QUIET_STOP_SECONDS = 2.0
_LONGEST_SAFE_FREEZE_SECONDS = 4.0
# Even a stop that has used up its time gives clean-up a moment.
_LAST_WORD_SECONDS = 0.1


class Run:
    """It starts when it is made. Its supervisor runs none of the user's code, and never waits for
    a broker, so nothing can keep a stop from ending."""

    def __init__(
        self,
        plan: Plan,
        host_loop: asyncio.AbstractEventLoop | None,
        until_caught_up: bool,
        owns_process: bool,
    ) -> None:
        self.clients_made: Future[None] = pending_future()  # raises ConfigError
        self.entered: Future[None] = pending_future()  # the lifespans are, or it has stopped
        self.finished: Future[bool] = pending_future()  # whether the stop was graceful
        plan.problems.clear()
        self._owns_loop = host_loop is None
        self._loop = host_loop or _new_loop(owns_process)
        workshop = self.workshop = Workshop(plan, self._loop, is_host_loop=not self._owns_loop)
        desk = self.desk = workshop.desk
        desk.scheduler.watch_for_freezes(_longest_safe_freeze(plan))
        self._observers = CallPool(desk, "observer")
        self.membership = Membership(desk, self._notify, plan.ends_by_itself(until_caught_up))
        self._intake = Intake(desk, self.membership)
        self._poller = Poller(
            desk, self.membership, self._intake, workshop.driver, workshop.route_of
        )
        self.inspector = Inspector(desk, self.membership, self._poller, workshop.driver)
        self._abandoned = False
        self.process_id = os.getpid()
        self._cluster_users: list[Thread] = []
        if self._owns_loop:
            desk.spawn("loop", partial(_run_loop, self._loop))
        desk.spawn("supervisor", self._supervise)

    def is_own_thread(self) -> bool:
        with suppress(RuntimeError):
            if asyncio.get_running_loop() is self._loop:
                return True
        return self.desk.is_own_thread()

    def abandon(self) -> None:
        """Ends every wait of the stop at once. A signal handler may call it."""
        self._abandoned = True
        self.desk.stop(0)

    def _notify(self, observers: Sequence[Callable[[Any], Any]], argument: Any) -> Future[None]:
        return self._observers.submit(partial(tell, observers, argument, self._loop))

    def _supervise(self) -> None:
        graceful = False
        try:
            complete(self.clients_made, self._make_clients)
            if self.clients_made.exception() is None:
                graceful = self._live()
        except BaseException as error:
            self.desk.fail_in("kpipe's supervisor", error)
        finally:
            self._end(graceful)

    def _make_clients(self) -> None:
        desk, config, membership = self.desk, self.desk.plan.config, self.membership
        on_error = self._intake.on_client_error
        # The poller runs no code of the user's, so these calls move to the observers' thread.
        moved = {
            name: partial(self._notify, [config[name]])
            for name in ("error_cb", "stats_cb", "throttle_cb")
            if name in config
        }

        def on_commit(*answer: object) -> None:
            membership.committer.on_commit(*answer)
            if "on_commit" in config:
                self._notify([lambda both: config["on_commit"](*both)], answer)

        own = consumer_config(config) | moved | {"on_commit": on_commit}
        try:
            make = desk.plan.settings.consumer_factory or Consumer
            settings = telling_new_ids(guarded(own, on_error), membership.check_ids)
            membership.make_consumer = lambda: make(dict(settings))
            membership.consumer = membership.make_consumer()
        except (KafkaException, TypeError, ValueError) as error:
            raise refused(error) from None
        cluster = self._cluster = Cluster(config, on_error)
        self._watcher = Watcher(desk, cluster, membership)
        store = store_over(desk.plan.store, membership.committer)
        membership.keeper = Keeper(desk, store, cluster, membership, self._watcher)

    def _live(self) -> bool:
        desk, plan = self.desk, self.desk.plan
        watching = [instrument.watch(Handle(self)) for instrument in plan.settings.instruments]
        timers = [trait(watch, "record_duration") for watch in watching]
        self.workshop.driver.timers = [timer for timer in timers if timer is not None]
        resources = [*watching, plan.settings.tracer, plan.store, *self.workshop.resources]
        lifespans = Lifespans(desk, resources, self._loop)
        while desk.deadlines is None and not wait([lifespans.entered], _CHECK_SECONDS).done:
            pass
        pacer = desk.spawn("pacer", self.workshop.pacer.run)
        poller = desk.spawn("poller", self._poller.run)
        if desk.deadlines is None:
            self._cluster_users.append(desk.spawn("keeper", self.membership.keeper.run))
            self._cluster_users.append(desk.spawn("watcher", self._watcher.run))
            self.inspector.is_polling = True
            self.entered.set_result(None)
        reporters = [
            Reporter(plan.name, fn, interval, self.inspector.metrics, self._notify)
            for fn, interval in plan.settings.reporters
        ]
        while desk.deadlines is None:
            self.inspector.ping(self._loop)
            self.inspector.warn_if_stuck()
            desk.stop_bell.wait(min([_PING_SECONDS, *(r.report_if_due() for r in reporters)]))

        with desk.lock:  # the poller may be waiting for a broker
            desk.scheduler.drain(list(desk.scheduler.partitions.values()), desk.clock())
        desk.pacer_bell.ring()
        patience_ends = monotonic() + _QUIET_STOP_SECONDS
        self._wait(lambda: not poller.is_alive() or monotonic() > patience_ends, "commit")
        if poller.is_alive() and not self._abandoned:
            left, oldest = desk.deadlines.end - monotonic(), self.inspector.oldest()
            awaited = oldest[0] if oldest else "Kafka, the offset store or on_revoked"
            log.warning("%s is stopping, within %.0f s. It waits for %s.", plan.name, left, awaited)
        in_time = self._wait(lambda: not poller.is_alive(), "commit")
        if not (in_time or self._poller.was_graceful or self._abandoned):
            log.warning("%s: Kafka did not answer in time. Some records may run again.", plan.name)
        self._close_helpers()
        self._wait(lambda: not pacer.is_alive(), "end")
        for reporter in reporters:
            self._wait(reporter.report().done, "end")
        lifespans.leave()
        if not self._wait(lifespans.left.done, "end") and not self._abandoned:
            log.warning("%s: a lifespan or sink did not close in time.", plan.name)
        self._wait(self._notify(plan.settings.on_stopped, desk.error).done, "end")
        self._closer.join(_LAST_WORD_SECONDS)
        return self._poller.was_graceful and desk.error is None

    def _wait(self, done: Callable[[], bool], stage: str) -> bool:
        least = monotonic() + _LAST_WORD_SECONDS
        while not done():
            if self._abandoned or monotonic() >= max(getattr(self.desk.deadlines, stage), least):
                return False
            self.desk.stop_bell.wait(_CHECK_SECONDS / 5)
        return True

    def _close_helpers(self) -> None:
        desk = self.desk
        if not desk.closed:
            self.workshop.close()
            if self.clients_made.exception() is None:
                self._watcher.bell.ring()
                self.membership.keeper.bell.ring()
                self._closer = desk.spawn("closer", self._close_cluster)

    def _close_cluster(self) -> None:
        for thread in self._cluster_users:
            thread.join()
        self._cluster.close()

    def _end(self, graceful: bool) -> None:
        self._close_helpers()
        self._observers.close()
        if self._owns_loop:
            self._loop.call_soon_threadsafe(self._loop.stop)
        self.inspector.is_finished = True
        if not self.entered.done():
            if self.desk.error is None:
                self.entered.set_result(None)
            else:
                self.entered.set_exception(self.desk.error)
        self.finished.set_result(graceful)


def tell(
    observers: Sequence[Callable[[Any], Any]], argument: Any, loop: asyncio.AbstractEventLoop
) -> None:
    """Calls each observer on this thread, and waits for those that run on `loop`."""

    async def wait_for(pending: Any) -> Any:
        return block_on(pending, loop)

    calls = [(fn, list(argument) if isinstance(argument, list) else argument) for fn in observers]
    run_to_end(Teller(wait_for, lambda error: not isinstance(error, Exception)).tell(calls))


def _longest_safe_freeze(plan: Plan) -> float:
    """Under KIP-848 only the broker knows the session timeout, so a few seconds is the most."""
    session_ms = float(plan.config.get("session.timeout.ms", inf))
    return min(session_ms / 1000 * 2 / 3, _LONGEST_SAFE_FREEZE_SECONDS)


def _new_loop(owns_process: bool) -> asyncio.AbstractEventLoop:
    if owns_process and sys.platform != "win32":
        return uvloop.new_event_loop()
    return asyncio.new_event_loop()


def _run_loop(loop: asyncio.AbstractEventLoop) -> None:
    # Closing the runner cancels what is left, and shuts generators and the executor down.
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        asyncio.set_event_loop(runner.get_loop())
        loop.run_forever()
