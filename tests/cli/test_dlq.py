"""`kpipe dlq list` and `kpipe dlq replay`."""

import json
import os
import signal
from collections import Counter

import pytest

import kpipe
from kpipe.embedded import EmbeddedBroker

OLD = 1_700_000_000_000


class Service:
    """Fails for the numbers in `broken`: even ones with KeyError, and odd ones with ValueError."""

    def __init__(self, kafka, dlq=None, **config):
        self.topic, self.dlq = kafka.topic(), dlq or kafka.topic()
        self.config = kafka.config(**config)
        self.broken, self.records = set(range(6)), []
        kafka.produce(self.topic, range(6), key=b"k", headers=[("h", b"v")], timestamp=OLD)
        self.stream = kpipe.json(self.topic, self.config).with_dead_letter_topic(self.dlq)
        self.pipeline = self.stream.to_custom(self.save, record=True)

    def save(self, record):
        if record.value in self.broken:
            raise (ValueError if record.value % 2 else KeyError)(f"[b]\x1b[2J {record.value}")
        self.records.append(record)

    def fail_all_then_mend(self):
        assert self.pipeline.run(until_caught_up=True).dead_lettered == 6
        self.broken.clear()
        return self

    def values(self):
        return [record.value for record in self.records]


@pytest.fixture
def service(kafka):
    return Service(kafka).fail_all_then_mend()


def letters(cli, pipeline, *filters):
    out = cli("dlq", "list", pipeline, "--json", *filters).stdout
    return [json.loads(line) for line in out.splitlines()]


def test_list_groups_by_error_and_filters(cli, service):
    table = cli("dlq", "list", service.pipeline).stdout
    rows = [line.split() for line in table.splitlines()[1::2]]
    assert [row[:2] + row[3:] for row in rows] == [
        ["3", "0", "KeyError", "in", "save"],
        ["3", "0", "ValueError", "in", "save"],
    ]
    assert rf"{service.topic}[0]@5: [b]\x1b[2J 5" in table

    odd = letters(cli, service.pipeline, "--error", "valueerror", "--since", "1h")
    assert [letter["source"] for letter in odd] == [f"{service.topic}[0]@{n}" for n in (1, 3, 5)]
    assert odd[0]["letter"]["value"] == "1"
    assert letters(cli, service.pipeline, "--until", "1h") == []


def test_replay_restores_each_record_once_and_touches_nothing_else(cli, service, kafka):
    heard = []
    stream = service.stream.on_assigned(heard.append).on_revoked(heard.append)
    pipeline = stream.to_custom(service.save, record=True)
    assert "--execute to send 6 letters" in cli("dlq", "replay", pipeline).stderr
    assert service.records == []

    assert "6 processed" in cli("dlq", "replay", pipeline, "--execute").stdout
    assert [(r.value, r.place, r.key, r.headers, r.timestamp_ms) for r in service.records] == [
        (n, f"{service.topic}[0]@{n}", b"k", (("h", b"v"),), OLD) for n in range(6)
    ]
    assert "Nothing to replay" in cli("dlq", "replay", pipeline, "--execute").stderr
    assert all(letter["replayed"] for letter in letters(cli, pipeline))
    assert heard == []
    assert kafka.end_offsets(service.topic) == {0: 6}
    assert kafka.committed(service.config["group.id"], service.dlq) == {}


def test_a_letter_that_fails_again_is_retried_and_waits_for_the_next_replay(cli, service, kafka):
    service.broken.add(3)
    pipeline = service.stream.with_retry(1, backoff=0).to_custom(service.save, record=True)
    assert "1 dead-lettered again" in cli("dlq", "replay", pipeline, "--execute").stdout
    headers = dict(kafka.read(service.dlq)[6].headers())
    assert headers["x-dlq-group"].decode() == service.config["group.id"]
    assert headers["x-dlq-source-topic"].decode() == service.topic
    assert (headers["x-dlq-source-offset"], headers["x-dlq-attempts"]) == (b"3", b"2")

    service.broken.clear()
    cli("dlq", "replay", pipeline, "--execute")
    assert service.values() == [0, 1, 2, 4, 5, 3]


def test_letters_outside_a_filter_are_left_for_the_next_replay(cli, service):
    result = cli("dlq", "replay", service.pipeline, "--error", "ValueError", "--execute")
    assert "3 letters outside the filters" in result.stderr
    assert service.values() == [1, 3, 5]
    cli("dlq", "replay", service.pipeline, "--execute")
    assert service.values() == [1, 3, 5, 0, 2, 4]


def test_another_groups_letters_are_left_to_it(cli, service, kafka):
    config, theirs = kafka.config(), []
    other = kpipe.json(service.topic, config).with_dead_letter_topic(service.dlq)
    other.to_custom(lambda n: 1 / 0).run(until_caught_up=True)
    cli("dlq", "replay", other.to_custom(theirs.append), "--execute")
    cli("dlq", "replay", service.pipeline, "--execute")
    assert theirs == service.values() == list(range(6))


def test_routes_that_share_a_topic_each_get_their_own_letters(cli, kafka):
    first = Service(kafka)
    second = Service(kafka, first.dlq)
    pipeline = kpipe.multi(first.config).with_dead_letter_topic(first.dlq)
    for service in (first, second):
        pipeline = pipeline.json(
            service.topic, lambda s, save=service.save: s.to_custom(save, record=True)
        )
    pipeline.run(until_caught_up=True)
    assert len(letters(cli, pipeline)) == 12
    first.broken = second.broken = ()
    cli("dlq", "replay", pipeline, "--execute")
    for service in (first, second):
        assert [r.place for r in service.records] == [f"{service.topic}[0]@{n}" for n in range(6)]


