import pickle
from datetime import UTC, datetime

import pytest

import kpipe
from tests.engine.probes import Source

HEADERS = [("trace", b"first"), ("empty", b""), ("none", None), ("trace", b"last")]


@pytest.fixture(scope="module")
def consumed(kafka):
    topic, records = Source(kafka, 2), []
    topic.fill([0], key=None, partition=1)
    topic.fill([{"a": 1}], key=b"\xff", partition=1, headers=HEADERS, timestamp=1_700_000_000_123)
    topic.stream().to_custom(records.append, record=True).run(until_caught_up=True)
    return topic.name, *sorted(records, key=lambda record: record.offset)


def test_record_tells_what_was_written_and_where(consumed):
    topic, bare, full = consumed
    assert (full.value, full.key) == ({"a": 1}, b"\xff")
    assert (full.topic, full.partition, full.offset) == (topic, 1, 1)
    assert full.timestamp == datetime(2023, 11, 14, 22, 13, 20, 123_000, UTC)
    assert (bare.key, list(bare.headers)) == (None, [])


def test_headers_keep_order_and_repeats_and_get_gives_the_last(consumed):
    headers = consumed[2].headers
    assert list(headers) == HEADERS
    assert [headers.get(name) for name in ("trace", "empty", "absent")] == [b"last", b"", None]


def test_replace_and_with_header_leave_the_original_alone(consumed):
    original = consumed[2]
    changed = original.replace(value=None, key=None).with_header("trace", "new")

    assert (changed.value, changed.key, changed.offset) == (None, None, 1)
    assert list(changed.headers) == [("empty", b""), ("none", None), ("trace", b"new")]
    assert (original.value, original.key, list(original.headers)) == ({"a": 1}, b"\xff", HEADERS)


def test_record_survives_pickling(consumed):
    assert pickle.loads(pickle.dumps(consumed[2])) == consumed[2]


@pytest.mark.parametrize(("name", "value"), [(b"name", b""), ("a\0b", b""), ("name", 1)])
def test_header_that_the_client_would_mangle_is_rejected(name, value):
    with pytest.raises(kpipe.Reject, match="header"):
        kpipe.Record(1).with_header(name, value)
