import json
import subprocess
import sys
import threading

import pytest

import kpipe
from kpipe import operators as op
from tests.bed.waiting import wait_until


@pytest.fixture(params=["kafka", "memory", "disk", "dict"])
def with_store(request, tmp_path):
    store = {} if request.param == "dict" else request.param
    options = {"path": tmp_path / "offsets.db"} if store == "disk" else {}
    return lambda stream: stream.with_offset_store(store, **options)


def test_a_second_run_repeats_only_the_record_that_failed(kafka, with_store):
    topic, config, seen = kafka.topic(), kafka.config(), []
    kafka.produce(topic, range(50), key=str)
    has_failed = threading.Event()

    def sink(number):
        if number == 3 and not has_failed.is_set():
            wait_until(lambda: len(seen) == 49)
            has_failed.set()
            raise KeyError(number)
        seen.append(number)

    pipeline = with_store(kpipe.json(topic, config)).to_custom(sink)
    with pytest.raises(kpipe.PipelineError):
        pipeline.run(until_caught_up=True)
    assert kafka.committed(config["group.id"], topic) == {0: 3}
    pipeline.run(until_caught_up=True)
    assert seen[49:] == [3]
    assert kafka.committed(config["group.id"], topic) == {0: 50}


def test_operators_feed_the_console(kafka, capsys):
    topic = kafka.topic()
    kafka.produce(topic, [{"n": 1, "password": "x"}, {"n": 0}, None], key="k")

    async def double(number):
        return number * 2

    (
        kpipe.json(topic, kafka.config())
        .pipe("remove_fields", fields=["password"])
        .pipe(op.compose(op.filter(lambda value: value["n"]), op.transform_field("n", double)))
        .to_console()
        .run(until_caught_up=True)
    )
    first, last = map(json.loads, capsys.readouterr().out.splitlines())
    assert (first["topic"], first["key"], first["value"]) == (topic, "k", {"n": 2})
    assert (last["offset"], last["tombstone"]) == (2, True)


PRINTING = """
import json, sys, kpipe
topic, dead_letters, config = sys.argv[1:]
stream = kpipe.json(topic, json.loads(config)).with_dead_letter_topic(dead_letters)
stream.to_console().run(until_caught_up=True)
"""


def test_a_closed_pipe_stops_the_pipeline_and_dead_letters_nothing(kafka):
    topic, dead_letters, config = kafka.topic(), kafka.topic(), kafka.config()
    kafka.produce(topic, range(5), key="k")
    command = [sys.executable, "-c", PRINTING, topic, dead_letters, json.dumps(config)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        errors = process.stderr.read().decode()
    assert process.returncode == 1
    assert "cannot write to standard output" in errors
    assert "Exception ignored" not in errors
    assert kafka.read(dead_letters) == []
    assert kafka.committed(config["group.id"], topic).get(0, 0) == 0