def test_letters_that_cannot_be_placed_wait_and_are_reported(cli, kafka):
    service = Service(kafka)
    kafka.produce(service.dlq, [77], key=b"k")
    retired = {"x-dlq-group": service.config["group.id"], "x-dlq-source-topic": "retired"}
    kafka.produce(service.dlq, [88], key=b"k", headers=retired)
    service.fail_all_then_mend()

    result = cli("dlq", "replay", service.pipeline, "--execute")
    assert "1 letter without the x-dlq headers" in result.stderr
    assert "1 letter from a topic that this pipeline no longer reads" in result.stderr
    assert service.values() == list(range(6))

    cli("dlq", "replay", service.pipeline, "--assume-topic", "other", status=1)
    cli("dlq", "replay", service.pipeline, "--assume-topic", service.topic, "--execute")
    assert [(r.value, r.topic) for r in service.records[6:]] == [(77, service.topic)]
    waiting = [entry for entry in letters(cli, service.pipeline) if not entry["replayed"]]
    assert [entry["letter"]["value"] for entry in waiting] == ["88"]


def test_to_source_republishes_the_original_bytes_stamped_now(cli, service, kafka):
    kafka.produce(service.topic, [None], key=b"k", headers=[("h", b"v")])
    assert service.pipeline.run(until_caught_up=True).dead_lettered == 1
    out = cli("dlq", "replay", service.pipeline, "--to-source", "--execute").stdout
    assert "7 republished" in out
    messages = kafka.read(service.topic)
    contents = [(m.key(), m.value(), m.headers()) for m in messages]
    assert contents[7:] == contents[:7]
    assert all(m.timestamp()[1] > OLD for m in messages[7:])
    assert service.records == []


@pytest.mark.parametrize("how", [[], ["--to-source"]])
def test_letters_are_read_from_their_own_cluster(cli, kafka, how):
    service = Service(kafka, "letters", **{"group.protocol": "consumer"})
    with EmbeddedBroker() as elsewhere:
        elsewhere.create_topic("letters")
        there = {"bootstrap.servers": elsewhere.bootstrap_servers}
        stream = service.stream.with_dead_letter_topic("letters", config=there)
        service.pipeline = stream.to_custom(service.save, record=True)
        service.fail_all_then_mend()
        cli("dlq", "replay", service.pipeline, *how, "--execute")
        service.pipeline.run(until_caught_up=True)
    assert service.values() == list(range(6))


def test_an_exactly_once_sink_is_replayed_only_by_way_of_the_source(cli, kafka, db):
    db.run("CREATE TABLE numbers (n int CONSTRAINT small CHECK (n < 4))")
    rows = Service(kafka).stream.pipe(lambda n: {"n": n})
    pipeline = rows.to_batch("postgres", dsn=db.dsn, table="numbers", exactly_once=True, max_age=0)
    pipeline.run(until_caught_up=True)
    db.run("ALTER TABLE numbers DROP CONSTRAINT small")
    assert "--to-source" in cli("dlq", "replay", pipeline, "--execute", status=1).stderr
    cli("dlq", "replay", pipeline, "--to-source", "--execute")
    pipeline.run(until_caught_up=True)
    assert db.column("SELECT n FROM numbers ORDER BY n") == list(range(6))


def test_an_interrupted_replay_fails_and_the_next_goes_on(cli, service):
    calls = Counter()

    def interrupt_once(number):
        calls[number] += 1
        if calls == {0: 1, 1: 1, 2: 1}:
            os.kill(os.getpid(), signal.SIGTERM)

    slow = service.stream.with_rate_limit(3).to_custom(interrupt_once)
    assert "stopped before its end" in cli("dlq", "replay", slow, "--execute", status=1).stderr
    cli("dlq", "replay", service.stream.to_custom(interrupt_once), "--execute")
    assert calls == dict.fromkeys(range(6), 1)


def test_a_lane_is_chosen_from_the_original_record(cli, service):
    topics = set()
    stream = service.stream.with_distribution(lambda record: topics.add(record.topic))
    cli("dlq", "replay", stream.to_custom(service.save, record=True), "--execute")
    assert topics == {service.topic}


def test_a_missing_dead_letter_topic_is_explained(cli, kafka):
    stream = kpipe.json("orders", kafka.config())
    assert "with_dead_letter_topic" in cli("dlq", "list", stream.to_console(), status=1).stderr
    pipeline = stream.with_dead_letter_topic("absent").to_console()
    assert "no dead-letter topic absent" in cli("dlq", "replay", pipeline, status=1).stderr


def test_replay_through_an_async_batch_sink_halves_out_what_fails_again(cli, service):
    written = []

    async def write(numbers):
        if 4 in numbers:
            raise ValueError("four")
        written.extend(numbers)

    pipeline = service.stream.to_batch(write, max_age=0.05)
    cli("dlq", "replay", pipeline, "--execute")
    assert written == [0, 1, 2, 3, 5]
    waiting = [entry["source"] for entry in letters(cli, pipeline) if not entry["replayed"]]
    assert waiting == [f"{service.topic}[0]@4"]
