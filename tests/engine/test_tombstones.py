import pytest

import kpipe
from tests.engine.probes import catch_up

ADVICE = r"forward_tombstones.*on_tombstone.*skip_tombstones"


@pytest.fixture
def deletes(source):
    return source().fill([1, None, 2], key="one")


def test_tombstone_passes_value_steps_to_kafka_in_key_order(kafka, deletes, on_driver):
    output, peeked = kafka.topic(), []
    stream = deletes.stream().pipe(on_driver(lambda n: n * 10)).peek(peeked.append)
    stream.to_kafka(output).run(until_caught_up=True)

    written = [(message.key(), message.value()) for message in kafka.read(output)]
    assert written == [(b"one", b"10"), (b"one", None), (b"one", b"20")]
    assert peeked == [10, 20]


@pytest.mark.parametrize(
    "build",
    [
        lambda stream, _: stream.to_custom(repr),
        lambda stream, output: stream.filter(bool).to_kafka(output),
        lambda stream, output: stream.flat_map(lambda n: [n]).to_kafka(output),
        lambda stream, output: stream.pipe(lambda r: r, record=True).to_kafka(output),
        lambda stream, output: stream.to_kafka(output, key=str),
    ],
    ids=["function sink", "filter", "flat_map", "record step", "new key"],
)
def test_tombstone_that_could_be_misapplied_is_rejected_with_the_choices(kafka, deletes, build):
    with pytest.raises(kpipe.PipelineError, match=ADVICE):
        build(deletes.stream(), kafka.topic()).run(until_caught_up=True)
    assert deletes.committed() == {0: 1}


def test_console_always_shows_a_tombstone(deletes, capfd):
    deletes.stream().filter(lambda n: n > 5).to_console().run(until_caught_up=True)
    (line,) = capfd.readouterr().out.splitlines()
    assert "tombstone" in line


def test_skipped_tombstone_counts_as_filtered(deletes):
    values = []
    metrics = deletes.stream().skip_tombstones().to_custom(values.append).run(until_caught_up=True)
    assert (values, metrics.messages_filtered, deletes.committed()) == ([1, 2], 1, {0: 3})


def test_on_tombstone_takes_it_in_key_order_instead_of_the_sink(deletes, on_driver):
    events = []
    stream = deletes.stream().on_tombstone(on_driver(lambda r: events.append((r.key, r.value))))
    stream.to_custom(events.append).run(until_caught_up=True)
    assert events == [1, (b"one", kpipe.TOMBSTONE), 2]


def test_failure_in_on_tombstone_leaves_it_uncommitted(deletes):
    with pytest.raises(kpipe.PipelineError, match="ZeroDivisionError"):
        catch_up(deletes.stream().on_tombstone(lambda _: 1 / 0))
    assert deletes.committed() == {0: 1}


def test_forwarded_tombstone_skips_the_steps_and_differs_from_empty_and_null(source):
    topic = source().fill([None, b"", b"null"], key="one")
    stream = topic.stream(read=kpipe.bytes).filter(lambda data: len(data) < 9)
    assert catch_up(stream.forward_tombstones()) == [kpipe.TOMBSTONE, b"", b"null"]


def test_step_turns_a_record_into_a_delete(kafka, source, on_driver):
    topic, output = source().fill([1, 2], key="one"), kafka.topic()
    stream = topic.stream().pipe(on_driver(lambda n: kpipe.TOMBSTONE if n == 2 else n))
    stream.pipe(lambda n: n * 10).to_kafka(output).run(until_caught_up=True)
    assert [message.value() for message in kafka.read(output)] == [b"10", None]
