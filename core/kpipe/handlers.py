"""`to_handlers`: finds each record's type, validates it, and calls that type's function.

A record can only choose among the types that the user listed. No name is ever imported.
"""

import inspect
from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, get_origin

from kpipe.errors import ConfigError, Reject
from kpipe.functions import check_function, is_async, name_of, trait
from kpipe.hints import Wanted, members_of, wanted_by
from kpipe.layers import Layers
from kpipe.message import read_headers
from kpipe.models import (
    is_message,
    is_model,
    model_of,
    protobuf_format,
    type_name,
    uses_pydantic,
)
from kpipe.plugins import resolve
from kpipe.protocols import SinkContext
from kpipe.record import Record
from kpipe.steps import BATCH_SINK, DECODE, SWITCH, Step, own_step
from kpipe.terminals import Sinks, sink

_DEFAULT = -1  # the default handler's branch; the others are numbered from 0


@dataclass(frozen=True)
class Handlers:
    handlers: Mapping[Any, Any]
    header: str | None
    field: str | None
    resolver: Callable[[Any], Any] | None
    default: Any
    record: bool

    several = False
    best_effort = False

    def build(self, context: SinkContext, manual_completion: bool) -> Step:
        self._check()
        layers = Layers.of(context.format)
        types = _Types(list(self.handlers), self.default is not None)
        if context.model is not None and self.field is None and self.resolver is None:
            self._refuse_unreachable(context.model, types)

        def branch(key: object, handler: object) -> list[Step]:
            spec = sink(handler, record=self.record)
            wanted = Wanted(key) if isinstance(key, type) else wanted_by(spec.target)
            own = context if wanted is None else replace(context, value_is="replaced")
            call = Sinks([spec]).build(own, manual_completion)
            if call.kind == BATCH_SINK:
                raise ConfigError("to_handlers takes no batch sink: it would reorder a key.")
            if wanted is None:
                return [call]
            convert = _converter(wanted.cls, layers)
            validate = (lambda v: v if v is None else convert(v)) if wanted.or_none else convert
            return [own_step(DECODE, f"validate {wanted.cls.__name__}", validate), call]

        branches: dict[Hashable, list[Step]] = {
            index: branch(*entry) for index, entry in enumerate(self.handlers.items())
        }
        if self.default is not None:
            branches[_DEFAULT] = branch(None, self.default)
        return replace(self._switch(types, layers), branches=branches)

    def _check(self) -> None:
        if not isinstance(self.handlers, Mapping) or not self.handlers:
            raise ConfigError("to_handlers takes a dict from types or names to functions.")
        if self.field is not None and self.resolver is not None:
            raise ConfigError("to_handlers takes field= or resolver=, not both.")
        for option, given in ("header", self.header), ("field", self.field):
            if given is not None and not (isinstance(given, str) and given):
                raise ConfigError(f"to_handlers: {option} is a name, not {given!r}.")

    def _refuse_unreachable(self, model: Any, types: _Types) -> None:
        """A value's own class counts before its header, and the model decides that class."""
        classes = members_of(model)
        reached = {types.find(cls) for cls in classes}
        if None in reached:  # such a value goes by its header, to any handler
            return
        for index, key in enumerate(self.handlers):
            if index not in reached:
                raise ConfigError(
                    f"to_handlers would never call the handler for {getattr(key, '__name__', key)}"
                    f": the source's model= makes every record a "
                    f"{' or a '.join(cls.__name__ for cls in classes)}. Leave model= out, as each "
                    "record is validated into its handler's type."
                )

    def _switch(self, types: _Types, layers: Layers) -> Step:
        if self.resolver is not None:
            check_function("to_handlers' resolver", self.resolver)
            choose = _by_resolver(self.resolver, types)
            nonblocking = bool(trait(self.resolver, "nonblocking"))
            return Step(SWITCH, choose, name_of(self.resolver), self.record, nonblocking)
        if self.field is not None:
            return own_step(SWITCH, "to_handlers", _by_field(self.field, types))
        choose = _by_label(self.header, layers, types)
        return Step(SWITCH, choose, "to_handlers", True, layers.nonblocking)


