"""Runs a pipeline on the real engine, with a list in place of the consumer."""

import asyncio
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import cache
from time import monotonic
from typing import Any, NoReturn

from kpipe.arguments import Duration, seconds
from kpipe.decisions.ledger import Ledger
from kpipe.decisions.partition import PartitionState
from kpipe.engine.lifespans import Lifespans
from kpipe.engine.run import tell
from kpipe.engine.workshop import Workshop
from kpipe.errors import ConfigError, Reject, describe
from kpipe.layers import Layers
from kpipe.memory import RelaxedCollector
from kpipe.message import Message
from kpipe.offsets import Partition, Position
from kpipe.pipeline import Pipeline
from kpipe.plan import Plan
from kpipe.record import Record
from kpipe.testing.fast_clock import FastClock
from kpipe.testing.inputs import as_message, as_records
from kpipe.testing.outcome import Outcome
from kpipe.testing.recorder import Recorder

_CHECK_SECONDS = 0.0005


def run(
    pipeline: Pipeline, records: Iterable[object], *, sink: object = None, timeout: Duration = 10
) -> Outcome:
    """Sends values or `Record`s through the pipeline's decoding, steps and failure policy.

    It uses no broker and no offset store, and jumps over every wait of kpipe's own. Kafka output
    and dead letters are captured. Other sinks run, unless `sink` takes the terminal's place: a
    function, `kpipe.sink(...)` or `kpipe.batch(...)`.

    What stops the pipeline is returned as `error`. A run that cannot end raises `TimeoutError`:
    after an outage that does not pass, or `timeout` of real time in which nothing happens.
    """
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        raise ConfigError("In an async test, write: await kpipe.testing.run_async(...).")
    outcomes = []

    async def rehearse() -> None:  # asyncio.run takes the repr of what this returns
        outcomes.append(await _rehearse(pipeline, records, sink, timeout, is_host_loop=False))

    is_main = threading.current_thread() is threading.main_thread()
    with RelaxedCollector() if is_main else nullcontext():  # as `Pipeline.run` has it
        asyncio.run(rehearse())
    return outcomes[0]


async def run_async(
    pipeline: Pipeline, records: Iterable[object], *, sink: object = None, timeout: Duration = 10
) -> Outcome:
    """As `run`, with async functions and lifespans on the caller's loop."""
    return await _rehearse(pipeline, records, sink, timeout, is_host_loop=True)


async def _rehearse(
    pipeline: Pipeline, given: Iterable[object], sink: object, timeout: Duration, is_host_loop: bool
) -> Outcome:
    if not isinstance(pipeline, Pipeline):
        raise ConfigError(
            f"A test runs a pipeline, not a {type(pipeline).__name__}. End the stream with a "
            "terminal, such as .to_custom(fn)."
        )
    patience = seconds("The timeout", timeout)
    recorder = Recorder(pipeline.plan, sink)
    messages = await asyncio.to_thread(_messages, pipeline.plan, as_records(given))
    rehearsal = _Rehearsal(recorder, is_host_loop, patience)
    await rehearsal.run(messages)
    committed: dict[tuple[str, int], int] = {
        (id.topic, id.partition): state.ledger.position().offset
        for id, state in rehearsal.partitions.items()
    }
    return recorder.outcome(messages, committed, rehearsal.desk.error, rehearsal.clock.skipped)


def _messages(plan: Plan, records: Sequence[Record[Any]]) -> list[Message]:
    messages: list[Message] = []
    next_offsets: dict[tuple[str, int], int] = {}
    topics, route_of, plain_keys = plan.topics, cache(plan.route_of), Layers.of("bytes")
    for record in records:
        if not record.topic and (topics.patterns or len(topics.names) > 1):
            raise ConfigError(
                f"The pipeline reads {topics}, so say which topic each record is from: "
                "kpipe.Record(value, topic=...)."
            )
        topic = record.topic or topics.names[0]
        if (route := route_of(topic)) is None:
            raise Reject(f"The pipeline has no route for topic {topic!r}. It reads {topics}.")
        offset = max(record.offset, next_offsets.get((topic, record.partition), 0))
        next_offsets[topic, record.partition] = offset + 1
        reading = route.reading
        messages.append(as_message(record, topic, offset, reading.value, reading.key or plain_keys))
    return messages


