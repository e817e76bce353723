"""Avro's rules for which part of a reader's schema takes what a writer wrote."""

from collections.abc import Callable, Sequence
from typing import Any

from kpipe_avro.schema import NAMED, RECORDS, Node, kind_of

PROMOTIONS: dict[tuple[str, str], Callable[[Any], Any] | None] = {
    ("int", "long"): None,
    ("int", "float"): float,
    ("int", "double"): float,
    ("long", "float"): float,
    ("long", "double"): float,
    ("float", "double"): None,
    ("string", "bytes"): str.encode,
    ("bytes", "string"): bytes.decode,
}


class Unresolvable(Exception):
    """The reader's schema has no place for a value."""


def counterpart(written: Node, branches: Sequence[Node]) -> Node:
    """The branch that takes `written`, or `None`. All are definitions, and none is a union."""
    kind = kind_of(written)
    alike = [b for b in branches if kind_of(b) in (RECORDS if kind in RECORDS else (kind,))]
    if kind in NAMED:
        alike = [branch for branch in alike if branch.get("size") == written.get("size")]
        name, short_name = written["name"], _short(written["name"])
        candidates = [
            *(b for b in alike if name in _full_names(b)),
            *(b for b in alike if short_name in (_short(b["name"]), *b.get("aliases", ()))),
        ]
    else:
        candidates = [*alike, *(b for b in branches if (kind, kind_of(b)) in PROMOTIONS)]
    return candidates[0] if candidates else None


def field_counterparts(written: Node, wanted: Node) -> dict[str, Node]:
    """The reader's fields, by the names that the writer has for them."""
    unclaimed = {field["name"] for field in written["fields"]}
    found = {field["name"]: field for field in wanted["fields"] if field["name"] in unclaimed}
    for field in wanted["fields"]:
        aliases = [a for a in field.get("aliases", ()) if a in unclaimed and a not in found]
        if aliases and field["name"] not in unclaimed:
            found[aliases[0]] = field
    return found


def _short(name: str) -> str:
    return name.rpartition(".")[2]


def _full_names(named: Node) -> list[str]:
    """An alias that has no namespace is in its type's."""
    space = named["name"].removesuffix(_short(named["name"]))
    return [named["name"], *(a if "." in a else space + a for a in named.get("aliases", ()))]
