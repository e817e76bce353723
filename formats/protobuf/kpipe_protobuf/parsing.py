"""Parses a message, with the proto2 checks that the runtime leaves out."""

from collections.abc import Callable
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.descriptor_pb2 import EDITION_2023, FeatureSet, FileDescriptorProto
from google.protobuf.message import DecodeError, Message

from kpipe_protobuf.catalog import class_in, pool_of
from kpipe_protobuf.files import proto_of


def parser(message_class: type[Message]) -> Callable[[bytes], Message]:
    """For proto3 this is the runtime's own function, with nothing around it."""
    types = _types_within(message_class.DESCRIPTOR)
    fields = [field for each in types for field in _fields_of(each)]
    has_required = any(field.is_required for field in fields)
    files = {field.file for field in fields if field.type == FieldDescriptor.TYPE_STRING}
    has_unchecked_text = any(proto_of(file).syntax in ("", "proto2") for file in files)
    if not (has_required or has_unchecked_text):
        return message_class.FromString
    check_text = _text_only(types).FromString if has_unchecked_text else None

    def parse(data: bytes) -> Any:
        message: Any = message_class.FromString(data)
        if has_required and not message.IsInitialized():
            missing = ", ".join(message.FindInitializationErrors())
            raise DecodeError(f"required fields are missing: {missing}")
        if check_text:
            try:
                check_text(data)
            except DecodeError:
                raise DecodeError("a string is not UTF-8") from None
        return message

    return parse


def _fields_of(message_type: Any) -> list[Any]:
    return [*message_type.fields, *message_type.file.pool.FindAllExtensions(message_type)]


def _types_within(root: Any) -> list[Any]:
    types = [root]
    for each in types:
        for field in _fields_of(each):
            if field.message_type is not None and field.message_type not in types:
                types.append(field.message_type)
    return types


def _text_only(types: list[Any]) -> type[Message]:
    """A twin of the first type that has only its strings, in an edition that checks them.

    A proto2 string that is not UTF-8 would arrive as bytes. Parsing twice is up to fifty times
    quicker than looking for one in Python.
    """
    file: Any = FileDescriptorProto(name="text.proto", syntax="editions", edition=EDITION_2023)
    names = {each: f"M{index}" for index, each in enumerate(types)}
    for each, name in names.items():
        twin = file.message_type.add(name=name)
        for field in _fields_of(each):
            place = {"name": f"f{field.number}", "number": field.number, "label": "LABEL_OPTIONAL"}
            if field.type == FieldDescriptor.TYPE_STRING:
                twin.field.add(**place, type="TYPE_STRING")
            elif field.message_type is not None:
                inner = f".{names[field.message_type]}"
                added = twin.field.add(**place, type="TYPE_MESSAGE", type_name=inner)
                if field.type == FieldDescriptor.TYPE_GROUP:
                    added.options.features.message_encoding = FeatureSet.DELIMITED
    return class_in(pool_of({file.name: file}), "M0")
