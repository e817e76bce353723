"""Fits names and options that were typed into a file to the function that takes them."""

import difflib
import inspect
import re
from annotationlib import Format
from collections.abc import Callable, Collection, Mapping
from typing import Any

from kpipe.errors import ConfigError
from kpipe.models import unaliased

_TRUTHS = {"true": True, "false": False}


def nearest(name: object, known: Collection[str]) -> str:
    """A sentence of advice on a name that is not among `known`."""
    lowered = {candidate.lower(): candidate for candidate in known}
    if close := difflib.get_close_matches(str(name).lower(), lowered, n=1):
        return f"Did you mean {lowered[close[0]]!r}?"
    return f"Choose from: {', '.join(sorted(known))}." if known else "There are none."


def refuse_unknown(given: Collection[str], known: Collection[str], what: str = "key") -> None:
    for name in given:
        if name not in known:
            raise ConfigError(f"There is no {what} {name!r}. {nearest(name, known)}")


def fitted(fn: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Refuses options that `fn` lacks or misses. Text becomes a number or a truth value where the
    annotation asks for one, as the environment holds nothing else."""
    parameters = inspect.signature(fn, annotation_format=Format.FORWARDREF).parameters.values()
    named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    if not any(p.kind == p.VAR_KEYWORD for p in parameters):
        refuse_unknown(options, named, "option")
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in options:
            raise ConfigError(f"The option {name!r} is missing.")
    return {
        name: converted(name, value, named[name].annotation) if name in named else value
        for name, value in options.items()
    }


def converted(name: str, value: Any, annotation: object) -> Any:
    annotation = unaliased(annotation)
    types = set(re.findall(r"\w+", str(annotation)))
    if annotation is bool and not isinstance(value, bool):
        value = str(value)
    if not isinstance(value, str) or types & {"str", "Any", "object", "Literal", "Callable"}:
        return value
    try:
        if "bool" in types:
            return _TRUTHS[value.strip().lower()]
        if "float" in types:
            return float(value)
        return int(value) if "int" in types else value
    except KeyError, ValueError:
        wanted = "a number" if "float" in types else "a whole number"
        wanted = "true or false" if "bool" in types else wanted
        raise ConfigError(f"{name} must be {wanted}.") from None
