"""A schema that fastavro has checked, with its names, its defaults and its logical types."""

from collections.abc import Callable
from decimal import MAX_PREC
from typing import Any, NamedTuple, cast

from fastavro import parse_schema
from fastavro.read import LOGICAL_READERS

from kpipe_avro.schema import RECORDS, Node, dicts_in, kind_of, name_of

BOX_FIELD = "value"

_MOST_VALUES_IN_A_BYTE = 100  # a null or a record takes none
_LONGEST_DECIMAL_BYTES = 4096  # the time to convert one grows with the square of its length

_KINDS_OF_DEFAULT: dict[type, tuple[str, ...]] = {
    bool: ("boolean",),
    int: ("int", "long", "float", "double"),
    float: ("float", "double"),
    str: ("string", "bytes", "enum", "fixed"),
    list: ("array",),
    dict: ("map", *RECORDS),
}


class _Least(NamedTuple):
    """What even the smallest value of a type comes to."""

    values: int  # itself and those inside it
    size: int  # in bytes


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
        self._least_of_records: dict[str, _Least] = {}
        for node in dicts_in(self.root):
            self._least(node)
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

    def takes_no_bytes(self, node: Node) -> bool:
        return not self._least(node).size

    def _least(self, node: Node) -> _Least:
        """Refuses a type whose values would take far more memory than bytes."""
        node = self.definition(node)
        kind = kind_of(node)
        if kind == "fixed":
            return _Least(1, node["size"])
        if kind not in RECORDS:
            return _Least(1, int(kind != "null"))
        if (name := node["name"]) not in self._least_of_records:
            self._least_of_records[name] = _Least(0, 0)  # first, as it may contain itself
            fields = [self._least(field["type"]) for field in node["fields"]]
            least = _Least(1 + sum(f.values for f in fields), sum(f.size for f in fields))
            if least.values > _MOST_VALUES_IN_A_BYTE * max(least.size, 1):
                raise ValueError(
                    f"its record {name} makes more than {_MOST_VALUES_IN_A_BYTE} values of each "
                    "byte, so a little data could fill the memory"
                )
            self._least_of_records[name] = least
        return self._least_of_records[name]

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

    def to_decimal(data: bytes) -> Any:
        if len(data) > _LONGEST_DECIMAL_BYTES:
            raise ValueError(f"a decimal has more than {_LONGEST_DECIMAL_BYTES:,} bytes")
        return convert(data, unrounded)

    return to_decimal
