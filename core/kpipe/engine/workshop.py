"""The half of a run that knows nothing of a consumer: scheduler, workers and dead letters."""

import asyncio
from collections.abc import Callable
from random import Random
from time import monotonic

from kpipe.decisions.dispatch import Dispatcher
from kpipe.decisions.partition import RouteState
from kpipe.decisions.rate import RateLimit
from kpipe.decisions.scheduler import Scheduler
from kpipe.engine.compose import compose, prepare_route
from kpipe.engine.dead_letter_writer import DeadLetterWriter
from kpipe.engine.desk import Desk
from kpipe.engine.loop_driver import LoopDriver
from kpipe.engine.pacer import Pacer
from kpipe.engine.thread_driver import ThreadDriver
from kpipe.engine.worker import Driver
from kpipe.plan import Plan
from kpipe.producer import client_factory
from kpipe.settings import MOST_TASKS, MOST_THREADS


class Workshop:
    def __init__(
        self,
        plan: Plan,
        loop: asyncio.AbstractEventLoop,
        is_host_loop: bool,
        clock: Callable[[], float] = monotonic,
    ) -> None:
        settings = plan.settings
        self._states = {id(route): prepare_route(route) for route in plan.routes}
        dispatcher = Dispatcher(
            list(self._states.values()),
            settings.breaker() if settings.breaker else None,
            RateLimit(*settings.rate_limit) if settings.rate_limit else None,
            settings.max_keys,
        )
        desk = self.desk = Desk(plan, Scheduler(dispatcher, settings.mode, Random()), clock)
        if settings.producer_factory is not None:
            desk.context.run(client_factory.set, settings.producer_factory)
        self.driver: Driver = (
            LoopDriver(desk, settings.concurrency or MOST_TASKS, loop, is_host_loop)
            if plan.is_async
            else ThreadDriver(desk, settings.concurrency or MOST_THREADS, loop)
        )
        writers, group = {}, str(plan.config.get("group.id", ""))
        self.resources: list[object] = []  # to enter for the run, if they are context managers
        for route in plan.routes:
            state = self._states[id(route)]
            self.resources += route.reading.resources()
            self.resources += compose(route, state, self.driver, settings.tracer, group)
            if (topic := route.settings.dead_letter_topic) is not None:
                writers[state] = DeadLetterWriter(desk, topic, route.settings.dead_letter_config)
                self.resources.append(writers[state])
        self.pacer = Pacer(desk, self.driver, writers)

    def route_of(self, topic: str) -> RouteState:
        return self._states[id(self.desk.plan.route_of(topic))]

    def close(self) -> None:
        """Gives up whatever is unsettled, and lets the workers and the pacer end."""
        desk = self.desk
        with desk.lock:
            for partition in list(desk.scheduler.partitions.values()):
                desk.scheduler.remove(partition, desk.clock())
        desk.closed = True
        self.driver.close()
        desk.pacer_bell.ring()
