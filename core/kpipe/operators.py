"""Ready-made steps for `pipe`.

An operator is `async def` if any function given to it is, and its plain functions then run on the
event loop. The annotations give the type that `pipe` passes on, which is the awaited one. Field
operators change a dict in place, and return it.
"""

import copy
import inspect
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, MutableMapping
from typing import Any, overload

from kpipe.errors import ConfigError, NotReady, Reject, Unavailable
from kpipe.functions import check_function, is_async, name_of, trait
from kpipe.hookspecs import hookimpl
from kpipe.record import DROP, TOMBSTONE, Marker

Step = Callable[[Any], Any]

# Results of these types need no closer look, which would cost 400 ns.
_PLAIN = frozenset({dict, list, tuple, str, bytes, int, float, bool, type(None), Marker})


def filter[T](test: Callable[[Any], object]) -> Callable[[T], T | Marker]:
    """Keeps the values that pass `test`."""
    return _around("filter", test, lambda value, passed: value if passed else DROP)


def drop[T](test: Callable[[Any], object]) -> Callable[[T], T | Marker]:
    """Drops the values that pass `test`."""
    return _around("drop", test, lambda value, passed: DROP if passed else value)


def peek[T](fn: Callable[[Any], object]) -> Callable[[T], T]:
    """Calls `fn`, and passes the value on."""
    return _around("peek", fn, lambda value, _: value)


def map[U](fn: Callable[[Any], U]) -> Callable[[Any], U]:
    """Replaces the value with what `fn` returns."""
    return _around("map", fn, _result)


@overload
def compose[U](first: Step, last: Callable[[Any], U], /) -> Callable[[Any], U]: ...
@overload
def compose(*steps: Step) -> Step: ...
def compose(*steps: Step) -> Step:
    """Runs `steps` in order as one, ending early at `DROP` or `TOMBSTONE`."""
    if not steps:
        raise ConfigError("compose takes at least one function.")
    chain: Step | None = None
    for step in reversed(steps):
        check_function("compose", step)
        chain = _joined(step, _continue_with(chain, name_of(step)), also=chain)
    assert chain is not None
    traits = {t: all(trait(step, t) for step in steps) for t in ("nonblocking", "read_only")}
    return _named(chain, f"compose({', '.join(name_of(step) for step in steps)})", **traits)


def _continue_with(rest: Step | None, name: str) -> Callable[[Any, Any], Any]:
    def finish(value: Any, result: Any) -> Any:
        if result is None and value is not None:
            raise Reject(f"{name} returned None. Return the value, or kpipe.DROP to filter it.")
        return result if rest is None or result is DROP or result is TOMBSTONE else rest(result)

    return finish


def safe(fn: Step, *, fallback: Marker | Callable[[Exception], Any]) -> Step:
    """If `fn` raises, drops the value (`kpipe.DROP`) or passes on `fallback(error)`.

    An outage or a fault in the pipeline is not the record's, and is raised as it is.
    """
    check_function("safe", fn)
    if fallback is DROP:
        step = _joined(fn, _result, recover=lambda _: DROP)
    elif callable(fallback):
        recover: Step = _around("safe's fallback", fallback, _result)
        step = _joined(fn, _result, recover=recover, also=recover)
    else:
        raise ConfigError("safe: fallback is kpipe.DROP, or a function of the error.")
    return _named(step, f"safe({name_of(fn)})")


def require_field[T](field: str) -> Callable[[T], T]:
    """Raises `Reject` unless the value has `field`. A field that holds `None` counts."""
    name = _call_text("require_field", field)

    def step(value: Any) -> Any:
        if field not in _fields(name, value, Mapping):
            raise Reject(f"the value has no field {field!r}")
        return value

    return _named(step, name, nonblocking=True, read_only=True)


def rename[T](old: str, new: str) -> Callable[[T], T]:
    """Moves field `old`, if the value has it, to `new`."""
    name = _call_text("rename", old, new)

    def step(value: Any) -> Any:
        if old in _fields(name, value):
            value[new] = value.pop(old)
        return value

    return _named(step, name, nonblocking=True)


def remove_fields[T](*fields: str) -> Callable[[T], T]:
    """Removes those of `fields` that the value has."""
    name = _call_text("remove_fields", *fields)

    def step(value: Any) -> Any:
        _fields(name, value)
        for field in fields:
            value.pop(field, None)
        return value

    return _named(step, name, nonblocking=True)


def add_field[T](field: str, value: object) -> Callable[[T], T | Marker]:
    """Sets `field` to `value`, or to what it returns if it is a function of the whole value."""
    return _adding(_call_text("add_field", field), field, value)


def _adding(name: str, field: str, value: object) -> Step:
    store = _storing(name, field)
    if callable(value):
        check_function(name, value)
        return _named(_joined(value, store), name)
    if copy.deepcopy(value) is value:
        return _named(lambda target: store(target, value), name, nonblocking=True)
    # A later step may change it in place, so no two records share one.
    return _named(lambda target: store(target, copy.deepcopy(value)), name, nonblocking=True)


