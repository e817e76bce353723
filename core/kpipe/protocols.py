"""What a format, codec or sink must offer. Offset stores are in `kpipe.offsets`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

lazy from kpipe.schemas import SchemaResolver

Report = Callable[[str, str | None], None]
"""`report(subject, problem)` logs a problem and shows it in health; `None` ends it."""


class Format[T](Protocol):
    """Turns bytes into values and back, on any thread. It never sees a tombstone.

    Any exception but `Unavailable`, `NotReady` and `ConfigError` marks the record as bad. Optional
    attributes tell kpipe more:

    - `nonblocking = True`: it never waits for I/O, so it may run on an event loop.
    - `container = True`: `decode` returns a list, and each item goes on as from `flat_map`.
    - `to_data(value)`: a decoded value as dicts and lists, for `model=` to validate.
    - `native_types`: `encode` wants a model as JSON's types and these, such as `(bytes,)`.
    """

    def decode(self, data: bytes, /) -> T: ...

    def encode(self, value: T, /) -> bytes: ...


class Codec(Protocol):
    """Compression or encryption around a format. Errors count as a format's do."""

    def decode(self, data: bytes, /) -> bytes: ...

    def encode(self, data: bytes, /) -> bytes: ...


class Sink[T](Protocol):
    """A callable, plain or async, that is called concurrently. Returning confirms the record.

    A sink that is a context manager is entered before its first call and left after the last
    commit, once for each run. Optional attributes tell kpipe more:

    - `name`: what errors and dead letters call it.
    - `takes_record = True`: it is given a `Record` instead of the value.
    - `takes_batch`: `True` if it is for `to_batch` only, `False` if it cannot take a list.
    - `deferred = True`: it is given a `Record`, and returning only hands that over. The sink calls
      `record.complete()` or `record.fail(error)` later, from any thread.
    - `nonblocking = True`: it never waits, so it may run on an event loop.
    - `read_only = True`: it never changes the value, so kpipe need not copy it.
    - `tombstones`: `"delete"` if it takes `kpipe.TOMBSTONE` as a delete under the record's own key,
      `"show"` if it can always take one, `"refuse"` if it never can.
    - `offset_store`: the store that it writes positions to, in the transaction of its own output.
    - `bind(context)`: called once while building, with a `SinkContext`. It may raise
      `ConfigError`, and must connect to nothing.
    """

    def __call__(self, item: T, /) -> object: ...


@dataclass(frozen=True, kw_only=True, repr=False)
class SinkContext:
    """What a sink may know of the pipeline that it ends."""

    group: str
    fans_out: bool
    """A record can have several outputs."""
    siblings: bool
    """The sink is one of several, in `to_multi`."""
    format: Format[Any]
    """The source's, with its codecs and model. `kpipe.layers.Layers.of(format)` takes it apart,
    and writes registry framing."""
    key_format: Format[Any] | None
    registry: "SchemaResolver | None"  # noqa: UP037 (else @dataclass would import it, in a circle)
    value_is: Literal["untouched", "seen", "replaced"]
    """`untouched`: no function had the decoded value, so `record.raw_value` is its encoding.
    `seen`: it is still that object, but a filter or peek could have changed it in place."""
    producer_config: Callable[[Mapping[str, Any] | None], dict[str, Any]]
    """Safe producer settings: the consumer's connection and security, under these overrides."""
    consumes: Callable[[str, Mapping[str, Any] | None], bool]
    """Whether the pipeline reads this topic, on the cluster that these overrides lead to."""
    report: Report
    model: Any = None
    """The source's `model=`, unless a step may have put another value in its place."""
