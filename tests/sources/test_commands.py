import gzip
import json
import signal
import subprocess
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tests.cli.conftest import cli, spawn
from tests.formats.samples import MONEY, TIMESTAMP, prefix, record
from tests.sources.runs import ORDER, avro

__all__ = ["cli", "spawn"]


@pytest.fixture(autouse=True)
def _connection(kafka, monkeypatch):
    monkeypatch.setenv("KAFKA_BOOTSTRAP_SERVERS", kafka.bootstrap_servers)


@pytest.fixture
def file_of(tmp_path):
    def write(content, name="orders.jsonl"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / name)

    return write


def values(result):
    return [json.loads(line).get("value") for line in result.stdout.splitlines()]


@pytest.mark.parametrize(
    "text",
    [
        '{"id": 1, "n": 0.10}\n{"id": "é\u2028", "n": 12345678901234567.89}',
        '\ufeff{"id": 1, "n": 0.10}\r\n\r\n{"id": "é\u2028", "n": 12345678901234567.89}\r\n',
        '[{"id": 1, "n": 0.10},\n {"id": "é\u2028", "n": 12345678901234567.89}]\n',
        '{\n "id": 1,\n "n": 0.10\n}\n{\n "id": "é\u2028",\n "n": 12345678901234567.89\n}\n',
    ],
    ids=["lines", "windows", "array", "indented"],
)
def test_produce_sends_each_record_exactly(kafka, cli, file_of, text):
    topic = kafka.topic()
    assert "Sent 2 records" in cli("produce", topic, file_of(text), "--key", "id").stderr
    assert [(m.key().decode(), m.value().decode()) for m in kafka.read(topic)] == [
        ("1", '{"id":1,"n":0.10}'),
        ("é\u2028", '{"id":"é\u2028","n":12345678901234567.89}'),
    ]


def test_produce_names_a_bad_line_and_sends_nothing(kafka, cli, file_of):
    topic, good = kafka.topic(), b'{"id": 1, "name": "x"}'
    as_avro = "--format", "avro", "--schema", file_of(json.dumps(ORDER), "order.avsc")
    for bad, options, message in [
        (b'{"id": 1,}', (), "not valid JSON"),
        (b'{"id": NaN}', (), "NaN is not a JSON number"),
        (b'{"id": 1, "id": 2}', (), "the key 'id' appears twice"),
        (b'{"id": "\xe9"}', (), "it is not UTF-8"),
        (b"2030-01-31", (), "'-01-31' follows the value"),
        (b"{}", ("--key", "id"), "it has no field 'id'"),
        (b'"%b"' % (b"x" * 2_000_000), (), "it takes 2,000,077 bytes"),
        (b'{"id": 1.5, "name": "x"}', as_avro, "Not writable as Avro: value.id"),
    ]:
        file = file_of(b"\n".join([good, b"", bad, good]))
        assert f"line 3: {message}" in cli("produce", topic, file, *options, status=1).stderr
    in_array = file_of(b"[\n%b,\n{}\n]" % good)
    assert "line 3: " in cli("produce", topic, in_array, *as_avro, status=1).stderr
    assert "line 3: " in cli("produce", topic, file_of("[\n1,\n,2]"), status=1).stderr
    assert "no records" in cli("produce", topic, file_of(" \n"), status=1).stderr
    assert kafka.end_offsets(topic) == {0: 0}
    assert "no topic" in cli("produce", f"{topic}.missing", file_of(good), status=1).stderr


@pytest.mark.parametrize(("form", "between"), [("{}", "\r\n"), ("[{}]", ",")])
def test_produce_reads_a_pipe_that_is_larger_than_it_holds(kafka, spawn, form, between):
    topic = kafka.topic()
    lines = [f'{{"n":{n}.5,"text":"{"é" * (n % 5000)}"}}' for n in range(0, 28_000, 7)]
    process = spawn("produce", topic, "-", stdin=subprocess.PIPE, encoding="utf-8")
    assert "Sent 4,000 records" in process.communicate(form.format(between.join(lines)), 60)[1]
    assert [message.value().decode() for message in kafka.read(topic)] == lines


def test_produce_names_a_bad_line_far_into_a_file(kafka, cli, file_of):
    topic, good = kafka.topic(), b'"%b"\n' % (b"x" * 1000)
    for bad, message in (
        (b"[1 2]", "not valid JSON: Expecting ',' delimiter at column 4"),
        (b"\xe9", "it is not UTF-8"),
    ):
        file = file_of(good * 9000 + bad + b"\n" + good)
        assert f"line 9001: {message}" in cli("produce", topic, file, status=1).stderr
    assert kafka.end_offsets(topic) == {0: 0}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('```json\n{"id": 1}\n```', "Remove the Markdown fence"),
        ('// exported\n{"id": 1}', "no comments"),
        ("{'id': 1}", "plain double quote"),
        ('{"id": None}', "true, false and null"),
        ('[{"id": 1},\n]', "a comma is left over"),
        ('{"id": 1.0}', "its key, 1.0, is neither"),
    ],
)
def test_produce_names_what_pasting_left_in_a_file(kafka, cli, file_of, text, cause):
    assert cause in cli("produce", kafka.topic(), file_of(text), "--key", "id", status=1).stderr


def test_produce_says_which_line_the_broker_refused(kafka, cli, file_of):
    topic = kafka.topic(cleanup_policy="compact")
    assert "Line 1 was refused" in cli("produce", topic, file_of("{}"), status=1).stderr