def transform_field[T](field: str, fn: Step) -> Callable[[T], T | Marker]:
    """Replaces `field`, if the value has it, with `fn(field's value)`."""
    name = _call_text("transform_field", field)
    check_function(name, fn)
    store = _storing(name, field)
    transform = _joined(_named(lambda value: fn(value[field]), name_of(fn)), store, also=fn)

    def finish(value: Any, has_field: bool) -> Any:
        return transform(value) if has_field else value

    return _named(_joined(lambda value: field in _fields(name, value), finish, also=fn), name)


def add_timestamp[T](field: str = "timestamp") -> Callable[[T], T | Marker]:
    """Sets `field` to the time now, in milliseconds since 1970."""
    name = _call_text("add_timestamp", field)
    return _named(_adding(name, field, lambda _: time.time_ns() // 10**6), name, nonblocking=True)


def add_source[T](source: str = "kpipe", field: str = "source") -> Callable[[T], T | Marker]:
    """Sets `field` to `source`, a name for the service that handled the value."""
    return _adding(_call_text("add_source", field), field, source)


def mark_processed[T](field: str = "processed") -> Callable[[T], T | Marker]:
    """Sets `field` to true."""
    return _adding(_call_text("mark_processed", field), field, True)


def _storing(name: str, field: str) -> Callable[[Any, Any], Any]:
    def store(value: Any, content: Any) -> Any:
        if type(content) is Marker:  # it steers the record, and is no content for a field
            return content
        _fields(name, value)[field] = content
        return value

    return store


def _fields(name: str, value: Any, kind: type = MutableMapping) -> Any:
    if type(value) is dict or isinstance(value, kind):
        return value
    raise Reject(f"{name} needs a dict, not {type(value).__name__}")


def _call_text(operator: str, *fields: object) -> str:
    text = f"{operator}({', '.join(repr(field) for field in fields)})"
    if not fields or not all(isinstance(field, str) for field in fields):
        raise ConfigError(f"{text}: give each field's name as an argument of its own, as text.")
    return text


def _result(value: Any, result: Any) -> Any:
    return result


def _around(operator: str, fn: Step, finish: Callable[[Any, Any], Any]) -> Step:
    check_function(operator, fn)
    return _named(_joined(fn, finish), f"{operator}({name_of(fn)})")


def _named(step: Step, name: str, **traits: bool) -> Step:
    step.__name__ = step.__qualname__ = name
    vars(step).update(traits)
    return step


def _joined(
    fn: Step,
    finish: Callable[[Any, Any], Any],
    *,
    recover: Step | None = None,
    also: Step | None = None,
) -> Step:
    """`finish(value, fn(value))`, or `recover(error)`. `also` is a function that those two call.

    This is the only code that differs between plain and async operators.
    """
    caught = Exception if recover else ()

    def plain(value: Any) -> Any:
        try:
            result = fn(value)
        except Unavailable, NotReady, ConfigError:
            raise
        except caught as error:
            return recover and recover(error)
        return finish(value, result if type(result) in _PLAIN else _finished(fn, result))

    async def awaiting(value: Any) -> Any:
        try:
            result = fn(value)
            while type(result) not in _PLAIN and inspect.isawaitable(result):
                result = await result
        except Unavailable, NotReady, ConfigError:
            raise
        except caught as error:
            result = recover and recover(error)
        else:
            result = finish(value, result if type(result) in _PLAIN else _finished(fn, result))
        return await result if inspect.iscoroutine(result) else result

    return awaiting if is_async(fn) or (also is not None and is_async(also)) else plain


def _finished(fn: Step, result: object) -> object:
    """Refuses a result that stands for work which has not been done."""
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise ConfigError(
            f"{name_of(fn)} returned a generator, which nothing would run. Return a list, or use "
            "flat_map."
        )
    if isinstance(result, Awaitable):
        if inspect.iscoroutine(result):
            result.close()
        raise ConfigError(
            f"{name_of(fn)} returned an awaitable, which nothing would await. Write it as "
            "async def, and await the call."
        )
    return result


def _remove_fields(fields: str | Iterable[str]) -> Step:
    return remove_fields(fields) if isinstance(fields, str) else remove_fields(*fields)


def _compose(steps: Iterable[Step]) -> Step:
    return compose(*steps)


@hookimpl
def kpipe_operators() -> Mapping[str, Callable[..., Step]]:
    as_they_are: list[Callable[..., Step]] = [
        *(filter, drop, peek, map, safe),
        *(require_field, rename, add_field, transform_field),
        *(add_timestamp, add_source, mark_processed),
    ]
    # Options go by keyword, so these two take a list.
    with_lists: dict[str, Callable[..., Step]] = {
        "remove_fields": _remove_fields,
        "compose": _compose,
    }
    return {operator.__name__: operator for operator in as_they_are} | with_lists
