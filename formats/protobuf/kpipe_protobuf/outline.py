"""What a registry's schema imports and declares, found without a compiler."""

import base64
import binascii
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto

from kpipe.schemas import MessagePath

_TOKEN = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | ( "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*' | [\w.]+ | \S )""",
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True)
class Outline:
    imports: list[str]
    messages: dict[MessagePath, str]
    """Full names. In source text only written-out messages count, as in Java's client: the entry
    type that a compiler makes for a map would shift the indexes after it."""


def as_descriptor(text: str) -> FileDescriptorProto | None:
    """`None` for source text, which is never valid base64."""
    try:
        return FileDescriptorProto.FromString(base64.b64decode(text.encode(), validate=True))
    except binascii.Error:
        return None


def outline_of(text: str) -> Outline:
    if (file := as_descriptor(text)) is not None:
        return Outline(list(file.dependency), dict(messages_in(file.message_type, file.package)))
    tokens = [token for token in _TOKEN.findall(text) if token]
    package = ""
    imports = []
    messages: dict[MessagePath, str] = {}
    # For each open brace, the path of the message that it opened, if it opened one.
    scopes: list[MessagePath | None] = [()]
    counts: dict[MessagePath, int] = {}
    for keyword, name, token in zip(["", "", *tokens], ["", *tokens], tokens, strict=False):
        parent = scopes[-1]
        if token == "{" and keyword == "message" and parent is not None:
            path = (*parent, counts.get(parent, 0))
            counts[parent] = path[-1] + 1
            messages[path] = _join(messages.get(parent, ""), name)
            scopes.append(path)
        elif token == "{":
            scopes.append(None)
        elif token == "}" and parent != ():
            scopes.pop()
        elif parent == () and (keyword, token) == ("package", ";"):
            package = name
        elif parent == () and token[0] in "\"'" and "import" in (keyword, name):
            imports.append(token[1:-1])
    return Outline(imports, {path: _join(package, name) for path, name in messages.items()})


def messages_in(
    messages: Iterable[DescriptorProto], scope: str, parent: MessagePath = ()
) -> Iterator[tuple[MessagePath, str]]:
    for index, message in enumerate(messages):
        path, name = (*parent, index), _join(scope, message.name)
        if not message.options.map_entry:
            yield path, name
            yield from messages_in(message.nested_type, name, path)


def _join(scope: str, name: str) -> str:
    return f"{scope}.{name}" if scope else name
