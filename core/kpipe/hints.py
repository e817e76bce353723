"""Reads the model that a handler asks for from its first parameter's annotation."""

import inspect
from annotationlib import Format
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, NamedTuple, TypeVar, get_args, get_origin, get_type_hints

from kpipe.errors import ConfigError
from kpipe.functions import name_of
from kpipe.models import is_message, is_model, unaliased
from kpipe.record import Record


class Wanted(NamedTuple):
    cls: Any
    or_none: bool = False


def wanted_by(handler: Any) -> Wanted | None:
    """`None` unless it is a model or a Protobuf class."""
    members = members_of(_first_annotation(handler))
    if len(members) == 1 and get_origin(members[0]) is Record:
        members = members_of(*get_args(members[0]))
    match [member for member in members if member is not NoneType]:
        case [cls] if is_model(get_origin(cls) or cls) or is_message(cls):
            return Wanted(cls, NoneType in members)
    return None


def members_of(hint: Any) -> list[Any]:
    """The types that a hint allows, behind any alias, union or type parameter's bound."""
    hint = unaliased(hint)
    if isinstance(hint, TypeVar):
        return members_of(hint.__bound__)
    if get_origin(hint) is Annotated:
        return members_of(get_args(hint)[0])
    if isinstance(hint, UnionType):
        return [member for part in get_args(hint) for member in members_of(part)]
    return [hint]


def _first_annotation(handler: Any) -> Any:
    try:
        signature = inspect.signature(handler, annotation_format=Format.FORWARDREF)
        first = next(iter(signature.parameters.values()))
    except TypeError, ValueError, StopIteration:
        return None
    target = inspect.unwrap(getattr(handler, "func", handler))
    names = getattr(target if inspect.isroutine(target) else target.__call__, "__globals__", {})
    try:
        holder = SimpleNamespace(__annotations__={"value": first.annotation})
        return get_type_hints(holder, names)["value"]
    except (NameError, ImportError) as error:
        raise ConfigError(
            f"to_handlers cannot tell what {name_of(handler)} takes: {error}. Import that type "
            "at the top of its module, where the import may be lazy."
        ) from None
