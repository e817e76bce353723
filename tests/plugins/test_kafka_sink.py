import asyncio
import json
import subprocess
import threading
import time
from types import SimpleNamespace

import pytest

import kpipe
from kpipe.message import PlainMessage
from kpipe.record import record_of
from kpipe_json import JsonFormat
from kpipe_kafka_sink.encoding import Encoding
from tests.bed.cluster import Cluster
from tests.bed.jars import KafkaUnavailable
from tests.bed.kafka import KafkaBroker
from tests.bed.waiting import wait_until

# Encoding this again would drop the spaces and round the number.
ODD_JSON = b'{ "customer": "ada", "total": 12345678901234567.89 }'


@pytest.fixture
def topics(kafka):
    return kafka.topic(), kafka.topic()


def java_producer(kafka, topic, text):
    try:
        command = KafkaBroker().java(
            "org.apache.kafka.tools.ConsoleProducer",
            *("--bootstrap-server", kafka.bootstrap_servers, "--topic", topic),
            *("--reader-property", "parse.key=true", "--reader-property", "parse.headers=true"),
            *("--reader-property", "null.marker=NULL"),
        )
    except KafkaUnavailable as error:
        pytest.skip(str(error))
    command.insert(1, "-Dfile.encoding=UTF-8")
    subprocess.run(command, input=text.encode(), check=True, timeout=90)


def consumed(kafka, topic):
    records = []
    stream = kpipe.json(topic, kafka.config()).on_tombstone(records.append)
    stream.to_custom(records.append, record=True).run(until_caught_up=True)
    return [(r.key, list(r.headers), r.value) for r in sorted(records, key=lambda r: r.offset)]


def test_key_headers_timestamp_and_tombstones_are_kept_and_committed(kafka, topics):
    source, output = topics
    config, headers, stamp = kafka.config(), [("a", b"1"), ("a", None)], int(time.time())
    kafka.produce(source, [ODD_JSON, None, b"null"], key=b"\xff", headers=headers, timestamp=stamp)
    kpipe.json(source, config).to_kafka(output).run(until_caught_up=True)
    assert [(m.value(), m.key(), m.headers(), m.timestamp()[1]) for m in kafka.read(output)] == [
        (value, b"\xff", headers, stamp) for value in (ODD_JSON, None, b"null")
    ]
    assert kafka.committed(config["group.id"], source) == {0: 3}


@pytest.mark.parametrize(
    ("steps", "options", "expected"),
    [
        (lambda s: s.filter(lambda order: order["total"]), {}, ODD_JSON),
        (lambda s: s.peek(lambda order: order.pop("total")), {}, b'{"customer":"ada"}'),
        (lambda s: s.pipe(lambda order: order["customer"]), {}, b'"ada"'),
        (lambda s: s.pipe(lambda order: order["customer"]), {"format": "string"}, b"ada"),
        (lambda s: s.pipe(lambda _: kpipe.TOMBSTONE), {}, None),
    ],
)
def test_only_an_unchanged_value_keeps_its_bytes_and_schema_id(
    kafka, topics, steps, options, expected
):
    source, output = topics
    headers = [("trace", b"t"), ("__value_schema_id", b"\x01")]
    kafka.produce(source, [ODD_JSON], key="k", headers=headers)
    steps(kpipe.json(source, kafka.config())).to_kafka(output, **options).run(until_caught_up=True)
    [message] = kafka.read(output)
    assert message.value() == expected
    assert message.headers() == (headers if expected is ODD_JSON else headers[:1])


@pytest.mark.parametrize(
    ("raw_key", "key", "expected"),
    [
        (b'{ "id": 1 }', {"id": 1}, b'{ "id": 1 }'),
        (b'{ "id": 1 }', {"id": 2}, b'{"id":2}'),
        (b'{ "id": 1 }', None, None),
        (b"null", None, b"null"),
        (None, None, None),
    ],
)
def test_a_decoded_key_keeps_its_bytes_only_if_unchanged(raw_key, key, expected):
    context = SimpleNamespace(format=JsonFormat(), key_format=JsonFormat(), value_is="untouched")
    record = record_of(PlainMessage("orders", 0, 0, raw_key, b"1"), 1).replace(key=key)
    assert Encoding(context, None, None).encode(record) == (b"1", expected, ())


def test_a_crash_of_the_output_broker_loses_and_reorders_nothing(kafka, own_broker):
    outside = Cluster(own_broker.bootstrap_servers)
    source, output, config = kafka.topic(4), outside.topic(4), kafka.config()
    kafka.produce(source, range(6000), key=lambda number: str(number % 20))
    crashed = threading.Event()

    def crash_half_way(number):
        if number == 3000:
            wait_until(lambda: any(outside.end_offsets(output).values()))
            own_broker.kill()
            crashed.set()

    settings = {"bootstrap.servers": own_broker.bootstrap_servers, "reconnect.backoff.max.ms": 200}
    pipeline = kpipe.json(source, config).peek(crash_half_way).to_kafka(output, config=settings)
    with pipeline.start():
        wait_until(crashed.is_set)
        own_broker.start()
        wait_until(lambda: sum(kafka.committed(config["group.id"], source).values()) == 6000)
    numbers = [int(message.value()) for message in outside.read(output)]
    for key in range(20):
        assert [number for number in numbers if number % 20 == key] == list(range(key, 6000, 20))


