"""Compiles a writer's schema and a reader's into one Python function that reads a value.

Every choice that the schemas settle is made here, once, so the function is about twice as quick as
fastavro's reader, which makes them again for each value. Of a schema, only the names of fields
enter the source, as literals. Everything else is handed over as a constant.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from io import BytesIO
from itertools import count
from struct import Struct
from typing import Any

from fastavro import schemaless_reader

from kpipe_avro.parsed import BOX_FIELD, Parsed, converter_of, logical_type_of
from kpipe_avro.resolution import PROMOTIONS, Unresolvable, counterpart, field_counterparts
from kpipe_avro.schema import NAMED, RECORDS, Node, kind_of, name_of

Decoder = Callable[[bytes, int], tuple[Any, int]]
"""Reads at a position, and returns the value and its end. If the data is cut short, that end is
beyond it, or the call raises `IndexError`, `EOFError` or `struct.error`."""

Lines = list[str]

_MOST_NESTED = 6  # Python refuses a function with 20 loops inside each other
_MOST_IN_PLACE = 500  # compiling takes 40 kB for each, and a container file brings any schema
_MOST_TYPES = 50_000  # seconds of compiling


class Damaged(Exception):
    """The schema's writer cannot have made these bytes."""


def _read_size(data: bytes, at: int) -> tuple[int, int]:
    size, at = read_long(data, at)
    if size < 0:
        raise Damaged("a length or an index is negative")
    return size, at


_LONGS = Parsed({"type": "array", "items": "long"}).root


def _read_longs(data: bytes, at: int) -> tuple[list[int], int]:
    """fastavro costs more to start, but reads a number of several bytes in half the time."""
    stream = BytesIO(data)
    stream.seek(at)
    box: Any = schemaless_reader(stream, _LONGS)
    return box[BOX_FIELD], stream.tell()


_GLOBALS = {
    "read_longs": _read_longs,
    "read_size": _read_size,
    "unpack_float": Struct("<f").unpack_from,
    "unpack_double": Struct("<d").unpack_from,
    # Look-ups are quicker than shifts: each number of up to two bytes, and what a byte adds to a
    # longer one at each place.
    "SHORT": [(zigzag >> 1) ^ -(zigzag & 1) for zigzag in range(1 << 14)],
    "POSITIVE": [[(byte & 127) << 7 * place >> 1 for byte in range(256)] for place in range(10)],
    "NEGATIVE": [[-(byte & 127) << 7 * place >> 1 for byte in range(256)] for place in range(10)],
    "Damaged": Damaged,
    "Unresolvable": Unresolvable,
}

# In the source, `data` is read at `at`, and `n` and `byte` are scratch.
_SIZE = [
    "if (n := data[at]) & 129: n, at = read_size(data, at)",
    "else: n >>= 1; at += 1",
]
_LONG = [
    "if (n := data[at]) < 128: {0} = SHORT[n]; at += 1",
    "elif (byte := data[at + 1]) < 128: {0} = SHORT[byte * 128 + n - 128]; at += 2",
    "else:",
    " {0} = 0",
    " for worth in NEGATIVE if n & 1 else POSITIVE:",
    "  {0} += worth[byte := data[at]]; at += 1",
    "  if byte < 128: break",
    " else: raise Damaged('a number has more than ten bytes')",
]
_PRIMITIVES = {
    "null": ["{0} = None"],
    "boolean": ["{0} = data[at] != 0; at += 1"],
    "int": _LONG,
    "long": _LONG,
    "float": ["{0}, = unpack_float(data, at); at += 4"],
    "double": ["{0}, = unpack_double(data, at); at += 8"],
    "bytes": [*_SIZE, "{0} = data[at : (at := at + n)]"],
    "string": [*_SIZE, "{0} = data[at : (at := at + n)].decode()"],
}


def compile_decoder(writer: Parsed, reader: Parsed, union_names: bool) -> Decoder:
    source = _Source(writer, reader, union_names)
    decoder: Decoder = source.globals[source.function(writer.top, reader.top)]
    return decoder


