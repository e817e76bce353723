"""The methods for failures, tombstones and outcomes. Each applies to its whole route, wherever it
stands."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import Any, Literal, Self

from kpipe.arguments import Duration, positive_count, seconds, topic_name
from kpipe.decisions.policy import STRATEGIES, ErrorTypes, Retry
from kpipe.errors import ConfigError
from kpipe.functions import check_function, is_async
from kpipe.record import Record
from kpipe.results import Failed, Filtered, Passed
from kpipe.settings import Settable


class RouteOptions(Settable):
    def with_retry(
        self,
        retries: int,
        backoff: Duration = 0.1,
        *,
        strategy: Literal["fixed", "linear", "exponential"] | Callable[[int], Duration] = "fixed",
        max_backoff: Duration = 30,
        on: type[BaseException] | Iterable[type[BaseException]] = (Exception,),
    ) -> Self:
        """Runs a failed record again from its bytes, up to `retries` more times.

        A function for `strategy` is given the failed attempt's number, from 1, and returns the
        wait. It must be plain and quick.
        """
        chosen: str | Callable[[int], float]
        if callable(strategy) and not is_async(strategy):
            check_function("with_retry's strategy", strategy)
            chosen = partial(_checked_wait, strategy)
        elif isinstance(strategy, str) and strategy in STRATEGIES:
            chosen = strategy
        else:
            raise ConfigError(
                f"with_retry's strategy is one of {STRATEGIES} or a plain function, "
                f"not {strategy!r}."
            )
        first = seconds("with_retry's backoff", backoff, zero=True)
        longest = seconds("with_retry's max_backoff", max_backoff, zero=True)
        if first > longest:
            raise ConfigError(f"with_retry's backoff is above its max_backoff, {longest:g} s.")
        types = _error_types("with_retry's on", on if isinstance(on, Iterable) else [on])
        count = positive_count("The number of retries", retries, zero=True)
        return self._set(retry=Retry(count, first, chosen, longest, types))

    def treat_as_unavailable(self, *error_types: type[BaseException]) -> Self:
        """Takes these exceptions as `kpipe.Unavailable`: the record waits, without limit."""
        return self._set(unavailable=_error_types("treat_as_unavailable", error_types))

    def with_timeout(self, d: Duration) -> Self:
        """An attempt that takes longer fails with `TimeoutError`. An async call is cancelled; a
        plain one cannot be, so its key waits until it returns."""
        return self._set(timeout=seconds("The timeout", d))

    def with_dead_letter_topic(
        self, topic: str, *, config: Mapping[str, Any] | None = None
    ) -> Self:
        """A record that fails for good goes to `topic`, and settles on the acknowledgement."""
        own = None if config is None else dict(config)
        return self._set(dead_letter_topic=topic_name(topic), dead_letter_config=own)

    def with_error_handler(self, fn: Callable[[Failed], object]) -> Self:
        """Hears of each record that fails for good. Returning `kpipe.DROP` lets the record go."""
        check_function("with_error_handler", fn)
        return self._set(error_handler=fn)

    def skip_failed(self) -> Self:
        """A record that fails for good is logged, counted and let go."""
        return self._set(skip_failed=True)

    def with_manual_completion(self) -> Self:
        """The sink only takes the record over. It settles on `record.complete()`."""
        return self._set(manual_completion=True)

    def with_distribution(self, fn: Callable[[Record[Any]], Hashable]) -> Self:
        """Within each partition, keeps in order the records for which `fn` returns the same thing.

        `fn` is given the undecoded record. It must be plain and quick: nothing starts meanwhile.
        """
        check_function("with_distribution", fn)
        if is_async(fn):
            raise ConfigError("with_distribution takes a plain function: it may not wait.")
        return self._set(distribution=fn)

    def forward_tombstones(self) -> Self:
        """Tombstones skip every step, and reach the sink as `kpipe.TOMBSTONE`."""
        return self._set(tombstones="forward")

    def skip_tombstones(self) -> Self:
        """Tombstones count as filtered."""
        return self._set(tombstones="skip")

    def on_tombstone(self, fn: Callable[[Record[Any]], object]) -> Self:
        """Tombstones go to `fn` instead of the sink, in key order, and fail as any record does."""
        check_function("on_tombstone", fn)
        return self._set(tombstones=fn)

    def on_filtered(self, fn: Callable[[Record[Any]], object]) -> Self:
        """Hears of each filtered record. An observer that raises is logged and changes nothing."""
        return self._observe("on_filtered", fn)

    def on_failed(self, fn: Callable[[BaseException], object]) -> Self:
        """Hears the exception of each failed attempt."""
        return self._observe("on_failed", fn)

    def peek_result(self, fn: Callable[[Passed | Filtered | Failed], object]) -> Self:
        """Hears each record's final outcome."""
        return self._observe("peek_result", fn, setting="on_result")


def _checked_wait(strategy: Callable[[int], Duration], attempt: int) -> float:
    return seconds("The wait", strategy(attempt), zero=True)


def _error_types(where: str, given: Iterable[object]) -> ErrorTypes:
    types = []
    for item in given:
        if not (isinstance(item, type) and issubclass(item, BaseException)):
            raise ConfigError(f"{where} takes exception classes, not {item!r}.")
        types.append(item)
    return tuple(types)
