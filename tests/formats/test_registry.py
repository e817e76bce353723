"""The resolver and its framing, against the stand-in."""

import base64
import logging
import ssl
import traceback
from contextlib import suppress
from uuid import UUID

import pytest
import trustme

from kpipe import ConfigError, NotReady, Reject, Unavailable
from kpipe.plugins import resolve
from kpipe.schemas import FramedFormat, SchemaResolver
from kpipe_avro import Avro
from kpipe_confluent_sr import SchemaRegistry
from tests.bed.registry import StandInRegistry
from tests.bed.waiting import wait_until
from tests.formats.samples import prefix, read, record, settled, type_name, write

ORDER = record(id="long")
SEVEN = prefix(1) + b"\x0e"
HEADER = "__value_schema_id"


def guid_mark(schema_id):
    return b"\1" + UUID(int=schema_id).bytes


def test_it_is_found_by_name_and_connects_to_nothing_when_built(stand_in):
    resolver = resolve("schema_resolvers", "confluent", url=stand_in.url)
    assert isinstance(resolver, SchemaResolver)
    assert isinstance(resolver.frame(Avro()), FramedFormat)
    assert stand_in.requests == []


def test_mixed_versions_are_each_read_with_their_writers_schema(stand_in, resolver):
    stand_in.add("orders-value", record(a="long"))
    stand_in.add("orders-value", record(a="long", b="long"))
    stand_in.add("orders-value", record(b="long", a="long"))
    records = [prefix(1) + b"\x02", prefix(2) + b"\x02\x04", prefix(3) + b"\x04\x02"] * 5
    as_written = resolver.frame(Avro())
    as_wanted = resolver.frame(Avro(record(a="long", b=("long", 2))))
    both = {"a": 1, "b": 2}
    assert [read(as_written, data) for data in records] == [{"a": 1}, both, both] * 5
    assert [read(as_wanted, data) for data in records] == [both] * 15
    assert stand_in.requests == [f"/schemas/ids/{n}" for n in (1, 2, 3)]
    stats = resolver.cache_stats()
    assert (stats.misses, stats.size) == (3, 3)
    assert stats.hits >= 30


def test_a_slow_registry_blocks_no_caller_and_gets_one_request(stand_in, resolver):
    stand_in.add("orders-value", ORDER)
    stand_in.answering.clear()
    formats = [resolver.frame(Avro()), resolver.frame(Avro(ORDER))]
    for framed in formats * 50:
        with pytest.raises(NotReady) as raised:
            framed.decode_record(SEVEN, "orders", ())
        assert not raised.value.future.cancel()
    stand_in.answering.set()
    assert [read(framed, SEVEN) for framed in formats] == [{"id": 7}] * 2
    assert len(stand_in.requests) == 1


def test_a_bare_union_of_references_decodes_every_branch(stand_in, resolver):
    stand_in.add("id/v1", record("shop.Id", n="long"))
    for name in "Created", "Deleted":
        stand_in.add(name, record(f"shop.{name}", id="Id"), references=[("shop.Id", "id/v1", 1)])
    names = ["shop.Created", "shop.Deleted"]
    union = stand_in.add("orders-value", names, references=[(n, n[5:], 1) for n in names])
    framed = resolver.frame(Avro())
    for name in names:
        data = write(framed, (name, {"id": {"n": 7}}))
        assert (type_name(framed, data), read(framed, data)) == (name, {"id": {"n": 7}})
    assert stand_in.requests.count("/subjects/id%2Fv1/versions/1?deleted=true") == 1
    with pytest.raises(Reject, match="no branch -1"):
        type_name(framed, prefix(union) + b"\x01\x0e")


def test_a_new_version_of_a_reference_leaves_old_schemas_alone(stand_in, resolver):
    framed = resolver.frame(Avro())
    ids = {}
    for version, field in enumerate(["old", "new"], 1):
        stand_in.add("id", record("shop.Id", **{field: "long"}))
        ids[field] = stand_in.add("a", record(id="Id"), references=[("shop.Id", "id", version)])
    for field in "old", "new", "old":
        assert read(framed, prefix(ids[field]) + b"\x0e") == {"id": {field: 7}}


def test_circular_references_are_rejected(stand_in, resolver):
    stand_in.add("a", ORDER, references=[("a", "a", 1)])
    with pytest.raises(Reject, match="lead back"):
        read(resolver.frame(Avro()), SEVEN)


