import gzip
import subprocess
import sys
import tracemalloc
from io import BytesIO
from pathlib import Path

import fastavro
import pytest

import kpipe
from kpipe.plugins import Plugins
from kpipe_codecs import Gzip, Zstd
from tests.formats.samples import prefix
from tests.sources.runs import ORDER, avro, finish, outcome

REGISTRY = "http://127.0.0.1:1"  # building connects to nothing


def test_codecs_are_undone_in_the_order_given(kafka, topic_of):
    topic = topic_of([Zstd().encode(gzip.compress(b'{"id": 1}')), gzip.compress(b"{}")])
    values, [error] = outcome(kpipe.json(topic, kafka.config(), codecs=["zstd", "gzip"]))
    assert values == [{"id": 1}]
    assert "decoding order" in error


def test_kilobytes_that_decompress_to_gigabytes_are_dead_lettered(kafka, topic_of):
    bomb = Zstd().encode(bytes(64 << 20)) * 64
    assert len(bomb) < 200_000
    topic, letters, got = topic_of([bomb, Zstd().encode(b"1")]), kafka.topic(), []
    stream = kpipe.json(topic, kafka.config(), codecs=["zstd"]).with_dead_letter_topic(letters)
    tracemalloc.start()
    try:
        finish(stream.to_custom(got.append))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    [letter] = kafka.read(letters)
    assert (got, letter.value()) == ([1], bomb)
    assert b"more than 67,108,864 bytes" in dict(letter.headers())["x-dlq-exception-message"]
    assert peak < 100 << 20


def test_skip_bytes_drops_a_prefix_and_rejects_what_is_shorter(kafka, topic_of, shop):
    topic = topic_of([prefix(9) + b"\0" + shop.Refund(order_id=3).SerializeToString(), b"\0\0"])
    stream = kpipe.protobuf(topic, kafka.config(), schema=shop.Refund).skip_bytes(6)
    values, [error] = outcome(stream)
    assert values == [shop.Refund(order_id=3)]
    assert "only 2 bytes" in error


def test_a_container_passes_each_record_on_and_fails_whole(kafka, topic_of):
    def container(*ids):
        file = BytesIO()
        fastavro.writer(file, ORDER, [{"id": n, "name": "x"} for n in ids], codec="deflate")
        return file.getvalue()

    topic = topic_of([container(1, 2, 3), container(), container(4, 5)[:-20]])
    stream = kpipe.avro(topic, kafka.config(), container=True).pipe(lambda order: order["id"])
    values, errors = outcome(stream)
    assert (values, len(errors)) == ([1, 2, 3], 1)


def test_keys_are_decoded_unless_they_are_null(kafka, topic_of):
    topic = topic_of([1, 2, 3], key={1: b'{"id": 1}', 2: None, 3: b"{"}.get)
    records, [error] = outcome(kpipe.json(topic, kafka.config(), key_format="json"), record=True)
    assert [record.key for record in records] == [{"id": 1}, None]
    assert "the key cannot be decoded" in error


def test_a_retried_batch_starts_again_from_the_compressed_bytes(kafka, topic_of):
    topic, seen = topic_of([Gzip().encode(avro(ORDER, {"id": 1, "name": "x"}))]), []

    def write(orders):
        seen.append(orders[0].pop("name"))
        if len(seen) == 1:
            raise OSError("once")

    stream = kpipe.avro(topic, kafka.config(), schema=ORDER, codecs=["gzip"])
    finish(stream.with_retry(1, backoff=0).to_batch(write, max_age=0))
    assert seen == ["x", "x"]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: kpipe.json("t", registry=REGISTRY).skip_bytes(5), "Leave one out"),
        (lambda: kpipe.json("t").skip_bytes(5).with_schema_registry(REGISTRY), "Leave one out"),
        (lambda: kpipe.json("t").skip_bytes(-1), "0 or more"),
        (lambda: kpipe.bytes("t").with_schema_registry(REGISTRY), "no use for a registry"),
        (lambda: kpipe.avro("t", container=True, registry=REGISTRY), "no use for a registry"),
        (lambda: kpipe.json("t", registry=REGISTRY).with_schema_registry(REGISTRY), "already"),
        (lambda: kpipe.json("t", registry={"url": REGISTRY}), "a URL or a resolver"),
        (lambda: kpipe.avro("t").to_console(), "has no schema"),
        (lambda: kpipe.protobuf("t").to_console(), "has no schema"),
        (lambda: kpipe.json("t", key_format="avro").to_console(), "key_format has no schema"),
        (lambda: kpipe.json("t", codecs=["gzp"]), "Did you mean 'gzip'"),
        (lambda: kpipe.json("t", codecs=[Gzip]), "A codec is a name"),
        (lambda: kpipe.json("t", schema=ORDER), "no option schema"),
        (lambda: kpipe.bytes("t", model=dict), "no fields"),
    ],
)
def test_what_cannot_work_is_refused_when_built(build, message):
    with pytest.raises(kpipe.ConfigError, match=message):
        build()


def test_a_missing_plugin_names_the_extra_that_brings_it():
    for offer in kpipe.plugins.installed().offers:
        folder = Path(sys.modules[offer.plugin].__file__).parents[1]
        if offer.kind in ("formats", "codecs", "schema_resolvers", "sinks", "offset_stores") and (
            settings := [*folder.glob("pyproject.toml")]
        ):
            with pytest.raises(kpipe.ConfigError, match="extra brings it") as raised:
                Plugins([]).build(offer.kind, offer.name)
            assert f'extra = "{str(raised.value).split(" extra ")[0].split()[-1]}"' in (
                settings[0].read_text()
            )


def test_plain_json_loads_no_library_of_another_format():
    program = (
        "import sys, kpipe; kpipe.json('a').to_kafka('b');"
        "print({'pydantic', 'fastavro', 'google.protobuf', 'httpx'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