class _Source:
    """Each method gives the lines that read `written` as `wanted`, `into` a variable.

    A value that the reader does not want (`None`) is stepped over. Where the schemas disagree, the
    lines raise, so that only the values which get there fail.
    """

    def __init__(self, writer: Parsed, reader: Parsed, union_names: bool) -> None:
        self.globals: dict[str, Any] = dict(_GLOBALS)
        self._writer, self._reader, self._union_names = writer, reader, union_names
        self._names = map("v{}".format, count())
        self._functions: dict[tuple[object, ...], str] = {}
        self._inlined: set[str] = set()
        self._types = 0  # so far, counting each use of a name
        self._field = "it"  # the one being read, for errors

    def function(self, written: Node, wanted: Node) -> str:
        """Defines a `Decoder` in `globals`, and returns its name."""
        pair = tuple(node if isinstance(node, str) else id(node) for node in (written, wanted))
        if pair not in self._functions:
            name = self._functions[pair] = next(self._names)  # first, as it may call itself
            body = [*self._in_place(written, wanted, "value", 0), "return value, at"]
            text = "\n".join([f"def {name}(data, at):", *_indented(body)])
            exec(compile(text, "<Avro decoder>", "exec"), self.globals)
        return self._functions[pair]

    def _value(self, written: Node, wanted: Node, into: str, depth: int) -> Lines:
        """A named type is written out where it is first used, and called from anywhere else."""
        self._types += 1
        if self._types > _MOST_TYPES:
            raise ValueError(f"it has more than {_MOST_TYPES:,} fields and branches")
        written = self._writer.definition(written)
        is_repeat = kind_of(written) in NAMED and written["name"] in self._inlined
        if is_repeat or depth > _MOST_NESTED or self._types > _MOST_IN_PLACE:
            # By the reader's branch, so that one function serves every union that has it.
            taker = is_repeat and wanted is not None and self._counterpart(written, wanted)
            function = self.function(written, taker or self._reader.definition(wanted))
            return [f"{into}, at = {function}(data, at)"]
        return self._in_place(written, wanted, into, depth)

    def _in_place(self, written: Node, wanted: Node, into: str, depth: int) -> Lines:
        kind = kind_of(written)
        if kind == "union":
            return self._union(written, wanted, into, depth)
        if wanted is not None and (wanted := self._counterpart(written, wanted)) is None:
            return self._refusal(f"{self._field} cannot take a {name_of(written)}")
        if kind in NAMED:
            self._inlined.add(written["name"])
        if kind in RECORDS:
            return self._record(written, wanted, into, depth)
        if kind in ("array", "map"):
            return self._collection(written, wanted, into, depth)
        if kind == "enum":
            return self._enum(written, wanted, into)
        return self._scalar(written, wanted, into)

    def _scalar(self, written: Node, wanted: Node, into: str) -> Lines:
        kind = kind_of(written)
        if kind == "fixed":
            lines = [
                f"{into} = data[at : (at := at + {self._constant(written['size'])})]",
                "if at > len(data): raise IndexError",  # a slice never does
            ]
        else:
            template = _PRIMITIVES["bytes" if kind == "string" and wanted is None else kind]
            lines = [line.format(into) for line in template]
        if wanted is None:
            return lines
        # The reader says whether to convert. The writer has the unit or scale of the bytes.
        if logical_type_of(written) and logical_type_of(wanted):
            steps = [converter_of(written)]
        else:
            steps = [PROMOTIONS.get((kind, kind_of(wanted))), converter_of(wanted)]
        return [*lines, *(f"{into} = {self._constant(step)}({into})" for step in steps if step)]

    def _enum(self, written: Node, wanted: Node, into: str) -> Lines:
        wanted = wanted or written
        known = set(wanted["symbols"])
        symbols = [name if name in known else wanted.get("default") for name in written["symbols"]]
        lacks = self._constant(f"its enum {wanted['name']} lacks ")
        return [
            *_SIZE,
            f"if n >= {len(symbols)}: raise Damaged(f'an enum has no symbol {{n}}')",
            f"if ({into} := {self._constant(symbols)}[n]) is None:",
            f" raise Unresolvable({lacks} + {self._constant(written['symbols'])}[n])",
        ]

    def _record(self, written: Node, wanted: Node, into: str, depth: int) -> Lines:
        counterparts = field_counterparts(written, wanted) if wanted else {}
        lines: Lines = []
        values: dict[str, str] = {}
        outer = self._field
        for field in written["fields"]:
            self._field = f"its field {field['name']}"
            variable, taker = next(self._names), counterparts.get(field["name"])
            lines += self._value(field["type"], taker and taker["type"], variable, depth)
            if taker:
                values[taker["name"]] = variable
        self._field = outer
        for field in wanted["fields"] if wanted else ():
            if field["name"] in values:
                continue
            if "default" not in field:
                return self._refusal(f"{wanted['name']} has no default for {field['name']}")
            values[field["name"]] = self._default(field)
        members = ", ".join(f"{str(name)!r}: {value}" for name, value in values.items())
        return [*lines, f"{into} = {{{members}}}"]

    def _default(self, field: Node) -> str:
        """No two records share a list or a dict, and a bad default fails only where it is used."""
        make = partial(self._reader.default, field["default"], field["type"])
        with suppress(Exception):
            if not isinstance(value := make(), list | dict):
                return self._constant(value)
        return f"{self._constant(make)}()"

    def _collection(self, written: Node, wanted: Node, into: str, depth: int) -> Lines:
        is_map = kind_of(written) == "map"
        slot, key, item = "values" if is_map else "items", next(self._names), next(self._names)
        each = self._value(written[slot], wanted and wanted[slot], item, depth + 1)
        is_plain_numbers = not is_map and each == self._scalar("long", None, item)
        if is_map:
            each = [*self._scalar("string", wanted and "string", key), *each]
        each.append(f"{into}[{key}] = {item}" if is_map else f"{into}.append({item})")
        block = [
            *self._scalar("long", None, "size"),
            "if not size: break",
            "if size < 0: size = -size; at = read_size(data, at)[1]",  # its length in bytes follows
            "if size > len(data) - at: raise IndexError",  # every item takes a byte
            "for _ in range(size):",
            *_indented(each),
        ]
        lines = [f"{into} = {{}}" if is_map else f"{into} = []", "while True:", *_indented(block)]
        if is_plain_numbers:  # a count that takes two bytes is 64 or more
            return [
                f"if data[at] > 127: {into}, at = read_longs(data, at)",
                "else:",
                *_indented(lines),
            ]
        return lines

    def _union(self, written: Node, wanted: Node, into: str, depth: int) -> Lines:
        branches = [self._writer.definition(branch) for branch in written]
        has_names = self._union_names and sum(kind_of(b) in NAMED for b in branches) > 1
        cases = []
        for index, branch in enumerate(branches):
            # A search for each branch would take the square of the union's width.
            offered = branch if wanted is written else wanted
            lines = self._value(branch, offered, into, depth + 1)
            if has_names and kind_of(branch) in NAMED:
                taker = isinstance(offered, list) and self._counterpart(branch, offered)
                lines.append(f"{into} = {self._constant(name_of(taker or branch))}, {into}")
            cases += [f"case {index}:", *_indented(lines)]
        cases.append("case _: raise Damaged(f'a union has no branch {n}')")
        return [*_SIZE, "match n:", *_indented(cases)]

    def _counterpart(self, written: Node, wanted: Node) -> Node:
        if self._reader.definition(wanted) is written:
            return written
        branches = wanted if isinstance(wanted, list) else [wanted]
        return counterpart(written, [self._reader.definition(branch) for branch in branches])

    def _refusal(self, problem: str) -> Lines:
        return [f"raise Unresolvable({self._constant(problem)})"]

    def _constant(self, value: object) -> str:
        name = next(self._names)
        self.globals[name] = value
        return name


def _indented(lines: Lines) -> Lines:
    return [f" {line}" for line in lines]


read_long = compile_decoder(Parsed("long"), Parsed("long"), union_names=False)
