"""Looks schemas up, with all that they refer to, and registers them."""

import re
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any
from urllib.parse import quote
from uuid import UUID
lazy from ssl import SSLContext

from kpipe import ConfigError, Format, Reject
from kpipe.schemas import CacheStats, FramedFormat, Reference, Schema
from kpipe_confluent_sr.cache import Background, Cache
from kpipe_confluent_sr.framing import Framed
lazy from kpipe_confluent_sr.rest import File, Rest, tls_context  # httpx is slow to import

Reply = dict[str, Any]

# A replica may not yet have a schema that was registered a moment ago.
NOT_FOUND_PAUSES_SECONDS = (0.1, 0.4)
_CONTEXT = re.compile(r":\.[^:]*:")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f]")


class SchemaRegistry:
    """A Confluent-compatible registry. Safe on any thread; building it connects to nothing.

    The look-up methods block. The formats that `frame` returns never do. With `serialized`, a
    look-up asks for Protobuf as descriptors, which need no compiler.
    """

    def __init__(
        self,
        url: str,
        *,
        username: str | None = None,
        password: str | None = None,
        token: str | Callable[[], str] | None = None,
        headers: Mapping[str, str] | None = None,
        ca_file: File | None = None,
        cert_file: File | None = None,
        key_file: File | None = None,
        key_password: str | None = None,
        ssl_context: SSLContext | None = None,
        context: str | None = None,
        id_in_header: bool = False,
        timeout: float | timedelta = 10,
    ) -> None:
        if (username is None) != (password is None):
            raise ConfigError("Give the registry both username and password, or neither.")
        if ssl_context and (ca_file or cert_file):
            raise ConfigError("Give the registry ssl_context or TLS files, not both.")
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        if not seconds > 0:
            raise ConfigError(f"The registry's timeout must be above 0, not {timeout!r}.")
        basic = None if username is None or password is None else (username, password)
        tls = ssl_context or tls_context(ca_file, cert_file, key_file, key_password)
        self._rest = Rest(url, basic, token, headers or {}, tls, seconds)
        self._context = f":.{name}:" if (name := (context or "").strip(":.")) else ""
        self.id_in_header = id_in_header
        self.replies: Cache[Reply] = Cache()
        self.background = Background()

    def __repr__(self) -> str:
        return f"SchemaRegistry({self._rest.url!r})"

    def frame[T](
        self,
        format: Format[T],
        /,
        *,
        key: bool = False,
        subject: str | None = None,
        auto_register: bool = False,
    ) -> FramedFormat[T]:
        return Framed(self, format, key, subject, auto_register)

    def cache_stats(self) -> CacheStats:
        return CacheStats(self.replies.hits, self.replies.misses, len(self.replies.values))

    def by_id(self, schema_id: int, *, serialized: bool = False) -> Schema:
        # Ids are unique only within a context, which this call takes in the place of a subject.
        query = {"subject": self._context} if self._context else {}
        reply = self._get(f"/schemas/ids/{schema_id:d}", query, serialized)
        return self._resolve(reply | {"id": schema_id}, self._context, serialized, {})

    def by_guid(self, guid: UUID | str, *, serialized: bool = False) -> Schema:
        reply = self._get(f"/schemas/guids/{_segment(guid)}", {}, serialized)
        return self._resolve(reply | {"guid": str(guid)}, self._context, serialized, {})

    def by_subject(
        self, subject: str, version: int | str = "latest", *, serialized: bool = False
    ) -> Schema:
        """`latest` is looked up once, and stays the same for as long as this object lives."""
        subject = _qualify(subject, self._context)
        reply = self._get(_version_path(subject, version), {}, serialized)
        return self._resolve(reply, _context_of(subject), serialized, {})

    def register(self, subject: str, schema: Schema) -> Schema:
        """Registers `schema`, and first each reference under its own name as the subject."""
        reply = self._register(_qualify(subject, self._context), schema)
        return Schema(schema.type, schema.text, schema.references, reply["id"], reply.get("guid"))

    def _register(self, subject: str, schema: Schema, *, needs_version: bool = False) -> Reply:
        def post() -> Reply:
            references = []
            for reference in schema.references:
                name = _qualify(reference.name, _context_of(subject))
                version = self._register(name, reference.schema, needs_version=True)["version"]
                references.append({"name": reference.name, "subject": name, "version": version})
            body = {"schema": schema.text, "schemaType": schema.type, "references": references}
            path = f"/subjects/{_segment(subject)}"
            reply = self._rest.call(f"{path}/versions", {}, body)
            return self._rest.call(path, {}, body) if needs_version else reply

        return self.replies.get((subject, schema, needs_version), post)

    def _get(self, path: str, query: dict[str, str], serialized: bool) -> Reply:
        def fetch() -> Reply:
            if serialized:
                reply = self._get_patiently(path, query | {"format": "serialized"})
                # Some servers send a descriptor's raw bytes, mangled into a JSON string.
                if not _CONTROL_CHARACTER.search(reply["schema"]):
                    return reply
            return self._get_patiently(path, query)

        return self.replies.get((path, *query.items(), serialized), fetch)

    def _get_patiently(self, path: str, query: dict[str, str]) -> Reply:
        for pause in NOT_FOUND_PAUSES_SECONDS:
            try:
                return self._rest.call(path, query)
            except Reject:
                time.sleep(pause)
        return self._rest.call(path, query)

    def _resolve(
        self, reply: Reply, context: str, serialized: bool, seen: dict[str, Schema | None]
    ) -> Schema:
        """`seen` has each referenced version, as `None` while its own references are resolved."""
        _refuse_encryption(reply)
        references = []
        for reference in reply.get("references") or ():
            subject = _qualify(reference["subject"], context)
            path = _version_path(subject, reference["version"])
            if path not in seen:
                seen[path] = None
                found = self._get(path, {"deleted": "true"}, serialized)
                seen[path] = self._resolve(found, _context_of(subject), serialized, seen)
            if (schema := seen[path]) is None:
                raise Reject(f"The references of subject {subject!r} lead back to itself.")
            references.append(Reference(reference["name"], schema))
        kind = reply.get("schemaType") or _unstated_type(reply["schema"])
        return Schema(kind, reply["schema"], tuple(references), reply.get("id"), reply.get("guid"))


def _unstated_type(text: str) -> str:
    """Confluent leaves the type out for Avro alone; Apicurio 2 for every look-up by id."""
    if not text.lstrip().startswith(("{", "[", '"')):
        return "PROTOBUF"
    return "JSON" if '"$schema"' in text else "AVRO"


def _refuse_encryption(reply: Reply) -> None:
    rules = reply.get("ruleSet") or {}
    for rule in [*(rules.get("domainRules") or ()), *(rules.get("encodingRules") or ())]:
        if str(rule.get("type")).startswith("ENCRYPT") and not rule.get("disabled"):
            raise ConfigError(
                f"Schema {reply.get('id') or reply.get('guid')} has the encryption rule "
                f"{rule.get('name')!r}. kpipe does not run such rules, and would deliver "
                "ciphertext or write plain text. Read the topic as bytes, with Confluent's "
                "deserializer in a step."
            )


def _context_of(subject: str) -> str:
    return found[0] if (found := _CONTEXT.match(subject)) else ""


def _qualify(subject: str, context: str) -> str:
    return subject if _context_of(subject) else context + subject


def _version_path(subject: str, version: int | str) -> str:
    return f"/subjects/{_segment(subject)}/versions/{_segment(version)}"


def _segment(value: object) -> str:
    text = quote(str(value), safe="")
    return text if text.strip(".") else text.replace(".", "%2E")