class _Rehearsal:
    """Does the consumer's part of a run: assigns, delivers, drains and lets go."""

    def __init__(self, recorder: Recorder, is_host_loop: bool, patience: float) -> None:
        self.clock = FastClock()
        self.partitions: dict[Partition, PartitionState] = {}
        self._loop = asyncio.get_running_loop()
        self._workshop = Workshop(recorder.plan, self._loop, is_host_loop, self.clock)
        self.desk = self._workshop.desk
        self._recorder, self._patience = recorder, patience

    async def run(self, messages: Sequence[Message]) -> None:
        desk, settings = self.desk, self.desk.plan.settings
        pacer = desk.spawn("pacer", self._workshop.pacer.run)
        lifespans = Lifespans(desk, self._workshop.resources, self._loop)
        try:
            await self._until(lambda: lifespans.entered.done() or lifespans.left.done(), "open")
            if desk.deadlines is None:
                await self._consume(messages)
        finally:
            self._workshop.close()
            await self._until(lambda: not pacer.is_alive(), "close")
            lifespans.leave()
            await self._until(lifespans.left.done, "close")
        await self._tell(settings.on_stopped, desk.error)

    async def _consume(self, messages: Sequence[Message]) -> None:
        desk, scheduler = self.desk, self.desk.scheduler
        logs: dict[Partition, list[Message]] = {}
        for message in messages:
            logs.setdefault(Partition(message.topic(), message.partition()), []).append(message)
        if not logs:
            return
        await self._tell(desk.plan.settings.on_assigned, list(logs))
        with desk.lock:
            for id, held in logs.items():
                ledger = Ledger(Position(held[0].offset()))
                self.partitions[id] = scheduler.assign(
                    id, self._workshop.route_of(id.topic), ledger
                )
                scheduler.admit(self.partitions[id], held, self.clock())
        self._workshop.driver.kick()
        await self._settle_all()
        await self._until(self._is_drained, "stop")
        await self._tell(desk.plan.settings.on_revoked, list(logs))

    async def _settle_all(self) -> None:
        desk, scheduler, counts = self.desk, self.desk.scheduler, self.desk.scheduler.counts
        seen, seen_at = None, monotonic()
        while desk.deadlines is None:
            with desk.lock:
                if not counts.unsettled:
                    return
                if not desk.answers and self.clock.skip_wait(scheduler):
                    scheduler.tick(self.clock())
                if self.clock.has_given_up:
                    self._give_up(f"after {self.clock.skipped:,.0f} s of simulated waiting")
                if (news := (counts.finished, counts.errors, self.clock.skipped)) != seen:
                    seen, seen_at = news, monotonic()
                elif monotonic() - seen_at > self._patience:
                    self._give_up(f"and nothing has happened for {self._patience:g} s (timeout=)")
            if self._workshop.driver.has_work():
                self._workshop.driver.kick()
            desk.pacer_bell.ring()
            await asyncio.sleep(_CHECK_SECONDS)

    def _give_up(self, when: str) -> NoReturn:
        jobs = [job for state in self.partitions.values() for job in state.ledger.open.values()]
        message = f"The pipeline has {self.desk.scheduler.counts.unsettled} unsettled, {when}."
        for job in jobs[:1]:
            step = job.step or (job.history and job.history.step)
            message += f" {job.partition.id}@{job.offset} is at {step}."
        if not self.clock.has_given_up or (cause := self._recorder.last_error) is None:
            raise TimeoutError(message)
        raise TimeoutError(
            f"{message} kpipe would wait for good on {describe(cause)}. Let the outage end in the "
            "test, or expect this TimeoutError."
        ) from cause

    def _is_drained(self) -> bool:
        with self.desk.lock:
            quiet = self.desk.scheduler.drain(list(self.partitions.values()), self.clock())
        self.desk.pacer_bell.ring()
        return quiet and not self.desk.answers

    async def _until(self, done: Callable[[], bool], aim: str) -> None:
        deadline = monotonic() + self._patience
        while not done():
            if monotonic() > deadline:
                raise TimeoutError(
                    f"The pipeline did not {aim} within {self._patience:g} s (timeout=): a "
                    "function, lifespan or sink has not returned."
                ) from self.desk.error
            await asyncio.sleep(_CHECK_SECONDS)

    async def _tell(self, observers: Sequence[Callable[[Any], Any]], argument: object) -> None:
        if observers:
            await asyncio.to_thread(tell, observers, argument, self._loop)
