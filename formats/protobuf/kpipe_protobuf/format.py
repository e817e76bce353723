"""The Protobuf format: with a fixed message type, or inside a registry's framing."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from google.protobuf import json_format, text_format
from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.message import DecodeError, EncodeError, Message
from google.protobuf.message_factory import GetMessageClass

from kpipe import ConfigError, Reject
from kpipe.schemas import MessagePath, Reader, Schema, Writer
from kpipe_protobuf.catalog import Catalog, class_in, pool_of
from kpipe_protobuf.data import data_of
from kpipe_protobuf.files import files_of, schema_of
from kpipe_protobuf.outline import outline_of
from kpipe_protobuf.parsing import parser


class Protobuf:
    """`schema` is a message class or descriptor, a list of them, a `Catalog` or a descriptor set.

    `message` picks one type of several by its full name. With a registry, each record says which
    it is; and with no `schema` at all, classes are made from the registry's schemas.
    `encode` takes a message, or a dict in Protobuf's JSON form.
    """

    nonblocking = True
    schema_type = "PROTOBUF"
    native_types = ()
    to_data = staticmethod(data_of)

    def __init__(self, schema: Any = None, *, message: str | None = None) -> None:
        self._classes = _classes_of(schema)
        self._message = message
        if message is not None and self._classes:
            if message not in self._classes:
                raise ConfigError(f"The Protobuf schema has {self._names()}, but no {message}.")
            self._classes = {message: self._classes[message]}
        self.needs_registry = len(self._classes) != 1
        self._parse = None if self.needs_registry else parser(self._only_class())

    def decode(self, data: bytes, /) -> Any:
        parse = self._parse or parser(self._only_class())
        try:
            return parse(data)
        except DecodeError as error:
            hint = ""
            if data.startswith(b"\0"):
                hint = " It starts with 00, as Schema Registry framing does: give registry=."
            raise Reject(f"The data is not a {self._names()}: {error}.{hint}") from error

    def encode(self, value: Any, /) -> bytes:
        expected = self._only_class()
        message = _as_message(value, expected)
        if message.DESCRIPTOR.full_name not in self._classes:
            raise Reject(f"The value is a {message.DESCRIPTOR.full_name}, not a {self._names()}.")
        return _serialize(message)

    @staticmethod
    def to_plain(message: Any) -> Any:
        """`message` as JSON-able data, with the schema's own field names and with zero values.

        A message that has no JSON form (it holds an `Any` of an unknown type, or an impossible
        time) becomes `{"@type": name, "@text": its text form}`.
        """
        try:
            return json_format.MessageToDict(
                message,
                preserving_proto_field_name=True,
                always_print_fields_with_no_presence=True,
                descriptor_pool=message.DESCRIPTOR.file.pool,
            )
        except json_format.Error, DecodeError, TypeError, ValueError:
            text = text_format.MessageToString(message, as_one_line=True)
            return {"@type": message.DESCRIPTOR.full_name, "@text": text}

    def reader(self, schema: Schema, path: MessagePath, /) -> Reader[Any]:
        name = outline_of(schema.text).messages.get(path)
        if name is None:
            raise Reject(f"it has no message at the indexes {list(path)}.")
        # Bytes of one type often parse as another, so the name is the only check there is.
        if (self._classes and name not in self._classes) or self._message not in (None, name):
            raise Reject(f"the record is a {name}, not a {self._names()}.")
        return Reader(parser(self._class_named(name, schema)), lambda body: name)

    def writer(self, schema: Schema, /) -> Writer[Any]:
        paths = {name: path for path, name in outline_of(schema.text).messages.items()}
        wanted = [self._message] if self._message else list(self._classes)
        usable = [name for name in paths if not wanted or name in wanted]
        if not usable:
            raise Reject(f"it has {', '.join(paths) or 'no message'}, but no {self._names()}.")
        for_dicts = self._class_named(usable[0], schema)

        def write(value: Any) -> tuple[MessagePath, bytes]:
            message = _as_message(value, for_dicts)
            name = message.DESCRIPTOR.full_name
            if name not in paths:
                raise Reject(f"The value is a {name}; the subject has only {', '.join(paths)}.")
            return paths[name], _serialize(message)

        return write

    def own_schema(self) -> Schema | None:
        files: set[Any] = {cls.DESCRIPTOR.file for cls in self._classes.values()}
        if len(files) > 1:
            raise ConfigError(
                f"auto_register needs the types of one .proto file, not {self._names()}. "
                "Choose one with message=."
            )
        return schema_of(files.pop()) if files else None

    def _class_named(self, name: str, schema: Schema) -> type[Message]:
        return self._classes.get(name) or class_in(pool_of(files_of(schema)), name)

    def _only_class(self) -> type[Message]:
        if not self._classes:
            raise ConfigError("Protobuf needs a schema: give schema= or registry=.")
        if len(self._classes) > 1:
            raise ConfigError(f"Say which type with message= ({self._names()}), or give registry=.")
        return next(iter(self._classes.values()))

    def _names(self) -> str:
        return " or ".join(self._classes) or self._message or "message"


def _classes_of(schema: Any) -> dict[str, type[Message]]:
    if schema is None:
        return {}
    if isinstance(schema, FileDescriptorSet | bytes | str | PathLike):
        schema = Catalog(schema)
    if isinstance(schema, Mapping):
        schema = list(schema.values())
    classes = {}
    for given in (schema if isinstance(schema, list | tuple) else [schema]) or [schema]:
        cls = GetMessageClass(given) if isinstance(given, Descriptor) else given
        if not (isinstance(cls, type) and issubclass(cls, Message)):
            raise ConfigError(
                "A Protobuf schema is a message class, its descriptor, a list of them or a "
                f"descriptor set, not {given!r:.80}."
            )
        classes[cls.DESCRIPTOR.full_name] = cls
    return classes


def _as_message(value: Any, message_class: Any) -> Any:
    if isinstance(value, Message):
        return value
    name = message_class.DESCRIPTOR.full_name
    if not isinstance(value, (dict, frozendict)):
        raise Reject(f"The value must be a {name} or a dict, not {type(value).__name__}.")
    try:
        return json_format.ParseDict(
            dict(value), message_class(), descriptor_pool=message_class.DESCRIPTOR.file.pool
        )
    except (json_format.Error, TypeError, ValueError) as error:
        raise Reject(f"The value does not fit {name}: {error!s:.300}") from error


def _serialize(message: Message) -> bytes:
    try:
        return message.SerializeToString()
    except EncodeError as error:
        raise Reject(f"Not writable as Protobuf: {error}") from error
