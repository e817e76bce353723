"""Middleware as the user gives it, and how an instance of a class is made and closed."""

from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass
from inspect import isawaitable, iscoroutinefunction
from typing import Any, Literal, get_args

from kpipe.errors import ConfigError
from kpipe.functions import check_function, is_async, name_of
from kpipe.steps import MIDDLEWARE, Step

Lifetime = Literal["consumer", "worker", "record"]


@dataclass(frozen=True, eq=False)
class Middleware:
    target: Any  # a function, an object or a class
    lifetime: Lifetime
    factory: Callable[[Any], Any] | None
    awaits: bool

    def __call__(self, record: Any) -> Any:
        """Only here because a step's function has to be callable."""
        raise TypeError("the engine calls middleware in stacks")

    @property
    def is_class(self) -> bool:
        return isinstance(self.target, type)

    def open(self, stack: ExitStack) -> Any:
        """An instance that `stack` will close."""
        made = self._make()
        if hasattr(made, "__enter__"):
            return self._instance(made, stack.enter_context(made))
        if isawaitable(made) or hasattr(made, "__aenter__") or _closes_async(made):
            raise ConfigError(
                f"{name_of(self.target)} is built or closed with async, so its __call__ must be "
                'async too, or its lifetime "consumer".'
            )
        if hasattr(made, "close"):
            stack.callback(made.close)
        return made

    async def open_async(self, stack: AsyncExitStack) -> Any:
        made = self._make()
        made = await made if isawaitable(made) else made
        if hasattr(made, "__aenter__"):
            return self._instance(made, await stack.enter_async_context(made))
        if hasattr(made, "__enter__"):
            return self._instance(made, stack.enter_context(made))
        if _closes_async(made):
            stack.push_async_callback(getattr(made, "aclose", None) or made.close)
        elif hasattr(made, "close"):
            stack.callback(made.close)
        return made

    def _make(self) -> Any:
        return self.target() if self.factory is None else self.factory(self.target)

    def _instance(self, made: Any, entered: Any) -> Any:
        """A factory may return a scope, which gives the instance when it is entered."""
        return made if isinstance(made, self.target) else entered


def _closes_async(made: object) -> bool:
    return hasattr(made, "aclose") or iscoroutinefunction(getattr(made, "close", None))


def middleware_step(target: Any, lifetime: Lifetime, factory: Callable[[Any], Any] | None) -> Step:
    if lifetime not in get_args(Lifetime):
        raise ConfigError(
            f"A middleware's lifetime is one of {get_args(Lifetime)}, not {lifetime!r}."
        )
    if isinstance(target, type):
        if not any("__call__" in vars(base) for base in target.__mro__):
            raise ConfigError(
                f"{target.__name__} needs a method __call__(self, record, call_next)."
            )
        check_function("use", target.__call__, arguments=3)
        check_function("use", factory or target, arguments=int(factory is not None))
    elif lifetime != "consumer" or factory is not None:
        raise ConfigError("lifetime= and factory= go with a class, which kpipe then builds.")
    else:
        check_function("use", target, arguments=2)
    awaits = is_async(target.__call__ if isinstance(target, type) else target)
    return Step(MIDDLEWARE, Middleware(target, lifetime, factory, awaits), name_of(target), True)
