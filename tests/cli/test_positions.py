"""`kpipe lag`, `skip` and `rewind`."""

import json

import pytest

import kpipe
from kpipe.embedded import EmbeddedBroker
from tests.bed.waiting import wait_until
from tests.cli.conftest import printed_command

NOON = 1_699_963_200_000  # 2023-11-14T12:00Z


@pytest.fixture
def topic(kafka):
    """Partition 0 holds 0 to 9, and partition 1 holds 10 to 19, each a minute apart."""
    topic = kafka.topic(2)
    kafka.produce(
        topic,
        range(20),
        key=str,
        partition=lambda n: n // 10,
        timestamp=lambda n: NOON + n % 10 * 60_000,
    )
    return topic


@pytest.fixture
def seen():
    return []


@pytest.fixture(params=["kafka", "disk", "postgres", "exactly once"])
def pipeline(request, kafka, topic, seen, tmp_path):
    stream = kpipe.json(topic, kafka.config()).with_commit_interval(0.05)
    if request.param == "disk":
        stream = stream.with_offset_store("disk", path=tmp_path / "offsets.db")
    elif request.param == "postgres":
        stream = stream.with_offset_store("postgres", dsn=request.getfixturevalue("db").dsn)
    elif request.param == "exactly once":
        db = request.getfixturevalue("db")
        db.run("CREATE TABLE numbers (n int)")
        rows = stream.peek(seen.append).pipe(lambda n: {"n": n})
        return rows.to_batch("postgres", dsn=db.dsn, table="numbers", exactly_once=True, max_age=0)
    return stream.to_custom(seen.append)


@pytest.fixture
def plain(kafka, topic, seen):
    return kpipe.json(topic, kafka.config()).to_custom(seen.append)


def catch_up(pipeline, seen):
    seen.clear()
    pipeline.run(until_caught_up=True)
    return sorted(seen)


def standing(cli, pipeline):
    rows = json.loads(cli("lag", pipeline, "--json").stdout)["partitions"]
    return [(row["position"], row["settled_beyond"], row["lag"]) for row in rows]


def test_skip_and_rewind_change_exactly_what_they_say_and_can_be_undone(cli, pipeline, topic, seen):
    assert "1 record let go" in cli("skip", pipeline, f"{topic}[0]@4").stdout
    assert standing(cli, pipeline) == [(None, 0, 10), (None, 0, 10)]

    for offset in (0, 4):
        cli("skip", pipeline, f"{topic}[0]@{offset}", "--execute")
    skipped = cli("skip", pipeline, f"{topic}[0]@5", "--execute")
    assert standing(cli, pipeline) == [(1, 2, 7), (None, 0, 10)]
    cli(*printed_command(skipped.stdout, "To undo:"))
    assert standing(cli, pipeline) == [(1, 1, 8), (None, 0, 10)]

    moved = cli("rewind", pipeline, "--to", "latest", "--execute")
    assert standing(cli, pipeline) == [(10, 0, 0), (10, 0, 0)]
    cli(*printed_command(moved.stdout, "To undo:"))
    assert catch_up(pipeline, seen) == [n for n in range(20) if n not in (0, 4)]


def test_a_live_group_is_refused_and_a_stopped_one_is_not(cli, pipeline, topic, seen, kafka):
    with pipeline.start() as handle:
        wait_until(lambda: standing(cli, pipeline) == [(10, 0, 0), (10, 0, 0)])
        for words in (
            ["rewind", pipeline, "--to", "earliest"],
            ["skip", pipeline, f"{topic}[0]@4"],
        ):
            refusal = cli(*words, "--execute", status=1).stderr
            assert "1 live member" in refusal
            assert "would overwrite" in refusal
        kafka.produce(topic, [20], partition=1)  # none of that has fenced the consumer
        wait_until(lambda: standing(cli, pipeline) == [(10, 0, 0), (11, 0, 0)])
        assert handle.error is None
    assert sorted(seen) == list(range(21))
    cli("rewind", pipeline, "--to", "earliest", "--execute")
    assert kafka.committed(pipeline.plan.group, topic) == {0: 0, 1: 0}
    assert catch_up(pipeline, seen) == list(range(21))


