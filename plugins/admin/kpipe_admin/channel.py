"""The admin topic: signed messages on its first partition, which every party reads."""

import hmac
import logging
import os
import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, closing
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import NewTopic  # type: ignore[attr-defined]
from pydantic import ValidationError

from kpipe import ConfigError
from kpipe.admin_client import AdminClient
from kpipe.arguments import topic_name
from kpipe.client_callbacks import guarded
from kpipe.cluster import IMPATIENT
from kpipe.config import connection_config
from kpipe.errors import describe
from kpipe.lifeline import Lifeline
from kpipe.problems import Problems
from kpipe_admin.messages import Envelope

log = logging.getLogger("kpipe.admin")

_SHORTEST_SECRET = 16
_SIGNATURE_BYTES = 64
_TIMEOUT_SECONDS = 3
_POLL_SECONDS = 0.1
_FOLLOWS_LEADERS = IMPATIENT | {"topic.metadata.refresh.interval.ms": 5_000}
_TOPIC_CONFIG = {"retention.ms": "3600000", "segment.ms": "3600000", "cleanup.policy": "delete"}


def admin_topic(given: str | None) -> str:
    return topic_name(given or os.environ.get("KPIPE_ADMIN_TOPIC") or "kpipe.admin")


def checked_secret(what: str, secret: object) -> str:
    if not isinstance(secret, str) or len(secret) < _SHORTEST_SECRET:
        raise ConfigError(
            f"{what} must be text of {_SHORTEST_SECRET} characters or more. To make one: "
            "openssl rand -hex 32"
        )
    return secret


def shared_secret(given: str | None) -> str:
    secret = os.environ.get("KPIPE_ADMIN_SECRET") if given is None else given
    return checked_secret("The admin secret (KPIPE_ADMIN_SECRET, or secret=)", secret)


