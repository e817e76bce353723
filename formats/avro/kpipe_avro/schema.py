"""Loads schemas, and makes each one whole: every name it uses is defined within it.

fastavro's own way with references, a shared table of names, fails for a top-level union and lets
one version of a type change the schemas that were parsed before it.
"""

import json
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from kpipe import ConfigError
from kpipe.schemas import Schema

Node = Any
"""A schema or a part of one, as JSON: a name, a list (a union) or a dict."""

PRIMITIVES = frozenset(["null", "boolean", "int", "long", "float", "double", "bytes", "string"])
RECORDS = ("record", "error")
NAMED = (*RECORDS, "enum", "fixed")

_LONGEST_NAMESPACE = 500  # it is copied into every name within it


class Catalog(Mapping[str, Node]):
    """The named types in a folder's .avsc files, by full name. Files may refer to each other.

    A file is also found by its name without `.avsc`, which is the way to a top-level union.
    """

    def __init__(self, folder: str | PathLike[str]) -> None:
        self._schemas: dict[str, Node] = {}
        sources: dict[str, Path] = {}
        files = {file: read_source(file) for file in sorted(Path(folder).rglob("*.avsc"))}
        if not files:
            raise ConfigError(f"There is no .avsc file in {folder}.")
        for file, schema in files.items():
            for name, definition in definitions_in(schema).items():
                if self._schemas.setdefault(name, definition) != definition:
                    raise ConfigError(f"{sources[name]} and {file} define {name} differently.")
                sources.setdefault(name, file)
        self._types = dict(self._schemas)
        for file, schema in files.items():
            short_name = file.relative_to(folder).with_suffix("").as_posix()
            self._schemas.setdefault(short_name, schema)
            try:
                make_whole(schema, self._types)
            except ValueError as error:
                raise ConfigError(f"{file}: {error}") from None

    def __getitem__(self, name: str) -> Node:
        if name not in self._schemas:
            raise KeyError(f"{name} is not in the catalog, which has {', '.join(self._schemas)}")
        return make_whole(self._schemas[name], self._types)

    def __iter__(self) -> Iterator[str]:
        return iter(self._schemas)

    def __len__(self) -> int:
        return len(self._schemas)


def read_source(source: Node | PathLike[str]) -> Node:
    """A schema from a dict, a list, JSON text, a primitive's name or a file."""
    try:
        if isinstance(source, PathLike):
            return _with_full_names(json.loads(Path(source).read_bytes()), "")
        if isinstance(source, str) and source not in PRIMITIVES:
            return _with_full_names(json.loads(source), "")
        return _with_full_names(source, "")
    except (OSError, ValueError, RecursionError) as error:
        what = source if isinstance(source, PathLike) else f"{source!r:.80}"
        raise ConfigError(
            f"The Avro schema {what} cannot be read: {error}. "
            "Give a dict, JSON text, or the pathlib.Path of an .avsc file."
        ) from None


def from_registry(schema: Schema) -> Node:
    known: dict[str, Node] = {}
    pending = [schema]
    for referrer in pending:  # breadth first, so that the nearest version of a type wins
        known = definitions_in(_with_full_names(json.loads(referrer.text), "")) | known
        pending += [r.schema for r in referrer.references if r.schema not in pending]
    return make_whole(_with_full_names(json.loads(schema.text), ""), known)


def make_whole(schema: Node, known: Mapping[str, Node]) -> Node:
    """A copy that defines each type where it is first used."""
    defined: set[str] = set()

    def visit(node: Node) -> Node:
        if isinstance(node, list):
            return [visit(branch) for branch in node]
        if isinstance(node, str):
            if node in PRIMITIVES or node in defined:
                return node
            if node not in known:
                raise ValueError(f"the type {node} is not defined")
            return visit(known[node])
        if node["type"] in NAMED:
            if node["name"] in defined:
                return node["name"]
            defined.add(node["name"])
        copy = dict(node)
        if "fields" in copy:
            copy["fields"] = [dict(field) for field in copy["fields"]]
        for holder, slot in slots_of(copy):
            holder[slot] = visit(holder[slot])
        return copy

    return visit(schema)


def slots_of(node: Node) -> list[tuple[Any, Any]]:
    """Where the schemas directly inside `node` are: each is `holder[slot]`."""
    if isinstance(node, str):
        return []
    if isinstance(node, list):
        return [(node, index) for index in range(len(node))]
    if node["type"] in RECORDS:
        return [(field, "type") for field in node["fields"]]
    slot = {"array": "items", "map": "values"}.get(node["type"])
    return [(node, slot)] if slot else []


def dicts_in(node: Node) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        yield node
    for holder, slot in slots_of(node):
        yield from dicts_in(holder[slot])


def definitions_in(schema: Node) -> dict[str, Node]:
    return {node["name"]: node for node in dicts_in(schema) if node["type"] in NAMED}


def kind_of(node: Node) -> str:
    """`union`, `record`, `long` and so on; for a reference, the name."""
    if isinstance(node, list):
        return "union"
    return node if isinstance(node, str) else str(node["type"])


def name_of(node: Node) -> str:
    """What a union calls this branch."""
    return str(node["name"]) if kind_of(node) in NAMED else kind_of(node)


def _with_full_names(node: Node, namespace: str) -> Node:
    """A copy that means the same wherever it is placed."""

    def full(name: str, space: str) -> str:
        if not space or "." in name:
            return name
        if len(space) > _LONGEST_NAMESPACE:
            raise ValueError(f"a namespace has more than {_LONGEST_NAMESPACE} characters")
        return f"{space}.{name}"

    if isinstance(node, list):
        return [_with_full_names(branch, namespace) for branch in node]
    if isinstance(node, str):
        return node if node in PRIMITIVES else full(node, namespace)
    try:
        if node["type"] not in (*PRIMITIVES, *NAMED, "array", "map"):
            return _with_full_names(node["type"], namespace)
        copy = {key: value for key, value in node.items() if not key.startswith("__")}
        if copy["type"] in NAMED:
            copy["name"] = full(copy["name"], copy.pop("namespace", namespace))
            namespace = copy["name"].rpartition(".")[0]
            if not namespace:
                copy["namespace"] = ""
        if copy["type"] in RECORDS:
            copy["fields"] = [dict(field) for field in copy["fields"]]
        for holder, slot in slots_of(copy):
            holder[slot] = _with_full_names(holder[slot], namespace)
    except KeyError as missing:
        raise ValueError(f"{node!r:.80} lacks {missing}") from None
    except TypeError, AttributeError:
        raise ValueError(f"{node!r:.80} is not a schema") from None
    return copy
