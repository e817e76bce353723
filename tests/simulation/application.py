"""The user's side: a pipeline whose functions dawdle, hang and fail, and keep the books."""

from math import inf

import kpipe
from kpipe import BatchResult, Reject, Unavailable
from tests.simulation.clock import sleep
from tests.simulation.story import FAULTS_END, TIMEOUT, TOPIC

_CONFIG = {"bootstrap.servers": "127.0.0.1:9", "group.id": "simulation"}  # nothing connects


class Application:
    def __init__(self, story, clock, checker):
        self.down_until = 0.0
        self._story, self._clock, self._checker = story, clock, checker
        self._random = story.random

    def plan(self):
        story = self._story
        stream = kpipe.bytes(TOPIC, _CONFIG).with_processing_mode(story.mode)
        stream = (stream.flat_map if story.flat_map else stream.pipe)(self._step, record=True)
        retries, backoff, strategy = story.retry
        stream = stream.with_retry(retries, backoff, strategy=strategy)
        stream = stream.treat_as_unavailable(ConnectionError)
        stream = stream.with_backpressure(story.high, max_bytes=story.max_bytes)
        rate, burst = story.rate_limit or (None, None)
        for chosen, option in (
            (story.timeout, lambda s: s.with_timeout(TIMEOUT)),
            (story.dead_letters, lambda s: s.with_dead_letter_topic("dead")),
            (story.handler, lambda s: s.with_error_handler(self._handle)),
            (story.skip_failed, lambda s: s.skip_failed()),
            (story.observers, lambda s: s.on_failed(self._observe).peek_result(self._observe)),
            (story.breaker, lambda s: s.with_circuit_breaker(*story.breaker)),
            (story.rate_limit, lambda s: s.with_rate_limit(rate, burst=burst)),
            (story.max_keys, lambda s: s.with_key_ordered_max_keys(story.max_keys)),
            (story.distribution, lambda s: s.with_distribution(lambda record: record.key)),
            ("manual" in story.sinks, lambda s: s.with_manual_completion()),
            (story.tombstones == "forward", lambda s: s.forward_tombstones()),
            (story.tombstones == "skip", lambda s: s.skip_tombstones()),
            (story.tombstones == "function", lambda s: s.on_tombstone(self._delete)),
        ):
            stream = option(stream) if chosen else stream
        sinks = [self._sink(number, kind) for number, kind in enumerate(story.sinks)]
        if len(sinks) == 1:
            return stream.to_custom(sinks[0]).plan
        return stream.to_multi(*sinks, best_effort=story.best_effort).plan

    def _sink(self, number, kind):
        call = {"function": self._write, "batch": self._write_batch}.get(kind, self._take_over)

        def sink(item):
            return call(number, item)

        sink.name = f"{kind} {number}"
        if kind == "batch":
            size, max_age = self._story.batch
            return kpipe.batch(sink, size=size, max_age=max_age, record=True)
        # Under manual completion, every sink that asks for the record must complete it.
        sink.takes_record, sink.deferred = True, kind == "deferred"
        return kpipe.sink(sink, record=kind == "manual")

    # The dice.

    def entry_of(self, record):
        return self._checker.entries[record.timestamp_ms]

    def chance(self, share):
        """A fault's chance, which is none once the faults have ended."""
        return self._clock.now < FAULTS_END and self._random.random() < share

    def duration(self, entries=()):
        if self.chance(self._story.hang_rate):
            self.delayed(entries)
            return self._random.uniform(TIMEOUT, 3 * TIMEOUT)
        is_instant = self._random.random() < self._story.instant_share
        return 0 if is_instant else self._story.latency * self._random.random()

    def delayed(self, entries):
        if self._story.timeout:
            for entry in entries:
                entry.may_run_again = True
                self._blame(entry, TimeoutError())
                if self._story.best_effort:
                    kinds = self._story.sinks
                    entry.forgiven |= {out for out in entry.needed if kinds[out[0]] == "batch"}

    def _error(self, poison=None):
        if self._clock.now < self.down_until:
            return Unavailable("down")
        if poison:
            return Reject("poison") if poison == "reject" else ValueError("poison")
        if not self.chance(self._story.failure_rate):
            return None
        later = Unavailable("later", retry_after=0.2)
        errors = ValueError(), ValueError(), Reject(), Unavailable(), ConnectionError(), later
        return self._random.choice(errors)

    def _poison(self, sink, entry):
        return entry.logged.poison if sink == len(self._story.sinks) - 1 else None

    def _blame(self, entry, error):
        self._checker.trace(entry.tenure.process, entry, "meets", repr(error))
        self._checker.troubled.add(entry.tenure.process)
        if not isinstance(error, Unavailable | ConnectionError):
            entry.strikes += inf if isinstance(error, Reject) else 1

    def _answer(self, entry, output, error):
        if error is None:
            self._checker.trace(entry.tenure.process, entry, "is confirmed", output)
            entry.confirmed.add(output)
        else:
            self._blame(entry, error)
            # A retry repeats a failed sink with all the outputs of flat_map. A batch is exact.
            entry.may_run_again |= entry.logged.outputs > 1 and self._story.sinks != ("batch",)
            if self._story.best_effort:
                entry.forgiven.add(output)

    async def _call(self, what, entries, place=None):
        checker = self._checker
        checker.trace(entries[0].tenure.process, "calls", what, "with", *entries)
        checker.enter(entries, place)
        if self._random.random() < 0.05:
            entries[0].tenure.process.look_over_the_ledgers()  # as another thread can, at any time
        try:
            if seconds := self.duration(entries):
                await sleep(seconds)
        finally:
            checker.leave(entries, place)

    # The functions.

    async def _step(self, record):
        entry = self.entry_of(record)
        self._checker.step(entry)
        await self._call("the step", [entry])
        if self._story.flat_map:
            return self._outputs(entry, record.value)
        self._raise_if_unlucky(entry)
        entry.closed |= not entry.needed
        return record.value if entry.needed else kpipe.DROP

    def _outputs(self, entry, value):
        for _ in range(entry.logged.outputs):
            yield value
            entry.may_run_again |= bool(error := self._error())
            self._raise(entry, error)
        entry.closed |= not entry.needed

    def _raise_if_unlucky(self, entry):
        self._raise(entry, self._error())

    def _raise(self, entry, error):
        if error is not None:
            self._blame(entry, error)
            raise error

    async def _delete(self, record):
        entry = self.entry_of(record)
        for sink in range(len(self._story.sinks)):
            self._checker.follows_its_lane(entry, sink)
        await self._call("on_tombstone", [entry])
        self._raise_if_unlucky(entry)
        entry.closed = True

    async def _write(self, sink, record):
        entry, output = self.entry_of(record), (sink, record.output_index)
        self._checker.output(entry, output)
        await self._call(output, [entry])
        error = self._error(self._poison(sink, entry))
        self._answer(entry, output, error)
        if error is not None:
            raise error

    async def _take_over(self, sink, record):
        entry, output = self.entry_of(record), (sink, record.output_index)
        self._checker.output(entry, output)
        await self._call(output, [entry])
        if (error := self._error()) is not None:
            self._answer(entry, output, error)
            raise error
        entry.handed.add(output)
        if seconds := self.duration([entry] if "manual" in self._story.sinks else ()):
            entry.tenure.process.after(seconds, self._complete, record, entry, output)
        else:
            self._complete(record, entry, output)

    def _complete(self, record, entry, output):
        error = self._error(self._poison(output[0], entry))
        self._answer(entry, output, error)
        if error is not None:
            record.fail(error)
        record.complete()  # after a failure, it must not count

    async def _write_batch(self, sink, records):
        members = [(self.entry_of(record), (sink, record.output_index)) for record in records]
        for index, (entry, output) in enumerate(members):
            self._checker.output(entry, output, members[:index])
        if len(records) > self._story.batch[0]:
            self._checker.fail("batch size", f"a call was given {len(records)} records")
        await self._call(f"batch {sink}", [entry for entry, _ in members], sink)
        poisons = [self._poison(sink, entry) for entry, _ in members]
        if self._random.random() < 0.6:
            return self._all_or_nothing(members, self._error(next(filter(None, poisons), None)))
        errors = [self._error(poison) for poison in poisons]
        for member, error in zip(members, errors, strict=True):
            self._answer(*member, error)
        return BatchResult(
            [index for index, error in enumerate(errors) if error is None],
            {index: error for index, error in enumerate(errors) if error is not None},
        )

    def _all_or_nothing(self, members, error):
        # A Reject of several records says nothing about any one of them.
        if len(members) == 1 or not isinstance(error, Reject):
            for member in members:
                self._answer(*member, error)
        if error is not None:
            self._checker.trace(members[0][0].tenure.process, "sees the batch raise", repr(error))
            self._checker.troubled.add(members[0][0].tenure.process)
            raise error

    async def _handle(self, failed):
        entry = self.entry_of(failed.record)
        self._checker.given_up(entry, failed.error)
        await sleep(self.duration())
        if self.chance(0.1):
            return None
        self._checker.trace(entry.tenure.process, entry, "is dropped by the handler")
        entry.closed |= not self._story.dead_letters
        return kpipe.DROP

    async def _observe(self, _):
        await sleep(self._story.latency * self._random.random())
