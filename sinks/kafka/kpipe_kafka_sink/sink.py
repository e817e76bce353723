"""Chooses each record's topic and key, and hands it to the producer."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import lru_cache
from inspect import isawaitable
from typing import Any, Self

from kpipe import TOMBSTONE, ConfigError, Record, Reject, SinkContext, operators
from kpipe.arguments import is_topic_name
from kpipe.functions import check_function
from kpipe.producer import Producer
from kpipe_kafka_sink.encoding import OWN_KEY, Encoding
from kpipe_kafka_sink.output import Output


class KafkaSink:
    name = "to_kafka"
    deferred = True
    takes_record = True
    read_only = True

    def __init__(
        self,
        topic: str | Callable[[Any], Any],
        key: Callable[[Any], Any] | None,
        output: Output,
        config: Mapping[str, Any] | None,
        record: bool,
    ) -> None:
        if config is not None and not isinstance(config, Mapping):
            raise ConfigError(f"to_kafka: config is a dict, not a {type(config).__name__}.")
        if not callable(topic) and (fault := _fault_in_name(topic)):
            raise ConfigError(f"to_kafka: {fault}")
        self.topic = topic
        self._fixed_topic = topic if isinstance(topic, str) else ""
        self._topic_of = _chooser("topic", topic, record) if callable(topic) else lambda _: topic
        self._key_of = _chooser("key", key, record) if key is not None else lambda _: OWN_KEY
        self._chooses = callable(topic) or key is not None
        self._output = output
        self._config = config
        self._context: SinkContext | None = None
        self._check_chosen = lru_cache(maxsize=1024)(self._check_topic)
        self.nonblocking = not self._chooses
        self.tombstones = "delete" if not self._chooses else None if record else "refuse"

    def bind(self, context: SinkContext) -> None:
        if self._context is not None:
            raise ConfigError("This Kafka sink already ends a pipeline. Make one for each.")
        self._context = context
        self._encoding = Encoding(
            context, *self._output.layers(context), self._output.header_name()
        )
        self.nonblocking = self.nonblocking and self._encoding.nonblocking
        config = context.producer_config(self._config)
        self._producer = Producer(config, context.report, "the Kafka sink")
        if self._fixed_topic:
            self._refuse_loop(self._fixed_topic, ConfigError)
            self._producer.expect(self._fixed_topic)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for resource in [*self._encoding.resources, self._producer]:
                if hasattr(type(resource), "__enter__"):
                    stack.enter_context(resource)  # type: ignore[arg-type]
            self._entered = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._entered.close()

    def __call__(self, record: Record[Any], /) -> object:
        if self._chooses:
            self._send_to(record, self._topic_of(record), self._key_of(record))
        else:
            value, key, headers = self._encoding.encode(record, OWN_KEY, self._fixed_topic)
            done = record.receipt
            self._producer.send(self._fixed_topic, value, key, headers, record.timestamp_ms, done)
        return None

    def _send_to(self, record: Record[Any], topic: Any, chosen_key: Any) -> None:
        (self._check_chosen if isinstance(topic, str) else self._check_topic)(topic)
        value, key, headers = self._encoding.encode(record, chosen_key, topic)
        done = record.receipt
        self._producer.send(topic, value, key, headers, record.timestamp_ms, done)

    def _check_topic(self, topic: Any) -> None:
        # A function's choice comes from the record, and data alone must not stop a pipeline.
        if fault := _fault_in_name(topic):
            raise Reject(f"to_kafka's topic function: {fault}")
        self._refuse_loop(topic, Reject)

    def _refuse_loop(self, topic: str, error: type[Exception]) -> None:
        if self._context is not None and self._context.consumes(topic, self._config):
            raise error(
                f"to_kafka would write to {topic}, which this pipeline reads, so its records "
                "would go round for ever. Write to another topic, or narrow the source."
            )


class AsyncKafkaSink(KafkaSink):
    async def __call__(self, record: Record[Any], /) -> None:
        chosen = []
        for choose in (self._topic_of, self._key_of):
            answer = choose(record)
            chosen.append(await answer if isawaitable(answer) else answer)
        self._send_to(record, *chosen)


def _chooser(
    option: str, fn: Callable[[Any], Any], takes_record: bool
) -> Callable[[Record[Any]], Any]:
    check_function(f"to_kafka's {option}", fn)
    choose = operators.map(fn)  # it never takes an awaitable for a result

    def choose_by_value(record: Record[Any]) -> Any:
        if (value := record.value) is TOMBSTONE:
            raise Reject(
                f"a tombstone has no value for to_kafka's {option} function. With record=True "
                "the function is given the record."
            )
        return choose(value)

    return choose if takes_record else choose_by_value


def _fault_in_name(topic: object) -> str | None:
    if is_topic_name(topic):
        return None
    shown = "a dict" if isinstance(topic, Mapping) else repr(topic)  # a config holds secrets
    return f"{shown:.300} is not a topic's name: use 1 to 249 of a-z, A-Z, 0-9, '.', '_' and '-'."
