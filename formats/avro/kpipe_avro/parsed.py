"""A schema as fastavro runs it, mended where fastavro would give wrong values."""

from decimal import MAX_PREC
from typing import Any

from fastavro import parse_schema
from fastavro.read import LOGICAL_READERS

from kpipe_avro.schema import RECORDS, Node, dicts_in, kind_of, name_of, slots_of

BOX_FIELD = "value"


class Parsed:
    """A private copy of a whole schema.

    fastavro parses anything but a record again on each call. So when `boxed`, `root` is a record
    with the schema as its one field, which has the same bytes.
    """

    def __init__(self, schema: Node, *, boxed: bool = False) -> None:
        self.boxed = boxed or kind_of(schema) not in RECORDS
        if self.boxed:
            fields = [{"name": BOX_FIELD, "type": schema}]
            schema = {"type": "record", "name": "KpipeBox", "fields": fields}
        self.names: dict[str, Node] = {}
        # Java has long accepted defaults of the wrong type, so registries hold such schemas.
        self.root: Node = parse_schema(schema, self.names, _ignore_default_error=True)
        for node in dicts_in(self.root):
            if node["type"] == "array" and self.takes_no_bytes(node["items"]):
                raise ValueError(
                    f"the items of its array of {name_of(node['items'])} take no bytes, "
                    "so a few bytes could claim billions of them"
                )
            if node.get("logicalType") == "duration":
                del node["logicalType"]  # fastavro would take a month to be 30 days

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

    def never_round_decimals(self) -> None:
        for node in dicts_in(self.root):
            if node.get("logicalType") == "decimal":
                node["precision"] = MAX_PREC

    def default(self, value: Any, node: Node) -> Any:
        """A default, which is JSON, as the value that reading it from bytes would give."""
        node = self.definition(node)
        kind = kind_of(node)
        if value is None:
            return None
        if kind == "union":
            return self.default(value, next(b for b in node if kind_of(b) != "null"))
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
        convert: Any = LOGICAL_READERS.get(f"{kind}-{logical_type_of(node)}")
        return convert(value, node, None) if convert else value


def logical_type_of(node: Node) -> str | None:
    return node.get("logicalType") if isinstance(node, dict) else None


def follow_reader(writer: Parsed, reader: Parsed) -> None:
    """Makes each value's Python type depend on the reader's schema alone.

    fastavro converts by the writer's logical types, and leaves defaults unconverted. Mending the
    two schemas once costs nothing per record. Where both have a logical type, the writer's
    stays: it has the unit or scale that the bytes are in.
    """
    visited: set[tuple[str, str]] = set()
    defaults: list[tuple[Node, Any]] = []

    def visit(written: Node, wanted: Node) -> Node:
        if isinstance(written, list):
            return [visit(branch, wanted) for branch in written]
        old = writer.definition(written)
        new = _counterpart(old, wanted, reader)
        if new is None:
            return written
        if kind_of(old) in RECORDS:
            if (old["name"], new["name"]) not in visited:
                visited.add((old["name"], new["name"]))
                visit_fields(old, new)
        elif slots_of(old):
            [(_, slot)] = slots_of(old)
            old[slot] = visit(old[slot], new[slot])
        elif bool(logical_type_of(old)) != bool(logical_type_of(new)):
            if kind_of(old) != "fixed":
                return new
            old.pop("logicalType", None)
            old |= {key: new[key] for key in ("logicalType", "precision", "scale") if key in new}
        return written

    def visit_fields(old: Node, new: Node) -> None:
        written = {field["name"]: field for field in old["fields"]}
        for field in new["fields"]:
            names = [name for name in (field["name"], *field.get("aliases", ())) if name in written]
            if names:
                written[names[0]]["type"] = visit(written[names[0]]["type"], field["type"])
            elif "default" in field and _holds_logical_type(field["type"], reader, set()):
                defaults.append((field, reader.default(field["default"], field["type"])))

    visit(writer.root, reader.root)
    for field, default in defaults:
        field["default"] = default
        # fastavro takes a default that matches no branch to be of the first.
        if isinstance(field["type"], list):
            field["type"].sort(key=lambda branch: kind_of(branch) == "null")


def _counterpart(written: Node, wanted: Node, reader: Parsed) -> Node:
    """The part of `wanted` that has the same bytes as `written`, if any."""
    branches = [reader.definition(b) for b in (wanted if isinstance(wanted, list) else [wanted])]
    name = name_of(written)
    short_name = name.rpartition(".")[2]
    alike = [branch for branch in branches if kind_of(branch) == kind_of(written)]
    candidates = [
        *(b for b in alike if name_of(b) == name),
        *(b for b in alike if name_of(b).rpartition(".")[2] == short_name),
        *(b for b in alike if isinstance(b, dict) and {name, short_name} & {*b.get("aliases", ())}),
        *(b for b in branches if (name, kind_of(b)) == ("int", "long")),
    ]
    return candidates[0] if candidates else None


def _holds_logical_type(node: Node, schema: Parsed, seen: set[int]) -> bool:
    node = schema.definition(node)
    if id(node) in seen:
        return False
    seen.add(id(node))
    return bool(logical_type_of(node)) or any(
        _holds_logical_type(holder[slot], schema, seen) for holder, slot in slots_of(node)
    )
