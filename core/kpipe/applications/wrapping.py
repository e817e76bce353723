"""Lets a function stand in for a step or sink, with all that kpipe can tell about the original."""

from collections.abc import Callable
from functools import partial
from typing import Any

from kpipe.functions import trait

Call = Callable[[Any], Any]

# The optional attributes of `kpipe.Sink`.
_TRAITS = (
    *("takes_record", "takes_batch", "deferred", "nonblocking", "read_only", "tombstones"),
    "offset_store",
)
_CONTEXT_METHODS = ("__enter__", "__exit__", "__aenter__", "__aexit__")


def stand_in(original: Any, call: Call, name: str, **overrides: Any) -> Call:
    """Gives `call` the name, and the traits and lifetime of `original`."""
    call.__name__ = call.__qualname__ = name
    methods = {
        method: staticmethod(getattr(original, method))
        for method in _CONTEXT_METHODS
        if hasattr(type(original), method)
    }
    # Only a class can make a context manager, and a partial adds the least to each call.
    wrapper: Call = type("StandIn", (partial,), methods)(call) if methods else call

    def copy_traits() -> None:
        vars(wrapper).update({key: trait(original, key) for key in _TRAITS}, **overrides)

    def bind(context: object) -> None:
        original.bind(context)
        copy_traits()  # a sink may settle them only now

    copy_traits()
    vars(wrapper).update(__wrapped__=original, bind=bind if trait(original, "bind") else None)
    return wrapper