class _Types:
    """Finds the branch for a class or a name."""

    def __init__(self, keys: list[object], has_default: bool) -> None:
        self._has_default = has_default
        self._exact: dict[object, int] = {}
        self._short: dict[str, int] = {}  # a class has no namespace, and a record's name may
        for index, key in enumerate(keys):
            if not isinstance(key, str) and not is_model(key) and not is_message(key):
                raise ConfigError(
                    "A key of to_handlers is a name, a dataclass, a pydantic model, a msgspec "
                    f"struct or a Protobuf class, not {key!r:.100}."
                )
            name = key if isinstance(key, str) else type_name(key)
            if name in self._exact:
                raise ConfigError(
                    f"to_handlers has two handlers for {name!r}. Key each by its full name, and "
                    "annotate the function's parameter with its class."
                )
            self._exact[name] = self._exact[key] = index
            if is_model(key):
                self._short[name] = index

    def find(self, label: object) -> int | None:
        if not isinstance(label, (str, type)):
            return None
        index = self._exact.get(label)
        if index is None and isinstance(label, str):
            return self._short.get(label.rpartition(".")[2])
        return index

    def unknown(self, found: str) -> int:
        if self._has_default:
            return _DEFAULT
        known = ", ".join(name for name in self._exact if isinstance(name, str))
        raise Reject(f"no handler: {found}. There are handlers for {known}, and no default=.")


def _by_label(header: str | None, layers: Layers, types: _Types) -> Callable[[Any], int]:
    def labels(record: Record[Any]) -> Iterator[str]:
        if header and (named := record.headers.get(header)) is not None:
            yield named.decode(errors="replace")
        consumed = read_headers(record._message) if layers.framed else ()
        if name := layers.type_name(record.raw_value or b"", record.topic, consumed):
            yield name
        elif is_message(cls := type(record.value)):
            yield type_name(cls)

    def choose(record: Record[Any]) -> int:
        if (index := types.find(type(record.value))) is not None:
            return index
        tried = []
        for label in labels(record):
            if (index := types.find(label)) is not None:
                return index
            tried.append(f"{label!r:.200}")
        if tried:
            return types.unknown(f"the record's type is {' or '.join(tried)}")
        return types.unknown(f"the record has no {header or 'type'} header and no named schema")

    return choose


def _by_field(field: str, types: _Types) -> Callable[[Any], int]:
    def choose(value: Any) -> int:
        label = (
            value.get(field) if isinstance(value, (dict, Mapping)) else getattr(value, field, None)
        )
        label = getattr(label, "value", label)  # an enum's
        if (index := types.find(str(label) if type(label) is int else label)) is not None:
            return index
        return types.unknown(f"the field {field!r} is {label!r:.200}")

    return choose


def _by_resolver(resolver: Callable[[Any], Any], types: _Types) -> Callable[[Any], Any]:
    def branch_of(label: Any) -> int | Awaitable[int]:
        if inspect.isawaitable(label):
            return awaited(label)
        index = types.find(label)
        return types.unknown(f"the resolver gave {label!r:.200}") if index is None else index

    async def awaited(pending: Awaitable[Any]) -> Any:
        return branch_of(await pending)

    async def choose_async(item: Any) -> Any:
        return await awaited(resolver(item))

    return choose_async if is_async(resolver) else lambda item: branch_of(resolver(item))


def _converter(cls: Any, layers: Layers) -> Callable[[Any], Any]:
    if is_message(cls):
        protobuf = resolve("formats", "protobuf", schema=cls)
        return lambda value: (
            value
            if type(value) is cls
            else protobuf.decode(value if type(value) is bytes else protobuf.encode(value))
        )
    model = model_of(cls, "to_handlers")
    from_bytes = replace(Layers.of("json"), model=model).decode
    reads_text_as_json = not uses_pydantic(cls)
    own_class = get_origin(cls) or cls

    def convert(value: Any) -> Any:
        if type(value) is own_class:
            return value
        if type(value) is bytes:
            return from_bytes(value)
        if layers.is_json:  # where text may stand for a date, however strict the model
            if reads_text_as_json:
                try:
                    return model.of_data(value)
                except Reject:
                    pass  # a step may have put in a value whose JSON fits
            try:
                text = layers.format.encode(value)
            except Reject:  # a step has put in something that JSON lacks
                return model.of_data(value)
            return from_bytes(text)
        return model.of_data(protobuf_format().to_data(value) if is_message(type(value)) else value)

    return convert
