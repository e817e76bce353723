"""Parses a message, with the proto2 checks that the runtime leaves out."""

from collections.abc import Callable, Mapping
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, Message

from kpipe_protobuf.files import proto_of


def parser(message_class: type[Message]) -> Callable[[bytes], Message]:
    """For proto3 this is the runtime's own function, with nothing around it."""
    fields = _fields_within(message_class.DESCRIPTOR)
    has_required = any(field.is_required for field in fields)
    files = {f.containing_type.file for f in fields if f.type == FieldDescriptor.TYPE_STRING}
    has_unchecked_text = any(proto_of(file).syntax in ("", "proto2") for file in files)
    if not (has_required or has_unchecked_text):
        return message_class.FromString

    def parse(data: bytes) -> Any:
        message: Any = message_class.FromString(data)
        if has_required and not message.IsInitialized():
            missing = ", ".join(message.FindInitializationErrors())
            raise DecodeError(f"required fields are missing: {missing}")
        if has_unchecked_text:
            _check_text(message)
        return message

    return parse


def _fields_within(root: Any) -> list[Any]:
    messages = [root]
    for message in messages:
        for field in message.fields:
            if field.message_type is not None and field.message_type not in messages:
                messages.append(field.message_type)
    return [field for message in messages for field in message.fields]


def _check_text(message: Any) -> None:
    """A proto2 string that is not UTF-8 would arrive as bytes."""
    for field, value in message.ListFields():
        if isinstance(value, Mapping):
            key_field, value_field = field.message_type.fields
            _check_items(key_field, value)
            _check_items(value_field, value.values())
        else:
            _check_items(field, value if field.is_repeated else (value,))


def _check_items(field: Any, items: Any) -> None:
    if field.message_type is not None:
        for item in items:
            _check_text(item)
    elif field.type == FieldDescriptor.TYPE_STRING and bytes in map(type, items):
        raise DecodeError(f"{field.full_name} is not UTF-8")