def test_the_last_header_wins_and_a_null_one_means_the_prefix(stand_in, resolver):
    stand_in.add("a", ORDER)
    stand_in.add("b", {"type": "fixed", "name": "Six", "size": 6})
    values, keys = resolver.frame(Avro()), resolver.frame(Avro(), key=True)
    for _ in "cold", "warm":
        assert read(values, SEVEN, [(HEADER, guid_mark(2)), (HEADER, None)]) == {"id": 7}
        assert read(values, SEVEN, [(HEADER, guid_mark(1)), (HEADER, guid_mark(2))]) == SEVEN
        assert read(values, b"\x0e", [(HEADER, prefix(1))]) == {"id": 7}
        assert read(values, guid_mark(1) + b"\x0e") == {"id": 7}
        assert read(keys, SEVEN, [(HEADER, guid_mark(2))]) == {"id": 7}
        assert read(keys, SEVEN, [("__key_schema_id", guid_mark(2))]) == SEVEN


def test_writing_uses_the_subjects_newest_schema_and_drops_a_stale_header(stand_in, resolver):
    for subject in "orders-value", "orders-value", "orders-key", "other":
        stand_in.add(subject, ORDER)
    headers = [(HEADER, guid_mark(9)), ("trace", b"1")]
    written = settled(resolver.frame(Avro()).encode_record, {"id": 7}, "orders", headers)
    assert written == (prefix(2) + b"\x0e", [("trace", b"1")])
    assert write(resolver.frame(Avro(), key=True), {"id": 7})[:5] == prefix(3)
    assert write(resolver.frame(Avro(), subject="other"), {"id": 7})[:5] == prefix(4)


def test_a_schema_is_registered_only_when_asked(stand_in, resolver):
    with pytest.raises(ConfigError, match=r"'orders-value'.*auto_register=True"):
        write(resolver.frame(Avro(ORDER)), {"id": 7})
    assert set(stand_in.requests) == {"/subjects/orders-value/versions/latest"}
    assert write(resolver.frame(Avro(ORDER), auto_register=True), {"id": 7}) == SEVEN
    stand_in.fault = 409, {"error_code": 40901, "message": "Incompatible"}
    with pytest.raises(ConfigError, match="Incompatible"):
        write(resolver.frame(Avro(record()), auto_register=True), {})


def test_what_cannot_be_framed_is_refused_when_built(resolver):
    with pytest.raises(ConfigError, match="schema of its own"):
        resolver.frame(Avro(), auto_register=True)
    with pytest.raises(ConfigError, match="no use for a registry"):
        resolver.frame(Avro(container=True))


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"\x0e", "registry framing starts with 00"),
        (b"", "is empty"),
        (SEVEN + b"more", "schema 1, which its registry framing names"),
        (prefix(2), "it is JSON, and the format is AVRO"),
    ],
)
def test_bytes_in_another_framing_are_rejected_with_a_hint(stand_in, resolver, data, said):
    stand_in.add("a", ORDER)
    stand_in.add("b", {}, "JSON")
    with pytest.raises(Reject, match=said):
        read(resolver.frame(Avro()), data)


def test_an_unknown_id_is_retried_briefly_and_then_rejected_from_memory(stand_in, resolver):
    framed = resolver.frame(Avro())
    for _ in range(20):
        with pytest.raises(Reject, match=r"Schema 1 .*404.*registry framing"):
            read(framed, SEVEN)
    assert len(stand_in.requests) == 3


def test_delivery_goes_on_after_an_outage(stand_in, resolver):
    stand_in.add("a", ORDER)
    framed = resolver.frame(Avro())
    stand_in.stop()
    with pytest.raises(Unavailable, match="cannot be reached"):
        read(framed, SEVEN)
    stand_in.start()

    def attempt():
        with suppress(Unavailable):
            return read(framed, SEVEN)

    assert wait_until(attempt) == {"id": 7}
    stand_in.stop()
    assert read(framed, SEVEN) == {"id": 7}


def test_a_silent_registry_is_an_outage(stand_in):
    stand_in.answering.clear()
    with pytest.raises(Unavailable, match="Timeout"):
        SchemaRegistry(stand_in.url, timeout=0.05).by_id(1)


