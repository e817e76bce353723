"""Writes to Kafka without blocking, and tells each message's fate in kpipe's terms."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from functools import partial
from operator import itemgetter
from types import MethodType
from typing import Any, Self
from weakref import WeakKeyDictionary

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException

from kpipe.client_callbacks import guarded, is_about_credentials
from kpipe.config import refused
from kpipe.errors import ConfigError, NotReady, Reject, Unavailable, printable
from kpipe.lifeline import Lifeline
from kpipe.message import Header, packed, unpacked
from kpipe.producer_watch import ProducerWatch
from kpipe.protocols import Report
from kpipe.resender import Done, Resender, close_client

log = logging.getLogger("kpipe")

client_factory: ContextVar[Callable[[dict[str, Any]], Any] | None] = ContextVar(
    "kpipe.producer.client_factory", default=None
)
"""Makes the client of each producer that is entered in this context."""

_entered_at: WeakKeyDictionary[Producer, float] = WeakKeyDictionary()

_BUSY_PAUSE_SECONDS = 0.002
_IDLE_PAUSE_SECONDS = 0.1
_CLOSE_SECONDS = 0.5
# Beside a busy sender, another thread gets through one report in each switch of the GIL.
_MAKE_WAY_SECONDS = 0.02
_name = itemgetter(0)
_ONE_AT_A_TIME = {"batch.num.messages": 1}

_Sent = tuple[Done, Sequence[Header] | bytes | None, int]  # a report has no headers or timestamp

_BAD_RECORD = {
    KafkaError.MSG_SIZE_TOO_LARGE: " See the topic's max.message.bytes.",
    KafkaError.RECORD_LIST_TOO_LARGE: "",
    KafkaError.INVALID_RECORD: " A compacted topic, for one, needs a key.",
    KafkaError.INVALID_TIMESTAMP: " See the topic's message.timestamp.* settings.",
    KafkaError._INVALID_DIFFERENT_RECORD: "",  # it only shared a batch with one
}


class Producer:
    """A context manager that may be entered again for a later run. Safe on any thread.

    `config` comes from `kpipe.config.producer_config`. `name` starts each subject that is passed
    to `report`, while the brokers are down or a topic with waiting messages is missing.
    `sent` and `failed` count the messages of its latest run, apart from those cut off by its end.
    """

    def __init__(self, config: Mapping[str, Any], report: Report, name: str) -> None:
        self._config, self._report, self._name = dict(config), report, name
        self.sent = self.failed = 0
        self._expected: set[str] = set()
        self._client: Any = None
        self._refusal: str | None = f"{name} is not running: enter it first."
        self._room_lock = threading.Lock()
        self._serving = threading.Lock()
        self._room: Future[None] | None = None

    @property
    def name(self) -> str:
        return self._name

    def __enter__(self) -> Self:
        if self._client is not None:
            raise ConfigError(f"{self._name} is already running, and serves one run at a time.")
        self._watch = ProducerWatch(self._report, self._name)
        self._wake, self._closing = threading.Event(), threading.Event()
        self._cold = set(self._expected)
        self._due = self._answered = False
        make = partial(self._make_client, client_factory.get())
        client = make(self._config)
        self._resender = Resender(partial(make, self._config | _ONE_AT_A_TIME), self._finish)
        self._client, self._refusal = client, None
        self.sent = self.failed = 0
        _entered_at[self] = time.monotonic()
        self._thread = threading.Thread(
            target=self._run, args=(client, self._closing), name="kpipe-producer", daemon=True
        )
        self._thread.start()
        return self

    def _make_client(self, factory: Callable[..., Any] | None, config: dict[str, Any]) -> Any:
        try:
            safe = guarded(config, self._on_error, connects=factory is None)
            return (factory or confluent_kafka.Producer)(self._watch.sampling(safe))
        except (KafkaException, TypeError, ValueError) as error:
            raise refused(error) from None

    def __exit__(self, *_: object) -> None:
        """Gives up on the messages that still wait: each one's `done` gets `Unavailable`."""
        self._refusal = f"{self._name} has stopped."
        self._closing.set()
        self._wake.set()
        self._thread.join(_CLOSE_SECONDS)
        self._client = None
        self._offer_room()

    def expect(self, topic: str) -> None:
        """Has the topic looked up ahead of its first message, in this run and in later ones."""
        self._expected.add(topic)
        if self._client is not None:
            self._cold.add(topic)

    def send(
        self,
        topic: str,
        value: bytes | None,
        key: bytes | None,
        headers: Iterable[Header] | None,
        timestamp_ms: int | None,
        done: Done,
    ) -> None:
        """Either raises, or calls `done` once: with `None` when the broker has the message.

        The error is `Reject` for a bad record, and `ConfigError` for any other final refusal. It
        raises `NotReady` while the queue is full or a refused batch is sorted out. Hold no lock
        that a `done` takes: this call may run those of earlier messages.
        """
        client = self._client
        if self._refusal is not None:
            raise self._counted(self._refused())
        if self._due:
            self._due = False
            self._wake.set()
            self._serve_reports(client, _MAKE_WAY_SECONDS)
        if self._resender.active:
            raise NotReady(self._room_future())
        try:
            sendable, timestamp = _sendable(headers) if headers else None, timestamp_ms or 0
            # A bound method, as a partial would allocate more for each message.
            report = MethodType(self._delivered, (done, sendable and packed(sendable), timestamp))
            # By position, which saves a third of the call: no partition, and no second callback.
            client.produce(topic, value, key, -1, report, None, timestamp, sendable)
        except BufferError:
            raise NotReady(self._room_future()) from None
        except KafkaException as error:
            raise self._counted(self._explain(error.args[0], topic)) from None
        except (TypeError, ValueError, OverflowError) as error:
            self.failed += 1
            raise Reject(f"the record cannot be sent to {printable(topic)}: {error}") from None

    def _serve_reports(self, client: Any, patience: float = 0) -> int:
        """On one thread at a time, so that they are seen in order."""
        if not self._serving.acquire(timeout=patience):
            return 0
        try:
            return int(client.poll(0))
        finally:
            self._serving.release()

    def _delivered(self, sent: _Sent, error: KafkaError | None, message: Any) -> None:
        done, headers, timestamp = sent
        if error is not None or self._resender.active:
            refused = error is not None and error.code() in _BAD_RECORD
            doubtful = refused or error is None
            pairs = list(unpacked(headers or ()))
            if doubtful and self._resender.takes(refused, done, message, pairs, timestamp):
                return
        self._finish(done, error, message)

    def _finish(self, done: Done, error: KafkaError | None, message: Any) -> None:
        self._answered = True
        try:
            if error is None:
                self.sent += 1
                done(None)
            else:
                done(self._counted(self._explain(error, message.topic())))
        except Exception:
            log.exception("A delivery callback of %s raised.", self._name)

    def _counted(self, error: Exception) -> Exception:
        self.failed += not isinstance(error, Unavailable)
        return error

    def _explain(self, error: KafkaError, topic: str) -> Exception:
        code, cause = error.code(), printable(error.str()).rstrip(".")
        if code in _BAD_RECORD:
            return Reject(f"topic {topic} refused the record: {cause}.{_BAD_RECORD[code]}")
        if self._refusal is not None:
            return self._refused()
        return ConfigError(f"{self._name} cannot write to topic {topic}: {cause}.")

    def _refused(self) -> Exception:
        # Being cut off by a shutdown is nobody's fault.
        stopped = self._client is None or self._closing.is_set()
        return (Unavailable if stopped else ConfigError)(str(self._refusal))

    def _on_error(self, error: KafkaError) -> None:
        cause = printable(error.str())
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._watch.last_error = cause
        never_worked = not (self._answered or self._watch.has_connected)
        if error.fatal() or (never_worked and is_about_credentials(error)):
            self._refusal = f"{self._name} cannot write to Kafka: {cause}. Check its config."

    def _room_future(self) -> Future[None]:
        with self._room_lock:
            if self._room is None:
                self._room = Future()
                self._room.set_running_or_notify_cancel()  # it is shared, so none may cancel it
            return self._room

    def _offer_room(self) -> None:
        with self._room_lock:
            room, self._room = self._room, None
        if room is not None:
            room.set_result(None)

    def _run(self, client: Any, closing: threading.Event) -> None:
        # The client lets go of the GIL between any two reports, so this thread would wait for a
        # busy sender again and again. It serves only those that no `send` has come for.
        pause = _BUSY_PAUSE_SECONDS
        resender, watch = self._resender, self._watch  # it may outlast its run, into the next
        lifeline = Lifeline(client, self._config)
        while not closing.is_set():
            self._due = True
            if len(client) or resender.active:
                time.sleep(pause)
            elif self._cold and self._refusal is None:
                self._warm_up(client)
            else:
                self._wake.wait(_IDLE_PAUSE_SECONDS)
                self._wake.clear()
            if self._refusal is not None:
                client.purge(blocking=False)
            is_stalled = self._due and not self._serve_reports(client)
            if resender.active:
                with self._serving:
                    resender.step(others_in_flight=len(client) > 0)
                is_stalled = not self._answered
            pause = min(pause * 1.2, _IDLE_PAUSE_SECONDS) if is_stalled else _BUSY_PAUSE_SECONDS
            if self._answered:
                self._answered = False
                watch.has_connected = watch.has_progressed = True
            if not resender.active:
                self._offer_room()
            watch.review()
            lifeline.note(is_stalled=watch.has_problems)
        with self._serving:
            close_client(client)
            resender.close(self._refused())

    def _warm_up(self, client: Any) -> None:
        topic = self._cold.pop()
        try:
            client.list_topics(topic, _IDLE_PAUSE_SECONDS)
            self._watch.has_connected = True
        except KafkaException:
            if not self._watch.has_connected:
                self._cold.add(topic)
                self._closing.wait(_IDLE_PAUSE_SECONDS)


def producers_of(report: Report, since: float) -> list[Producer]:
    """For instruments: a pipeline's producers that were entered since that `time.monotonic()`."""
    entered = [reference() for reference in _entered_at.keyrefs()]
    return [p for p in entered if p and p._report == report and _entered_at[p] >= since]


def _sendable(headers: Iterable[Header]) -> list[Header]:
    pairs = list(headers)
    # A lone surrogate must raise here, because it would crash the client.
    "".join(map(_name, pairs)).encode()
    return pairs
