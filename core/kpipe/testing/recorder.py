"""Wires a plan so that its results are noted down, and nothing reaches Kafka."""

import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

from kpipe import terminals
from kpipe.breaker import CircuitBreaker
from kpipe.dead_letters import DeadLetter
from kpipe.engine.copies import snapshot
from kpipe.errors import ConfigError, PipelineError
from kpipe.message import Header, Message, PlainMessage
from kpipe.plan import Draft, Plan, Route, make_plan
from kpipe.record import Record, undecoded
from kpipe.replay import is_exactly_once
from kpipe.results import Failed, Filtered, Passed
from kpipe.steps import PEEK, Step, own_step
from kpipe.testing.outcome import Outcome
from kpipe.tombstones import Tombstones

Place = tuple[str | None, int | None, int | None]

# Nothing connects, so a pipeline that leaves these to the environment needs none.
_PLACEHOLDERS = {"bootstrap.servers": "nowhere.invalid:9092", "group.id": "test"}

_input_at_sink: ContextVar[Place | None] = ContextVar("kpipe.testing.input", default=None)


class Recorder:
    def __init__(self, plan: Plan, stand_in: object) -> None:
        self.last_error: BaseException | None = None
        self._at_terminal: dict[Place, dict[int, Record[Any]]] = {}  # of the latest attempt
        self._results: dict[Place, Passed | Filtered | Failed] = {}
        self._written: list[tuple[Place | None, Message]] = []
        self._config = _PLACEHOLDERS | dict(plan.config)
        settings = replace(
            plan.settings, producer_factory=lambda _: _Client(self._written), instruments=()
        )
        if settings.breaker is not None:  # a shared one would keep this run's state and time
            breaker = settings.breaker()
            own = partial(CircuitBreaker, breaker.threshold, breaker.window, breaker.open_for)
            settings = replace(settings, breaker=own)
        self.plan = replace(
            plan,
            config=self._config,
            settings=settings,
            routes=[self._wire(route, stand_in) for route in plan.routes],
            store=None,
        )

    def _wire(self, route: Route, stand_in: object) -> Route:
        terminal = ending = route.steps[-1]
        policy = replace(
            route.policy,
            on_failed=(self._note_error, *route.policy.on_failed),
            on_result=(self._note_result, *route.policy.on_result),
        )
        if stand_in is not None:
            other = self._ended_in(stand_in, route)
            ending, theirs = other.steps[-1], other.policy
            policy = replace(
                policy, sinks=theirs.sinks, best_effort=False, hands_over=theirs.hands_over
            )
        elif is_exactly_once(route):
            raise ConfigError(
                "An exactly-once sink writes only for a consumer that has claimed its partitions. "
                "Give it a stand-in, such as sink=kpipe.batch(print), or test it on a broker."
            )
        note = own_step(PEEK, ending.name, self._note_output, record=True)

        def noted(steps: Sequence[Step]) -> list[Step]:
            return [*steps[:-1], note, ending] if steps[-1] is terminal else list(steps)

        return replace(
            route,
            policy=policy,
            before=[own_step(PEEK, "decode", self._note_attempt, record=True), *route.before],
            steps=noted(route.steps),
            tombstones=Tombstones(*map(noted, route.tombstones)),
        )

    def _ended_in(self, sink: object, route: Route) -> Route:
        draft = Draft(
            route.topics,
            route.reading,
            route.steps[len(route.reading.value_steps()) : -1],
            terminals.Sinks([terminals.sink(sink)]),
            {"manual_completion": route.settings.manual_completion},
        )
        return make_plan(self._config, {}, [draft]).routes[0]

    def _note_attempt(self, record: Record[Any]) -> None:
        self._at_terminal[_place(record)] = {}

    def _note_output(self, record: Record[Any]) -> None:
        _input_at_sink.set(place := _place(record))
        unchanged = snapshot(record.value)()  # the sink may change its own
        self._at_terminal[place][record.output_index] = record.replace(value=unchanged)

    def _note_error(self, error: BaseException) -> None:
        self.last_error = error

    def _note_result(self, result: Passed | Filtered | Failed) -> None:
        self._results[_place(result.record)] = result

    def outcome(
        self,
        inputs: Sequence[Message],
        committed: dict[tuple[str, int], int],
        error: PipelineError | None,
        skipped_seconds: float,
    ) -> Outcome:
        rank: dict[Place | None, int] = {
            (message.topic(), message.partition(), message.offset()): index
            for index, message in enumerate(inputs)
        }
        results = [self._results[place] for place in sorted(self._results, key=rank.__getitem__)]
        passed = [_place(result.record) for result in results if isinstance(result, Passed)]
        letter_topics = {route.settings.dead_letter_topic for route in self.plan.routes}
        produced, letters = [], []
        for place, message in self._written:
            letter = DeadLetter.read(message)
            if place is None and message.topic() in letter_topics:
                source = letter.source_topic, letter.source_partition, letter.source_offset
                letters.append((rank.get(source, len(rank)), message))
            else:
                produced.append((rank.get(place, len(rank)), message))
        return Outcome(
            records=[record for place in passed for record in self._at_terminal[place].values()],
            filtered=[result.record.value for result in results if isinstance(result, Filtered)],
            failed=[result for result in results if isinstance(result, Failed)],
            produced=_in_order(produced),
            dead_letters=_in_order(letters),
            committed=committed,
            error=error,
            skipped_seconds=skipped_seconds,
        )


def _place(record: Record[Any]) -> Place:
    message = record._message
    return message.topic(), message.partition(), message.offset()


def _in_order(ranked: list[tuple[int, Message]]) -> list[Record[Any]]:
    return [undecoded(message) for _, message in sorted(ranked, key=lambda pair: pair[0])]


class _Client:
    """The part of `confluent_kafka.Producer` that kpipe uses. It acknowledges at once."""

    def __init__(self, written: list[tuple[Place | None, Message]]) -> None:
        self._written = written

    def produce(
        self,
        topic: str,
        value: bytes | None,
        key: bytes | None,
        partition: int,
        callback: Callable[[None, Message], None],
        on_delivery: None,
        timestamp: int,
        headers: Sequence[Header] | None,
    ) -> None:
        millis = timestamp or time.time_ns() // 1_000_000
        message = PlainMessage(topic, 0, 0, key, value, headers, millis)
        self._written.append((_input_at_sink.get(), message))
        callback(None, message)

    def __len__(self) -> int:
        return 0

    def _nothing_to_do(self, *_: object, **__: object) -> int:
        return 0

    poll = purge = list_topics = close = _nothing_to_do