@pytest.mark.parametrize(
    ("status", "body", "error"),
    [
        *((status, {"error_code": 50001}, Unavailable) for status in (408, 429, 500, 503)),
        (401, {}, ConfigError),
        (403, {}, ConfigError),
        (404, {"error_code": 404}, ConfigError),
        (302, "", ConfigError),
        (200, "<html>", ConfigError),
    ],
)
def test_each_answer_is_put_down_to_its_cause(stand_in, resolver, status, body, error):
    stand_in.fault = status, body
    with pytest.raises(error, match=f"answered {status}"):
        read(resolver.frame(Avro()), SEVEN)
    with pytest.raises(error, match=f"answered {status}"):
        write(resolver.frame(Avro()), {})


def test_retry_after_is_passed_on(stand_in, resolver):
    stand_in.fault = 429, {}, {"Retry-After": "3"}
    for _ in "asked", "remembered":
        with pytest.raises(Unavailable) as raised:
            resolver.by_id(1)
        assert raised.value.retry_after == 3


def test_credentials_that_stop_working_are_an_outage(stand_in):
    tokens = iter(["first", "second"])
    resolver = SchemaRegistry(stand_in.url, token=lambda: next(tokens), headers={"pool": "p-1"})
    resolver.by_id(stand_in.add("a", ORDER))
    stand_in.fault = 401, {}
    with pytest.raises(Unavailable, match="credentials"):
        resolver.by_id(2)
    assert stand_in.last_headers["Authorization"] == "Bearer second"
    assert stand_in.last_headers["pool"] == "p-1"
    with pytest.raises(Unavailable, match="token function"):
        resolver.by_id(3)


def test_a_password_is_sent_and_never_shown(stand_in, caplog):
    caplog.set_level(logging.DEBUG)
    secret = "s3cret"
    stand_in.fault = 500, {"message": f"bad {secret}"}
    url = stand_in.url.replace("//", f"//me:{secret}@")
    basic = base64.b64encode(f"me:{secret}".encode()).decode()
    shown = []
    for resolver in (
        SchemaRegistry(url),
        SchemaRegistry(stand_in.url, username="me", password=secret),
    ):
        with pytest.raises(Unavailable) as raised:
            resolver.by_id(1)
        assert stand_in.last_headers["Authorization"] == f"Basic {basic}"
        shown += [repr(resolver), *traceback.format_exception(raised.value)]
    for options in [
        {"url": url.removeprefix("http://")},
        {"url": url.replace("@", "/@")},
        {"url": stand_in.url, "token": f"{secret}\n"},
    ]:
        with pytest.raises(ConfigError) as raised:
            SchemaRegistry(**options)
        shown += traceback.format_exception(raised.value)
    assert secret not in f"{shown} {caplog.text}"
    assert basic not in f"{shown} {caplog.text}"


def test_a_private_ca_and_a_client_certificate(tmp_path):
    ca = trustme.CA()
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    ca.issue_cert("127.0.0.1").configure_cert(tls)
    ca.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    files = {"ca_file": tmp_path / "ca.pem", "cert_file": tmp_path / "client.pem"}
    ca.cert_pem.write_to_path(files["ca_file"])
    ca.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(files["cert_file"])
    with StandInRegistry(tls) as registry:
        registry.add("a", ORDER)
        assert SchemaRegistry(registry.url, **files).by_id(1).type == "AVRO"
        with pytest.raises(ConfigError, match="ca_file"):
            SchemaRegistry(registry.url).by_id(1)
        with pytest.raises(ConfigError, match=r"missing\.pem"):
            SchemaRegistry(registry.url, ca_file=tmp_path / "missing.pem")


def test_a_context_qualifies_ids_subjects_and_references(stand_in):
    stand_in.add(":.eu:id", record("shop.Id", n="long"))
    stand_in.add(":.eu:orders-value", record(id="Id"), references=[("shop.Id", "id", 1)])
    framed = SchemaRegistry(stand_in.url, context="eu").frame(Avro())
    assert read(framed, write(framed, {"id": {"n": 7}})) == {"id": {"n": 7}}
    assert stand_in.requests[-1] == "/schemas/ids/2?subject=%3A.eu%3A"


def test_an_encryption_rule_stops_reading_and_writing(stand_in, resolver):
    rules = {"domainRules": [{"name": "pii", "type": "ENCRYPT"}]}
    stand_in.add("orders-value", ORDER, ruleSet=rules)
    with pytest.raises(ConfigError, match="encryption rule 'pii'"):
        read(resolver.frame(Avro()), SEVEN)
    with pytest.raises(ConfigError, match="encryption rule 'pii'"):
        write(resolver.frame(Avro()), {"id": 7})
