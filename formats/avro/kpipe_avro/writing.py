"""Writes a value only if it will read back as the same value.

Left alone, fastavro turns 1.9 into 1 and "false" into true, drops a misspelt field, reads a naive
time in the machine's zone, and picks the first of two records that look alike. Its `validate` sees
only some of that. So each schema becomes a tree of checks, which also names each union's branch.
"""

from collections.abc import Callable, Mapping
from io import BytesIO
from typing import Any

from fastavro import schemaless_writer

from kpipe import Reject
from kpipe_avro.decoder import read_long
from kpipe_avro.parsed import BOX_FIELD, Parsed, logical_type_of
from kpipe_avro.scalars import Check, Mismatch, scalar_check, wrong
from kpipe_avro.schema import RECORDS, Node, kind_of, name_of


class _Ambiguous(Mismatch):
    pass


def encoder(schema: Node) -> Callable[[Any], bytes]:
    parsed = Parsed(schema)
    root, boxed = parsed.root, parsed.boxed
    check = _Checks(parsed).of(parsed.top)

    def encode(value: Any) -> bytes:
        stream = BytesIO()
        try:
            checked = check(value)
            schemaless_writer(stream, root, {BOX_FIELD: checked} if boxed else checked)
        except Mismatch as error:
            raise Reject(f"Not writable as Avro: value{error.path} {error.problem}.") from None
        except Exception as error:
            raise Reject(f"Not writable as Avro: {error!s:.300}.") from error
        return stream.getvalue()

    return encode


def body_encoder(schema: Node) -> Callable[[Any], bytes]:
    """For registry framing, in which top-level bytes have no length."""
    encode = encoder(schema)
    if kind_of(schema) != "bytes":
        return encode
    return lambda value: (data := encode(value))[read_long(data, 0)[1] :]


class _Checks:
    def __init__(self, schema: Parsed) -> None:
        self._schema = schema
        self._records: dict[str, Check] = {}

    def of(self, node: Node) -> Check:
        node = self._schema.definition(node)
        kind = kind_of(node)
        if kind in RECORDS:
            return self._records.get(node["name"]) or self._record(node)
        if kind == "union":
            return self._union([self._schema.definition(branch) for branch in node])
        if kind == "array":
            return _array(self.of(node["items"]))
        if kind == "map":
            return _map(self.of(node["values"]))
        return scalar_check(node)

    def _record(self, node: Node) -> Check:
        fields: list[tuple[str, Check, Node]] = []
        known = {"-type", *(field["name"] for field in node["fields"])}

        def check(value: Any) -> Any:
            if not isinstance(value, (dict, Mapping)):
                raise wrong(f"a dict ({node['name']})", value)
            if not known.issuperset(value):
                extra = next(key for key in value if key not in known)
                raise Mismatch(f"has the field {extra!r:.40}, which {node['name']} lacks")
            checked = {}
            try:
                for name, check_field, field in fields:
                    if name in value:
                        checked[name] = check_field(value[name])
                    elif "default" in field:
                        default = self._schema.default(field["default"], field["type"])
                        checked[name] = check_field(default)
                    else:
                        raise Mismatch("is missing, and has no default")
            except Mismatch as error:
                error.path = f".{name}{error.path}"
                raise
            return checked

        self._records[node["name"]] = check  # first, as a record may contain itself
        fields += [(field["name"], self.of(field["type"]), field) for field in node["fields"]]
        return check

    def _union(self, branches: list[Node]) -> Check:
        branches = sorted(branches, key=_preference)
        checks = {name_of(branch): self.of(branch) for branch in branches}
        records = {name_of(b): len(b["fields"]) for b in branches if kind_of(b) in RECORDS}
        wanted = " or ".join(checks)
        not_null = [name for name in checks if name != "null"]

        def check(value: Any) -> Any:
            if value is None and "null" in checks:
                return "null", None
            if named := _named_branch(value, checks):
                return named[0], checks[named[0]](named[1])
            if len(not_null) == 1:
                return not_null[0], checks[not_null[0]](value)
            matches: list[tuple[str, Any]] = []
            for name in not_null:
                if matches and name not in records:
                    break
                try:
                    matches.append((name, checks[name](value)))
                except _Ambiguous:
                    raise
                except Mismatch:
                    continue
                if name not in records:
                    break
            if not matches:
                raise wrong(wanted, value)
            if len(matches) > 1:
                exact = [match for match in matches if records[match[0]] == len(value)]
                if len(exact) != 1:
                    raise _Ambiguous(
                        f"fits {' and '.join(name for name, _ in matches)}. Say which, as "
                        "(name, value); to read values in that form, set union_names=True"
                    )
                return exact[0]
            return matches[0]

        return check


def _named_branch(value: Any, names: Mapping[str, object]) -> tuple[str, Any] | None:
    if isinstance(value, dict) and "-type" in value:
        if value["-type"] not in names:
            raise Mismatch(f"has the -type {value['-type']!r:.40}, not {' or '.join(names)}")
        return value["-type"], value
    is_pair = isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str)
    return value if is_pair and value[0] in names else None


def _preference(branch: Node) -> int:
    """Branches that keep a value as it is come before those that would convert it."""
    if logical_type_of(branch):
        return 2
    return {"record": 0, "error": 0, "double": 3, "float": 4}.get(kind_of(branch), 1)


def _array(check_item: Check) -> Check:
    def check(value: Any) -> Any:
        if not isinstance(value, (list, tuple)):
            raise wrong("a list", value)
        checked = []
        try:
            for item in value:
                checked.append(check_item(item))
        except Mismatch as error:
            error.path = f"[{len(checked)}]{error.path}"
            raise
        return checked

    return check


def _map(check_item: Check) -> Check:
    def check(value: Any) -> Any:
        if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
            raise wrong("a dict with text keys", value)
        checked = {}
        try:
            for key, item in value.items():
                checked[key] = check_item(item)
        except Mismatch as error:
            error.path = f"[{key!r:.40}]{error.path}"
            raise
        return checked

    return check