class Channel:
    """Listens on a thread of its own, from `start` until `close`, through any outage.

    `receive` gets each message of the `kinds` whose signature holds, and whether it is among the
    `backlog` messages that were there before. `tick` is called about ten times a second.
    """

    def __init__(
        self,
        config: Mapping[str, Any],
        topic: str,
        secret: str,
        kinds: Collection[type[Envelope]],
        receive: Callable[[Envelope, bool], None],
        tick: Callable[[], None] = lambda: None,
        backlog: int = 0,
    ) -> None:
        self.topic = topic
        self.ready = threading.Event()  # the backlog is read, and nothing later will be missed
        self.problems = Problems("kpipe-admin")
        self.unsigned = 0
        self.has_found_topic = False
        self._config, self._key = config, secret.encode(errors="surrogateescape")
        self._kinds = {kind.__name__.encode(): kind for kind in kinds}
        self._receive, self._tick, self._backlog = receive, tick, backlog
        self._producer: Any = None
        self._last_error: str | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="kpipe-admin", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        """Gives what was sent a moment to leave, but never waits for a broker that is down."""
        self._closing.set()
        if self.ready.is_set():
            self._thread.join(1)

    def send(self, envelope: Envelope) -> None:
        """Does not block. What cannot be delivered in a few seconds is dropped, and logged."""
        kind, body = type(envelope).__name__.encode(), envelope.model_dump_json().encode()
        if (producer := self._producer) is None:
            return
        try:
            value = self._signature(kind, body) + body
            producer.produce(self.topic, value, kind, partition=0, on_delivery=self._delivered)
        except (BufferError, KafkaException) as error:
            self.problems.report(f"writing to {self.topic}", describe(error))

    def _delivered(self, error: KafkaError | None, _: object) -> None:
        self.problems.report(f"writing to {self.topic}", error.str() if error else None)

    def _signature(self, kind: bytes, body: bytes) -> bytes:
        signed = b"\n".join([self.topic.encode(), kind, body])
        return hmac.digest(self._key, signed, "sha256").hex().encode()

    def _note_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error.str()

    def _settings(self, own: Mapping[str, Any]) -> dict[str, Any]:
        settings = _FOLLOWS_LEADERS | connection_config(self._config) | dict(own)
        return guarded(settings, self._note_error)

    def _run(self) -> None:
        while not self._closing.is_set():
            try:
                with ExitStack() as stack:
                    self._listen(stack)
            except Exception as error:
                cause = error.args[0].str() if isinstance(error, KafkaException) else None
                self.problems.report(
                    f"reading {self.topic}", f"{cause or describe(error)}. {self._last_error or ''}"
                )
                self._closing.wait(0.5)

    def _listen(self, stack: ExitStack) -> None:
        # A command that cannot leave now must not arrive much later.
        sending = {"message.timeout.ms": 5_000, "linger.ms": 0, "max.in.flight": 1}
        producer: Any = Producer(self._settings(sending))
        stack.callback(producer.poll, 0)  # collects the cause of a failure
        reading = {
            # It joins no group. The client wants a name, and this one it may use.
            "group.id": self._config.get("group.id", "kpipe-admin"),
            "enable.auto.commit": False,
            "fetch.wait.max.ms": self._config.get("fetch.wait.max.ms", 200),
        }
        consumer: Any = stack.enter_context(closing(Consumer(self._settings(reading))))
        if consumer.list_topics(self.topic, _TIMEOUT_SECONDS).topics[self.topic].error:
            self._create_topic(producer)
            consumer.list_topics(self.topic, _TIMEOUT_SECONDS)
        self.has_found_topic = True
        producer.list_topics(self.topic, _TIMEOUT_SECONDS)
        place = TopicPartition(self.topic, 0)
        first, end = consumer.get_watermark_offsets(place, _TIMEOUT_SECONDS)
        at = max(first, end - self._backlog)
        consumer.assign([TopicPartition(self.topic, 0, at)])
        self.problems.report(f"reading {self.topic}", None)
        self._producer = producer
        stack.callback(setattr, self, "_producer", None)
        stack.callback(producer.flush, 0.5)
        lifelines = [Lifeline(client, self._config) for client in (consumer, producer)]
        while not self._closing.is_set():
            if at >= end:
                self.ready.set()
                self._tick()
            producer.poll(0)
            message = consumer.poll(_POLL_SECONDS)
            for lifeline in lifelines:
                lifeline.note(is_stalled=message is None)
            if message is None:
                continue
            error = message.error()
            self.problems.report(f"reading {self.topic}", error.str() if error else None)
            if error is None:
                self._open(message.key(), message.value() or b"", is_old=at < end)
                at = max(at, message.offset() + 1)

    def _create_topic(self, producer: Any) -> None:
        admin: Any = AdminClient(self._settings({}))
        wanted = NewTopic(self.topic, 1, config=_TOPIC_CONFIG)
        created = admin.create_topics([wanted], request_timeout=_TIMEOUT_SECONDS)[self.topic]
        error = created.exception()
        # Another instance may have been quicker, or the broker may create topics on first use.
        if error and producer.list_topics(self.topic, _TIMEOUT_SECONDS).topics[self.topic].error:
            raise ConfigError(f"create it with one partition, as kpipe cannot: {error}")

    def _open(self, kind: bytes, value: bytes, is_old: bool) -> None:
        if kind not in self._kinds:
            return
        signature, body = value[:_SIGNATURE_BYTES], value[_SIGNATURE_BYTES:]
        if not hmac.compare_digest(signature, self._signature(kind, body)):
            self.unsigned += 1
            if self.unsigned.bit_count() == 1:  # ever more rarely, so none can flood the log
                log.warning(
                    "Ignored a message on %s that is not signed with this secret (%d so far).",
                    *(self.topic, self.unsigned),
                )
            return
        try:
            envelope = self._kinds[kind].model_validate_json(body)
        except ValidationError:
            self.problems.report(self.topic, "ignored a message from another version of kpipe.")
        else:
            self._receive(envelope, is_old)
