"""A schema that fastavro has checked, with its names, its defaults and its logical types."""

from collections.abc import Callable
from decimal import MAX_PREC
from typing import Any, cast

from fastavro import parse_schema
from fastavro.read import LOGICAL_READERS

from kpipe_avro.schema import RECORDS, Node, dicts_in, kind_of, name_of

BOX_FIELD = "value"

_KINDS_OF_DEFAULT: dict[type, tuple[str, ...]] = {
    bool: ("boolean",),
    int: ("int", "long", "float", "double"),
    float: ("float", "double"),
    str: ("string", "bytes", "enum", "fixed"),
    list: ("array",),
    dict: ("map", *RECORDS),
}


class Parsed:
    """A private copy of a whole schema.

    fastavro parses anything but a record again on each call. So when `boxed`, `root` is a record
    with the schema as its one field, which has the same bytes. `top` is the schema itself.
    """

    def __init__(self, schema: Node) -> None:
        self.boxed = kind_of(schema) not in RECORDS
        if self.boxed:
            fields = [{"name": BOX_FIELD, "type": schema}]
            schema = {"type": "record", "name": "KpipeBox", "fields": fields}
        self.names: dict[str, Node] = {}
        # Java has long accepted defaults of the wrong type, so registries hold such schemas.
        root = cast(Node, parse_schema(schema, self.names, _ignore_default_error=True))
        self.root: Node = root
        self.top: Node = root["fields"][0]["type"] if self.boxed else root
        for node in dicts_in(self.root):
            if node["type"] == "array" and self.takes_no_bytes(node["items"]):
                raise ValueError(
                    f"the items of its array of {name_of(node['items'])} take no bytes, "
                    "so a few bytes could claim billions of them"
                )
            if node.get("logicalType") == "duration":
                del node["logicalType"]  # fastavro would take a month to be 30 days
            elif node.get("logicalType") == "uuid" and node.get("size", 16) != 16:
                del node["logicalType"]

    def definition(self, node: Node) -> Node:
        return self.names.get(node, node) if isinstance(node, str) else node

    def takes_no_bytes(self, node: Node, within: tuple[str, ...] = ()) -> bool:
        node = self.definition(node)
        if kind_of(node) not in RECORDS:
            return kind_of(node) == "null"
        return node["name"] in within or all(
            self.takes_no_bytes(field["type"], (*within, node["name"])) for field in node["fields"]
        )

    def drop_logical_types(self) -> None:
        for node in dicts_in(self.root):
            node.pop("logicalType", None)

    def default(self, value: Any, node: Node) -> Any:
        """A default, which is JSON, as the value that reading it from bytes would give."""
        node = self.definition(node)
        kind = kind_of(node)
        if value is None:
            return None
        if kind == "union":
            branches = [self.definition(branch) for branch in node if kind_of(branch) != "null"]
            kinds = _KINDS_OF_DEFAULT.get(type(value), ())
            return self.default(value, min(branches, key=lambda b: kind_of(b) not in kinds))
        if kind == "array":
            return [self.default(item, node["items"]) for item in value]
        if kind == "map":
            return {key: self.default(item, node["values"]) for key, item in value.items()}
        if kind in RECORDS:
            return {
                f["name"]: self.default(value.get(f["name"], f.get("default")), f["type"])
                for f in node["fields"]
            }
        if kind in ("float", "double"):
            return float(value)
        if kind in ("bytes", "fixed"):
            value = value.encode("latin-1")
        convert = converter_of(node)
        return convert(value) if convert else value


def logical_type_of(node: Node) -> str | None:
    return node.get("logicalType") if isinstance(node, dict) else None


def converter_of(node: Node) -> Callable[[Any], Any] | None:
    """What makes the Python value of a logical type from the underlying one."""
    convert: Any = LOGICAL_READERS.get(f"{kind_of(node)}-{logical_type_of(node)}")
    if logical_type_of(node) != "decimal" or convert is None:
        return convert  # type: ignore[no-any-return]
    unrounded = node | {"precision": MAX_PREC}
    return lambda data: convert(data, unrounded)
