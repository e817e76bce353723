import json
from concurrent.futures import Future
from threading import Timer

import pytest
from confluent_kafka import Producer

import kpipe
from kpipe.embedded import EmbeddedBroker


@pytest.fixture(scope="module")
def topic(kafka):
    topic = kafka.topic(2)
    values = [{"note": "[red]\x1b[2J\x9b"}, b"\xff{", None]
    headers = [("trace\x1b", b"\x07"), ("empty", None)]
    kafka.produce(
        topic, values, key=b"k1", partition=1, headers=headers, timestamp=1_700_000_000_000
    )
    return topic


@pytest.fixture
def pipeline(kafka, topic):
    return kpipe.json(topic, kafka.config()).pipe(lambda _: 1 / 0).to_console()


def test_peek_shows_the_decoded_record_as_harmless_text(cli, pipeline, topic):
    assert cli("peek", pipeline, f"{topic}[1]@0").stdout.splitlines() == [
        f"record     {topic}[1]@0",
        "time       2023-11-14T22:13:20Z",
        "key        b'k1'",
        r"headers    trace\x1b: b'\x07'",
        "           empty: None",
        r"value      {'note': '[red]\x1b[2J\x9b'}",
    ]
    shown = json.loads(cli("peek", pipeline, f"{topic}[1]@0", "--json").stdout)
    assert shown["value"] == {"note": "[red]\x1b[2J\x9b"}


def test_peek_shows_the_bytes_and_the_error_if_decoding_fails(cli, pipeline, topic):
    *_, raw, error = cli("peek", pipeline, f"{topic}[1]@1").stdout.splitlines()
    assert raw == r"raw value  b'\xff{'"
    assert error.startswith("error      ")
    assert "JSON" in error


def test_peek_cuts_a_long_value_unless_json_is_asked_for(cli, kafka):
    kafka.produce(topic := kafka.topic(), [value := list(range(100_000))])
    words = "peek", kpipe.json(topic, kafka.config()).to_console(), f"{topic}[0]@0"
    shown = cli(*words).stdout
    assert len(shown) < 5000
    assert "[0, 1, 2, " in shown
    assert "more characters. --json prints them all" in shown
    assert json.loads(cli(*words, "--json").stdout)["value"] == value


def test_peek_decodes_the_key_of_a_tombstone(cli, kafka, topic):
    pipeline = kpipe.json(topic, kafka.config(), key_format="string").to_console()
    out = cli("peek", pipeline, f"{topic}[1]@2").stdout
    assert "key        'k1'" in out
    assert "tombstone" in out


def test_peek_enters_the_format_and_waits_until_it_is_ready(cli, kafka, topic):
    class Slow:
        def __enter__(self):
            self.schema = Future()
            Timer(0.05, self.schema.set_result, ["v7"]).start()

        def __exit__(self, *_):
            pass

        def decode(self, data):
            if not self.schema.done():
                raise kpipe.NotReady(self.schema)
            return self.schema.result(), len(data)

    pipeline = kpipe.custom(topic, kafka.config(), format=Slow()).to_console()
    assert "value      ('v7', 2)" in cli("peek", pipeline, f"{topic}[1]@1").stdout


@pytest.mark.parametrize("command", ["peek", "skip"])
@pytest.mark.parametrize(
    ("place", "status", "message"),
    [
        ("{}[1]@3", 1, "holds offsets 0 to 2"),
        ("{}[0]@0", 1, "holds nothing"),
        ("{}[2]@0", 1, "partitions are 0 to 1"),
        ("other[0]@0", 2, "does not read other"),
        ("{}:1:0", 2, "orders[3]@1041"),
    ],
)
def test_a_wrong_place_is_explained(cli, pipeline, topic, command, place, status, message):
    assert message in cli(command, pipeline, place.format(topic), status=status).stderr


def test_an_offset_that_holds_no_record_is_not_taken_for_the_next(cli, kafka):
    topic = kafka.topic()
    producer = Producer({"bootstrap.servers": kafka.bootstrap_servers, "transactional.id": topic})
    producer.init_transactions(30)
    for value in (b"1", b"2"):
        producer.begin_transaction()
        producer.produce(topic, value)
        producer.commit_transaction(30)
    kafka.read(topic, at_least=2)
    pipeline = kpipe.json(topic, kafka.config()).to_console()
    assert "marker" in cli("skip", pipeline, f"{topic}[0]@1", "--execute", status=1).stderr


@pytest.mark.parametrize("words", [["lag"], ["peek", "absent[0]@0"], ["rewind", "--to", "latest"]])
def test_a_missing_topic_is_named(cli, kafka, words):
    pipeline = kpipe.json("absent", kafka.config()).to_console()
    assert "There is no topic absent" in cli(words[0], pipeline, *words[1:], status=1).stderr


def test_a_broker_that_is_down_is_named(cli):
    with EmbeddedBroker() as broker:
        broker.set_down()
        result = cli("lag", kpipe.json("orders", broker.config("g")).to_console(), status=1)
    assert f"Cannot reach Kafka at {broker.bootstrap_servers}" in result.stderr
