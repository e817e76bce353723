"""What kpipe can tell about a user's function without calling it."""

import dis
import functools
import inspect
import os
from annotationlib import Format
from itertools import pairwise
from types import CodeType
from typing import Any

from kpipe.errors import ConfigError

_LOADS_CONSTANT = "LOAD_CONST", "LOAD_COMMON_CONSTANT"


def _without_partials(fn: Any) -> Any:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return fn


def _target(fn: Any) -> Any:
    """The function or class whose code a call of `fn` runs."""
    fn = _without_partials(fn)
    return fn if inspect.isroutine(fn) or inspect.isclass(fn) else type(fn).__call__


def is_async(fn: object) -> bool:
    return inspect.iscoroutinefunction(fn) or any(
        test(_target(fn)) for test in (inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    )


def returns_only_none(fn: object) -> bool:
    """Whether `fn` is a `def` that has no `return` with a value. In doubt, it says no."""
    code = getattr(_target(fn), "__code__", None)
    if not isinstance(code, CodeType) or code.co_name == "<lambda>":
        return False
    returned = []
    for before, at in pairwise(dis.get_instructions(code)):
        if at.opname == "RETURN_VALUE":
            is_constant = before.opname in _LOADS_CONSTANT and not at.is_jump_target
            returned.append(before.argval if is_constant else at)
    return bool(returned) and all(value is None for value in returned)


def trait(fn: object, name: str) -> Any:
    """An optional attribute of a plugin's object, or `None`."""
    # A mock or a proxy answers every attribute, and must not seem to have every trait.
    return getattr(fn, name) if inspect.getattr_static(fn, name, None) is not None else None


def name_of(fn: Any) -> str:
    """What errors, health and dead letters call the function."""
    fn = _without_partials(fn)
    name = trait(fn, "name")
    if not isinstance(name, str):
        name = getattr(fn, "__name__", type(fn).__name__)
    if name == "<lambda>":
        return f"lambda at {os.path.basename(fn.__code__.co_filename)}:{fn.__code__.co_firstlineno}"
    return str(name)


def signature_of(fn: Any, *, follow_wrapped: bool = True) -> inspect.Signature:
    """Evaluates no annotation, as one may name what only a type checker has."""
    return inspect.signature(fn, follow_wrapped=follow_wrapped, annotation_format=Format.STRING)


def check_function(where: str, fn: Any, *, arguments: int = 1, may_yield: bool = False) -> None:
    """Raises `ConfigError` unless `fn` can be called with that many arguments."""
    if not callable(fn):
        hint = "" if isinstance(fn, str | list | tuple) else " Pass it without calling it."
        raise ConfigError(f"{where} takes a function, not a {type(fn).__name__}.{hint}")
    target = _target(fn)
    if not may_yield and (
        inspect.isgeneratorfunction(target) or inspect.isasyncgenfunction(target)
    ):
        raise ConfigError(
            f"{where}: {name_of(fn)} is a generator, so calling it would do nothing. Use return, "
            "or flat_map for several outputs."
        )
    try:
        signature = signature_of(fn, follow_wrapped=False)
    except TypeError, ValueError:  # some built-ins have no signature
        return
    try:
        signature.bind(*[None] * arguments)
    except TypeError as error:
        raise ConfigError(
            f"{where} calls {name_of(fn)} with {arguments} argument{'s' * (arguments != 1)}, "
            f"which does not fit it: {error}."
        ) from None
