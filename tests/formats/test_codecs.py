import base64
import gzip
import random
import subprocess
import sys
import tracemalloc

import cramjam
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpipe import ConfigError, Reject
from kpipe.plugins import resolve
from kpipe_codecs import AesGcm, Gzip, Lz4, Snappy, Zstd

OLD_KEY, NEW_KEY = b"o" * 32, b"n" * 16
JOINABLE = {
    "gzip": Gzip,
    "zstd": Zstd,
    "lz4": Lz4,
    "framed": lambda **options: Snappy(form="framed", **options),
    "xerial": lambda **options: Snappy(form="xerial", **options),
}
COMPRESSORS = JOINABLE | {"raw": Snappy}
CODECS = COMPRESSORS | {"aes-gcm": lambda: AesGcm({"old": OLD_KEY})}

payloads = st.one_of(
    st.binary(),
    st.builds(lambda unit, times: unit * times, st.binary(max_size=8), st.integers(0, 70_000)),
    st.builds(lambda size: random.Random(size).randbytes(size), st.integers(0, 300_000)),
)


def each(codecs):
    return pytest.mark.parametrize("make", codecs.values(), ids=codecs)


@each(CODECS)
@settings(max_examples=40)
@given(data=payloads)
def test_round_trip(make, data):
    decoded = make().decode(make().encode(data))
    assert (type(decoded), decoded) == (bytes, data)


@given(st.lists(st.sampled_from(list(CODECS)), max_size=4), st.binary())
def test_codecs_chain_in_any_order(names, data):
    codecs = [CODECS[name]() for name in names]
    payload = data
    for codec in reversed(codecs):
        payload = codec.encode(payload)
    for codec in codecs:
        payload = codec.decode(payload)
    assert payload == data


@pytest.mark.parametrize(
    ("codec", "other"),
    [
        (Gzip(), gzip),
        (Zstd(), cramjam.zstd),
        (Lz4(), cramjam.lz4),
        (Snappy(form="framed"), cramjam.snappy),
    ],
)
def test_another_library_agrees_both_ways(codec, other):
    data = b"order " * 50_000
    assert bytes(other.decompress(codec.encode(data))) == data
    assert codec.decode(bytes(other.compress(data))) == data


@each(JOINABLE)
def test_joined_frames_are_all_read(make):
    parts = [b"a" * 200_000, b"", random.Random(0).randbytes(100_000), b"end"]
    assert make().decode(b"".join(map(make().encode, parts))) == b"".join(parts)


@each(CODECS)
def test_cut_padded_or_empty_data_is_rejected(make):
    whole = make().encode(b"order " * 100)
    for data in whole[:-1], whole[: len(whole) * 3 // 4], whole + b"junk", b"", b'{"a": 1}':
        with pytest.raises(Reject):
            make().decode(data)


@each(COMPRESSORS)
def test_the_cap_is_exact(make):
    assert len(make(max_bytes=100_000).decode(make().encode(bytes(100_000)))) == 100_000
    with pytest.raises(Reject, match=r"more than 100,000 bytes.*max_bytes"):
        make(max_bytes=100_000).decode(make().encode(bytes(100_001)))


@each(JOINABLE)
def test_a_gigabyte_is_rejected_within_the_cap(make):
    bomb = make().encode(bytes(8 << 20)) * 128
    codec = make(max_bytes=4 << 20)
    tracemalloc.start()
    try:
        with pytest.raises(Reject, match="more than"):
            codec.decode(bomb)
        assert tracemalloc.get_traced_memory()[1] < 5 << 20
    finally:
        tracemalloc.stop()


def test_snappy_block_that_claims_4_gib_is_rejected_at_the_default_cap():
    with pytest.raises(Reject, match="more than 67,108,864 bytes"):
        Snappy().decode(b"\xff\xff\xff\xff\x0f\x00a")


def test_snappy_reads_every_form_whichever_it_writes():
    for form in "raw", "framed", "xerial":
        assert Snappy().decode(Snappy(form=form).encode(b"order")) == b"order"


def test_records_under_an_old_key_stay_readable_after_rotation():
    before = AesGcm({"old": OLD_KEY})
    after = AesGcm({"old": OLD_KEY, "new": NEW_KEY}, current="new")
    assert after.decode(before.encode(b"order")) == b"order"
    assert after.encode(b"order") != after.encode(b"order")
    with pytest.raises(ConfigError, match=r"'new'.*Add that key"):
        before.decode(after.encode(b"order"))
    with pytest.raises(Reject, match="'new'"):
        AesGcm({"old": OLD_KEY}, unknown_key="reject").decode(after.encode(b"order"))
    with pytest.raises(Reject, match="another key under that id"):
        AesGcm({"old": NEW_KEY}).decode(before.encode(b"order"))


def test_damage_to_any_byte_is_a_bad_record_and_not_a_missing_key():
    codec = AesGcm({"old": OLD_KEY})
    envelope = codec.encode(b"order")
    for position in range(len(envelope)):
        damaged = bytearray(envelope)
        damaged[position] ^= 1
        with pytest.raises(Reject):
            codec.decode(bytes(damaged))


def test_keys_come_from_the_environment_and_are_never_shown(monkeypatch):
    secret = base64.b64encode(OLD_KEY).decode()
    monkeypatch.setenv("KPIPE_AES_GCM_KEYS", f"old:{secret}")
    codec = resolve("codecs", "aes-gcm")
    assert AesGcm({"old": OLD_KEY}).decode(codec.encode(b"order")) == b"order"
    monkeypatch.setenv("KPIPE_AES_GCM_KEYS", secret)
    with pytest.raises(ConfigError, match="key number 1") as raised:
        AesGcm()
    assert secret not in f"{codec!r} {raised.value}"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gzip", {"level": 10}),
        ("zstd", {"max_bytes": 0}),
        ("lz4", {"level": "high"}),
        ("snappy", {"form": "hadoop"}),
        ("aes-gcm", {"keys": {"a": OLD_KEY}, "current": "b"}),
    ],
)
def test_a_bad_option_is_named(name, options):
    with pytest.raises(ConfigError, match=list(options)[-1]):
        resolve("codecs", name, **options)


def test_installing_the_plugins_loads_none_of_their_libraries():
    program = "import sys, kpipe_avro, kpipe_codecs, kpipe_confluent_sr, kpipe_protobuf"
    command = [sys.executable, "-c", f"{program}; print(*sys.modules)"]
    loaded = set(subprocess.check_output(command, text=True).split())
    assert "kpipe_avro" in loaded
    assert not loaded & {"fastavro", "google.protobuf", "httpx", "cramjam", "lz4", "cryptography"}
