"""A message as Python's own types. Protobuf's JSON form has integers and bytes as text."""

from collections.abc import Mapping
from datetime import UTC
from typing import Any

from google.protobuf import json_format


def data_of(message: Any) -> Any:
    """An unset field that has presence is left out. An enum is its name, if it has one."""
    descriptor = message.DESCRIPTOR
    if descriptor.full_name == "google.protobuf.Timestamp":
        return message.ToDatetime(UTC)
    if descriptor.full_name == "google.protobuf.Duration":
        return message.ToTimedelta()
    if descriptor.file.name == "google/protobuf/wrappers.proto":
        return message.value
    if descriptor.file.package == "google.protobuf":
        return json_format.MessageToDict(message, descriptor_pool=descriptor.file.pool)
    return {
        field.name: _field(field, getattr(message, field.name))
        for field in descriptor.fields
        if not field.has_presence or field.has_default_value or message.HasField(field.name)
    }


def _field(field: Any, value: Any) -> Any:
    if isinstance(value, Mapping) and field.message_type.GetOptions().map_entry:
        value_field = field.message_type.fields_by_name["value"]
        return {key: _item(value_field, item) for key, item in value.items()}
    return [_item(field, item) for item in value] if field.is_repeated else _item(field, value)


def _item(field: Any, value: Any) -> Any:
    if field.message_type is not None:
        return data_of(value)
    if field.enum_type is not None and (named := field.enum_type.values_by_number.get(value)):
        return named.name
    return value
