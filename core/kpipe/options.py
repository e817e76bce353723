"""The `with_*` and `on_*` methods that apply to the whole consumer, wherever they stand."""

import inspect
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self, get_args

from kpipe.arguments import Duration, positive_count, seconds
from kpipe.breaker import CircuitBreaker
from kpipe.decisions.partition import Mode
from kpipe.errors import ConfigError, PipelineError
from kpipe.functions import check_function, is_async
from kpipe.offsets import Partition
from kpipe.operating import OperatingOptions
from kpipe.settings import Moment

ClientFactory = Callable[[dict[str, Any]], Any]
Lifespan = Callable[[], AbstractContextManager[Any] | AbstractAsyncContextManager[Any]]


class ConsumerOptions(OperatingOptions):
    def with_name(self, name: str) -> Self:
        """The name in logs and health. By default it is the group's."""
        if not isinstance(name, str) or not name:
            raise ConfigError(f"with_name takes some text, not {name!r}.")
        return self._set(name=name)

    def with_processing_mode(self, mode: Mode) -> Self:
        """`key_ordered` keeps each key in order, `sequential` each partition, `parallel` none."""
        if mode not in get_args(Mode):
            raise ConfigError(f"The processing mode is one of {get_args(Mode)}, not {mode!r}.")
        return self._set(mode=mode)

    def with_concurrency(self, n: int) -> Self:
        """At most `n` calls at once. By default 1,000 if any function is async, else 256."""
        return self._set(concurrency=positive_count("Concurrency", n))

    def with_key_ordered_max_keys(self, n: int) -> Self:
        """No new key starts while `n` keys are running or waiting."""
        return self._set(max_keys=positive_count("max_keys", n))

    def with_backpressure(
        self, high: int = 10_000, low: int | None = None, *, max_bytes: int = 256 << 20
    ) -> Self:
        """Intake stops at `high` unsettled records or `max_bytes` of their values, and resumes at
        `low`, by default 70%."""
        positive_count("Backpressure's high", high)
        low = (
            high * 7 // 10 if low is None else positive_count("Backpressure's low", low, zero=True)
        )
        if low >= high:
            raise ConfigError(f"Backpressure's low ({low}) must be below its high ({high}).")
        positive_count("Backpressure's max_bytes", max_bytes)
        return self._set(backpressure_high=high, backpressure_low=low, backpressure_bytes=max_bytes)

    def with_poll_timeout(self, d: Duration) -> Self:
        """How long an idle consumer waits at a time. A record ends the wait at once."""
        return self._set(poll_timeout=seconds("The poll timeout", d))

    def with_max_poll_records(self, n: int) -> Self:
        """How many records to take from the client at a time."""
        # The client refuses more than a million.
        return self._set(max_poll_records=min(positive_count("max_poll_records", n), 1_000_000))

    def with_commit_interval(self, d: Duration) -> Self:
        """How often to save positions. A crash repeats what settled since the last save."""
        return self._set(commit_interval=seconds("The commit interval", d))

    def with_drain_timeout(
        self, *, shutdown: Duration | None = None, revoke: Duration | None = None
    ) -> Self:
        """`shutdown` (25 s) bounds a whole stop, the last commit included. `revoke` (10 s) is how
        long running calls get when their partition leaves."""
        given = {"shutdown_timeout": shutdown, "revoke_timeout": revoke}
        timeouts = {key: d for key, d in given.items() if d is not None}
        return self._set(**{key: seconds(key, d, zero=True) for key, d in timeouts.items()})

    def with_lifespan(self, factory: Lifespan) -> Self:
        """Enters `factory()` before the first record, and leaves it after the last commit."""
        is_instance = hasattr(type(factory), "__enter__") or hasattr(type(factory), "__aenter__")
        if is_instance or inspect.isgeneratorfunction(factory) or is_async(factory):
            raise ConfigError(
                "with_lifespan takes a function that returns a context manager, such as one under "
                "@contextlib.asynccontextmanager. Pass it without calling it."
            )
        check_function("with_lifespan", factory, arguments=0)
        return self._set(lifespans=(factory,))

    def with_rate_limit(self, n: float, *, per: Duration = 1, burst: int = 1) -> Self:
        """At most `n` attempts start in each `per`, evenly. After a lull, `burst` may at once."""
        if isinstance(n, bool) or not isinstance(n, int | float) or not n > 0:
            raise ConfigError(f"The rate limit is a number above 0, not {n!r}.")
        interval = seconds("The rate limit's per", per) / n
        return self._set(rate_limit=(interval, positive_count("The rate limit's burst", burst)))

    def with_circuit_breaker(
        self,
        threshold: float | CircuitBreaker,
        window: int | None = None,
        open_for: Duration | None = None,
    ) -> Self:
        """Stops calls while a dependency fails. Takes a `CircuitBreaker`, or its arguments."""
        if isinstance(threshold, CircuitBreaker) and window is None and open_for is None:
            return self._set(breaker=lambda: threshold)
        if isinstance(threshold, CircuitBreaker) or window is None or open_for is None:
            raise ConfigError(
                "with_circuit_breaker takes threshold, window and open_for, such as "
                "(0.5, 100, 30), or one kpipe.CircuitBreaker."
            )
        make = partial(CircuitBreaker, threshold, window, open_for)
        make()  # refuses bad arguments now; each run gets its own
        return self._set(breaker=make)

    def with_offset_store(self, store: object, **options: Any) -> Self:
        """Where positions are kept: a plugin's name with its options, a store, or a dict."""
        return self._set(offset_store=(store, options))

    def with_range(self, *, start: Moment | None = None, end: Moment | None = None) -> Self:
        """Reads from `start`, where nothing is stored, and stops by itself before `end`."""
        for name, moment in (("start", start), ("end", end)):
            aware = isinstance(moment, datetime) and moment.utcoffset() is not None
            if not aware and moment not in (None, "earliest", "latest"):
                raise ConfigError(
                    f'with_range\'s {name} is "earliest", "latest" or a datetime with a time zone, '
                    f"not {moment!r}."
                )
        if isinstance(end, datetime) and end > datetime.now(UTC):
            raise ConfigError(f'with_range\'s end, {end}, is in the future. Use "latest".')
        if isinstance(start, datetime) and isinstance(end, datetime) and start >= end:
            raise ConfigError(f"with_range's start, {start}, is not before its end, {end}.")
        return self._set(range_start=start, range_end=end)

    def with_batch_delay(self, d: Duration) -> Self:
        """Rests for `d` after each polled batch. Commits and running calls go on."""
        return self._set(batch_delay=seconds("The batch delay", d, zero=True))

    def with_clients(
        self, *, consumer: ClientFactory | None = None, producer: ClientFactory | None = None
    ) -> Self:
        """Has these functions make the confluent-kafka clients, from kpipe's finished settings."""
        given = {"consumer_factory": consumer, "producer_factory": producer}
        factories = {key: factory for key, factory in given.items() if factory is not None}
        for factory in factories.values():
            check_function("with_clients", factory)
        return self._set(**factories)

    def on_assigned(self, fn: Callable[[list[Partition]], object]) -> Self:
        """Runs before any record of these partitions."""
        return self._observe("on_assigned", fn)

    def on_revoked(self, fn: Callable[[list[Partition]], object]) -> Self:
        """Runs when partitions have left, after their drain and last commit. A stop counts too."""
        return self._observe("on_revoked", fn)

    def on_stopped(self, fn: Callable[[PipelineError | None], object]) -> Self:
        """Runs once, last of all."""
        return self._observe("on_stopped", fn)