def test_rewind_works_straight_after_a_stop_under_the_consumer_protocol(cli, kafka, topic, seen):
    config = kafka.config(**{"group.protocol": "consumer"})
    pipeline = kpipe.json(topic, config).to_custom(seen.append)
    with pipeline.start():
        wait_until(lambda: len(seen) == 20)
        cli("rewind", pipeline, "--to", "earliest", "--execute", status=1)
    cli("rewind", pipeline, "--to", f"{topic}[1]@8", "--execute")
    assert catch_up(pipeline, seen) == [18, 19]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--to", "2023-11-14T12:03Z"], {0: 3, 1: 3}),
        (["--to", "2023-11-14T14:06:30+02:00"], {0: 7, 1: 7}),
        (["--to", "1h"], {0: 10, 1: 10}),
        (["--to", "9000d", "--partition", "0"], {0: 0}),
        (["--to", "6", "--partition", "1"], {1: 6}),
    ],
)
def test_rewind_finds_its_target(cli, plain, kafka, topic, words, expected):
    cli("rewind", plain, *words)
    assert kafka.committed(plain.plan.group, topic) == {}
    cli("rewind", plain, *words, "--execute")
    assert kafka.committed(plain.plan.group, topic) == expected


@pytest.mark.parametrize(
    ("words", "status", "advice"),
    [
        (["--to", "2023-11-14T12:03"], 2, "has no time zone"),
        (["--to", "2023-11-14"], 2, "has no time zone"),
        (["--to", "yesterday"], 2, "earliest, latest"),
        (["--to", "5"], 2, "belongs to one partition"),
        (["--to", "11", "--partition", "0"], 1, "Choose 0 to 10"),
        (["--to", "latest", "--partition", "2"], 1, "partitions are 0 to 1"),
        (["--to", "latest", "--topic", "other"], 2, "does not read other"),
        (["--restore", "{}[0]@1+9-10"], 1, "past the end"),
        ([], 2, "Say where to"),
    ],
)
def test_rewind_refuses_what_it_would_have_to_guess(
    cli, plain, kafka, topic, words, status, advice
):
    words = [word.format(topic) for word in words]
    assert advice in cli("rewind", plain, *words, "--execute", status=status).stderr
    assert kafka.committed(plain.plan.group, topic) == {}


def test_lag_prints_a_row_for_each_partition(cli, plain, topic):
    cli("rewind", plain, "--restore", f"{topic}[1]@2+5-7", "--execute")
    assert [line.split() for line in cli("lag", plain).stdout.splitlines()[1:]] == [
        [topic, "0", "0", "-", "0", "10", "10"],
        [topic, "1", "0", "2", "3", "10", "5"],
        ["total", "15"],
    ]


def test_skip_fails_if_the_store_did_not_keep_it(cli, kafka, topic):
    stream = kpipe.json(topic, kafka.config()).with_offset_store("kafka", settled_ranges=False)
    result = cli("skip", stream.to_console(), f"{topic}[0]@4", "--execute", status=1)
    assert f"holds 0 for {topic}[0], not 0+4" in result.stderr


@pytest.mark.parametrize("store", ["memory", {}])
@pytest.mark.parametrize("words", [["lag"], ["skip", "t[0]@0"], ["rewind", "--to", "latest"]])
def test_a_store_in_memory_is_refused(cli, kafka, store, words):
    pipeline = kpipe.json("t", kafka.config()).with_offset_store(store).to_console()
    assert "own process's memory" in cli(words[0], pipeline, *words[1:], status=1).stderr


def test_a_broker_that_cannot_list_members_is_refused(cli):
    with EmbeddedBroker() as broker:
        broker.create_topic("t")
        pipeline = kpipe.json("t", broker.config("g")).to_console()
        assert standing(cli, pipeline) == [(None, 0, 0)]
        refusal = cli("rewind", pipeline, "--to", "latest", "--execute", status=1).stderr
    assert "cannot list a group's members" in refusal
