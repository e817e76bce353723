"""Everything that `with_*` and `on_*` can set, with the defaults."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, Literal, Self

from kpipe.breaker import CircuitBreaker
from kpipe.decisions.partition import Mode
from kpipe.decisions.policy import ErrorTypes, Observer, Retry
from kpipe.functions import check_function
from kpipe.instruments import Instrument, Tracer

Moment = Literal["earliest", "latest"] | datetime

# The default concurrency: where every function is plain, and where any is async.
MOST_THREADS = 256
MOST_TASKS = 1_000


@dataclass(frozen=True, repr=False)  # it may hold secrets
class ConsumerSettings:
    """What holds for a whole consumer."""

    name: str | None = None
    mode: Mode = "key_ordered"
    concurrency: int | None = None
    max_keys: int | None = None
    backpressure_high: int = 10_000
    backpressure_low: int = 7_000
    backpressure_bytes: int = 256 << 20
    poll_timeout: float = 0.1
    max_poll_records: int = 5_000
    commit_interval: float = 1.0
    shutdown_timeout: float = 25.0
    revoke_timeout: float = 10.0
    rate_limit: tuple[float, int] | None = None  # seconds between attempts, and the burst
    breaker: Callable[[], CircuitBreaker] | None = None
    offset_store: tuple[Any, Mapping[str, Any]] | None = None  # a name or object, and its options
    range_start: Moment | None = None
    range_end: Moment | None = None
    consumer_factory: Callable[[dict[str, Any]], Any] | None = None
    producer_factory: Callable[[dict[str, Any]], Any] | None = None
    batch_delay: float = 0.0
    reporters: tuple[tuple[Observer | None, float], ...] = ()  # each with its interval
    instruments: tuple[Instrument, ...] = ()
    tracer: Tracer | None = None
    lifespans: tuple[Callable[[], Any], ...] = ()
    on_assigned: tuple[Observer, ...] = ()
    on_revoked: tuple[Observer, ...] = ()
    on_stopped: tuple[Observer, ...] = ()


@dataclass(frozen=True, repr=False)
class RouteSettings:
    """What each route of `kpipe.multi` may set for itself."""

    retry: Retry = field(default_factory=Retry)
    unavailable: ErrorTypes = ()
    timeout: float | None = None
    dead_letter_topic: str | None = None
    dead_letter_config: Mapping[str, Any] | None = None
    error_handler: Observer | None = None
    skip_failed: bool = False
    manual_completion: bool = False
    distribution: Observer | None = None
    tombstones: Literal["forward", "skip"] | Observer | None = None
    on_failed: tuple[Observer, ...] = ()
    on_filtered: tuple[Observer, ...] = ()
    on_result: tuple[Observer, ...] = ()


# The fields that start as an empty tuple.
_ADDITIVE = {f.name for f in (*fields(ConsumerSettings), *fields(RouteSettings)) if f.default == ()}


def combine(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """Lists, such as of observers or lifespans, add up. Otherwise the later setting counts."""
    added = {key: earlier[key] + later[key] for key in _ADDITIVE & earlier.keys() & later.keys()}
    return {**earlier, **later, **added}


class Settable:
    """An immutable builder. It keeps only what was set, by the names of the fields above."""

    _settings: Mapping[str, Any] = {}

    def _set(self, **settings: Any) -> Self:
        changed = copy.copy(self)
        changed._settings = combine(self._settings, settings)
        return changed

    def _observe(self, method: str, fn: Observer, setting: str | None = None) -> Self:
        """Adds an observer to `setting`, which by default has the method's name."""
        check_function(method, fn)
        return self._set(**{setting or method: (fn,)})