async def customer_later(order):
    await asyncio.sleep(0)
    return order["customer"]


@pytest.mark.parametrize(
    "options",
    [
        {"topic": lambda order: order["to"], "key": lambda order: order["customer"]},
        {"topic": lambda order: order["to"], "key": customer_later},
        {"topic": lambda r: r.value["to"], "key": lambda r: r.value["customer"], "record": True},
    ],
)
def test_functions_choose_topic_and_key(kafka, topics, options):
    source = kafka.topic()
    kafka.produce(source, [{"to": topic, "customer": f"é{topic}"} for topic in topics], key="old")
    kpipe.json(source, kafka.config()).to_kafka(**options).run(until_caught_up=True)
    for topic in topics:
        assert [message.key() for message in kafka.read(topic)] == [f"é{topic}".encode()]


@pytest.mark.parametrize(
    ("step", "options", "message"),
    [
        (lambda _: float("nan"), lambda *_: {}, "nan is not a JSON number"),
        (str, lambda *_: {"key": len}, "key_format: expected bytes or text, not int"),
        (str, lambda *_: {"topic": lambda _: "a b"}, "'a b' is not a topic's name"),
        (str, lambda source: {"topic": lambda _: source}, "which this pipeline reads"),
        (lambda _: "x" * 2_000_000, lambda *_: {}, "too large"),
    ],
)
def test_a_record_that_cannot_be_written_is_rejected(kafka, topics, step, options, message):
    source, output = topics
    config = kafka.config()
    kafka.produce(source, [1])
    pipeline = kpipe.json(source, config).pipe(step).to_kafka(**{"topic": output} | options(source))
    with pytest.raises(kpipe.PipelineError, match=message) as stopped:
        pipeline.run(until_caught_up=True)
    assert isinstance(stopped.value.failed.error, kpipe.Reject)
    assert kafka.committed(config["group.id"], source).get(0, 0) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"topic": "orders"}, "which this pipeline reads"),
        ({"topic": ".."}, "not a topic's name"),
        ({"topic": "out", "key": "customer"}, "takes a function"),
        ({"topic": "out", "config": {"acks": 1}}, "acks must stay all"),
    ],
)
def test_what_cannot_work_is_refused_when_built(kafka, options, message):
    with pytest.raises(kpipe.ConfigError, match=message):
        kpipe.json("orders", kafka.config()).to_kafka(**options)


def test_java_records_are_read_and_each_key_goes_to_javas_partition(kafka):
    source, output = kafka.topic(12), kafka.topic(12)
    keys = [f"{'é' * (number % 5)}key-{number}" for number in range(300)]
    lines = [f'from:java,empty:NULL\t{key}\t{{"key": "{key}"}}\n' for key in keys]
    java_producer(kafka, source, "".join([*lines, "NULL\tgone\tNULL\n"]))
    headers = [("from", b"java"), ("empty", None)]
    assert {key: rest for key, *rest in consumed(kafka, source)} == {
        **{key.encode(): [headers, {"key": key}] for key in keys},
        b"gone": [[], kpipe.TOMBSTONE],
    }
    kpipe.json(source, kafka.config()).to_kafka(output).run(until_caught_up=True)
    by_java, by_kpipe = ({m.key(): m.partition() for m in kafka.read(t)} for t in (source, output))
    assert by_kpipe == by_java
    assert len(set(by_java.values())) == 12


def test_kcat_records_are_read_and_kcat_reads_the_output(kafka, kcat, topics):
    source, output = topics
    command = [kcat, "-b", kafka.bootstrap_servers]
    text = 'a|{"name": "Zoë", "n": 18446744073709551617}\na|\n'.encode()
    writing = ["-P", "-t", source, "-K|", "-Z", "-H", "from=kcat", "-z", "gzip"]
    subprocess.run([*command, *writing], input=text, check=True, timeout=60)
    value, headers = {"name": "Zoë", "n": 2**64 + 1}, [("from", b"kcat")]
    assert consumed(kafka, source) == [(b"a", headers, value), (b"a", headers, kpipe.TOMBSTONE)]
    kpipe.json(source, kafka.config()).pipe(dict).to_kafka(output).run(until_caught_up=True)
    lines = subprocess.check_output([*command, "-C", "-t", output, "-e", "-J"], timeout=60)
    first, second = (json.loads(line)["payload"] for line in lines.splitlines())
    assert (json.loads(first), second) == (value, None)