def test_tail_reads_what_produce_framed_whatever_its_type(kafka, cli, file_of, stand_in, shop):
    topic, registry = kafka.topic(), ("--registry", stand_in.url)
    schema = record(total=MONEY, weight="double", at=TIMESTAMP, blob="bytes")
    order = '{"total": 9.90, "weight": 0.1, "at": "2030-01-31T12:00Z", "blob": {"$base64": "/w=="}}'
    avsc = file_of(json.dumps(schema), "order.avsc")
    as_avro = "--format", "avro", "--schema", avsc, "--auto-register"
    cli("produce", topic, file_of(order), *registry, *as_avro)
    as_protobuf = "--format", "protobuf", "--schema", str(shop.file), "--message", "shop.Money"
    as_protobuf += "--subject", "money", "--auto-register"
    cli("produce", topic, file_of('{"cents": 5}'), *registry, *as_protobuf)
    kafka.produce(topic, [prefix(stand_in.add("j", {}, "JSON")) + b"[1]", None])

    at = datetime(2030, 1, 31, 12, tzinfo=UTC)
    sent = {"total": Decimal("9.90"), "weight": 0.1, "at": at, "blob": b"\xff"}
    assert kafka.read(topic)[0].value() == avro(schema, sent, 1)
    shown = json.loads(order) | {"at": at.isoformat()}
    assert values(cli("tail", topic, *registry)) == [shown, {"cents": "5"}, [1], None]


def test_tail_starts_where_it_is_told_and_leaves_no_group(kafka, cli, topic_of, monkeypatch):
    topic, group = topic_of(range(15)), kafka.config()["group.id"]
    monkeypatch.setenv("KAFKA_CONSUMER_GROUP", group)
    assert values(cli("tail", topic)) == [*range(5, 15)]
    assert values(cli("tail", topic, "-n", 0)) == []
    assert values(cli("tail", topic, "--from", "1h")) == [*range(15)]
    assert values(cli("tail", topic, "--from", f"{topic}[0]@13")) == [13, 14]
    assert kafka.committed(group, topic) == {}
    assert group not in [g.group_id for g in kafka.admin.list_consumer_groups().result(30).valid]


def test_tail_shows_an_undecodable_record_raw_and_goes_on(cli, topic_of):
    topic = topic_of([b"\x1b[2J", gzip.compress(b"1")])
    result = cli("tail", topic, "--codec", "gzip", status=1)
    assert values(result) == ["\x1b[2J", 1]
    assert f"{topic}[0]@0 cannot be decoded" in result.stderr
    assert "\x1b" not in result.output


@pytest.mark.parametrize(
    ("value", "options", "advice"),
    [
        (prefix(7) + b"\x02", (), "try --registry URL"),
        (gzip.compress(b"1"), (), "try --codec gzip"),
        (b"Obj\x01...", (), "try --format avro --container"),
        (b"plain text", (), "give --format string"),
        (b"NaN", (), "give --format string"),
        (b"1", ("--codec", "gzip"), "Check --codec."),
        (b"1", ("--key-format", "json"), "Check --key-format"),
    ],
    ids=["framed", "gzip", "container", "text", "nan", "codec", "key"],
)
def test_tail_advises_only_options_that_it_has(kafka, cli, value, options, advice):
    kafka.produce(topic := kafka.topic(), [value], key=b"k")
    said = cli("tail", topic, *options, status=1).stderr
    assert advice in said
    assert "=" not in said


def test_tail_follows_until_it_is_interrupted(kafka, spawn, topic_of):
    topic = topic_of([1])
    process = spawn("tail", topic, "--follow")
    assert json.loads(process.stdout.readline())["value"] == 1
    kafka.produce(topic, [2])
    assert json.loads(process.stdout.readline())["value"] == 2
    process.send_signal(signal.SIGINT)
    assert (process.wait(30), process.stdout.read()) == (0, "")


def test_tail_follows_a_topic_that_is_made_again_from_its_start(kafka, spawn, topic_of):
    topic = topic_of([1])
    process = spawn("tail", topic, "--follow")
    assert json.loads(process.stdout.readline())["value"] == 1
    process.send_signal(signal.SIGSTOP)  # so that it never finds the topic missing
    kafka.admin.delete_topics([topic])[topic].result(30)
    kafka.produce(kafka.topic(name=topic), [2, 3])
    process.send_signal(signal.SIGCONT)
    assert 2 in (json.loads(line)["value"] for line in process.stdout)
    assert "made again" in process.stderr.readline()


def test_tail_waits_for_a_topic_that_is_deleted_as_it_follows(kafka, spawn, topic_of):
    topic = topic_of([1])
    process = spawn("tail", topic, "--follow")
    assert json.loads(process.stdout.readline())["value"] == 1
    kafka.admin.delete_topics([topic])[topic].result(30)
    assert any("is gone. Waiting" in line for line in process.stderr)
    kafka.produce(kafka.topic(name=topic), [2, 3])
    assert json.loads(process.stdout.readline())["value"] == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("tail", "t", "--format", "avro"), "needs --registry, or --schema"),
        (("tail", "t", "--container"), "goes with --format"),
        (("tail", "t", "--from", "1h", "-n", 1), "not both"),
        (("tail", "t", "--app", "a:b", "--bootstrap-servers", "127.0.0.1:1"), "not both"),
        (("tail", "no spaces"), "not a topic's name"),
        (("produce", "t", "-", "--auto-register"), "go with --registry"),
    ],
)
def test_a_wrong_call_says_what_to_change(cli, words, message):
    assert message in cli(*words, status=2).stderr


def test_the_demo_gets_the_same_orders_from_every_format(cli):
    output = cli("demo", "--formats", "--orders", 50).stdout
    rows = [line.split() for line in output.splitlines()[1:4]]
    assert [(row[0], *row[2:]) for row in rows] == [
        (name, "50", "50") for name in ("json", "avro", "protobuf")
    ]
