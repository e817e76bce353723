"""Easy mistakes, and refusals by the broker, that must cost no good record."""

import subprocess
import sys

import orjson
import pytest

import kpipe
from kpipe_postgres_sink import PostgresSink


def stream_of(kafka, values, key="k"):
    topic = kafka.topic()
    kafka.produce(topic, values, key=key)
    return kpipe.json(topic, kafka.config())


@pytest.mark.parametrize("step", ["filter", "filter_map"])
def test_a_filter_that_forgets_to_return_is_refused(step):
    def plain(order):
        order.get("total")

    async def awaiting(order):
        if order:
            order.get("total")

    def sometimes(order):
        return order if order else None

    for forgetful in (plain, awaiting):
        with pytest.raises(kpipe.ConfigError, match="never returns anything"):
            getattr(kpipe.json("orders"), step)(forgetful)
    assert "sometimes" in repr(getattr(kpipe.json("orders"), step)(sometimes))


def test_a_reject_that_is_returned_is_not_success(kafka):
    pipeline = stream_of(kafka, [1]).to_custom(lambda value: kpipe.Reject("no total"))
    with pytest.raises(kpipe.PipelineError, match="Reject: no total"):
        pipeline.run(until_caught_up=True)


def test_a_generator_that_yields_one_object_again_fills_a_batch_with_each_state(kafka):
    def lines(order):
        for order["line"] in range(3):
            yield order

    written = []
    stream_of(kafka, [{}]).flat_map(lines).to_batch(written.extend).run(until_caught_up=True)
    assert written == [{"line": 0}, {"line": 1}, {"line": 2}]


@pytest.mark.parametrize("fault", ["too large", "no key"])
def test_only_the_bad_record_of_a_refused_kafka_batch_fails(kafka, fault):
    large = fault == "too large"
    settings = {"max_message_bytes": 2000} if large else {"cleanup_policy": "compact"}
    settings |= {"min_compaction_lag_ms": 3_600_000}
    output, dead = kafka.topic(**settings), kafka.topic()
    values = [{"n": n, "pad": "x" * 3000 * (large and n == 7)} for n in range(600)]
    stream = stream_of(kafka, values, key=lambda v: None if v["n"] == 7 else f"k{v['n'] % 3}")
    pipeline = stream.with_dead_letter_topic(dead).to_kafka(output, config={"batch.size": 5000})
    assert pipeline.run(until_caught_up=True).dead_lettered == 1
    assert [orjson.loads(message.value())["n"] for message in kafka.read(dead)] == [7]
    written = [orjson.loads(message.value())["n"] for message in kafka.read(output)]
    last_copies = list(dict.fromkeys(reversed(written)))[::-1]
    for key in range(3):
        expected = [n for n in range(key, 600, 3) if n != 7]
        assert [n for n in last_copies if n % 3 == key] == expected


def test_exactly_once_refuses_a_timeout():
    sink = PostgresSink("postgresql://127.0.0.1/shop", "orders", exactly_once=True)
    with pytest.raises(kpipe.ConfigError, match="with_timeout"):
        kpipe.json("orders").with_timeout(1).to_batch(sink)


def lag_of(kafka, folder, ending, has_run=False):
    topic = kafka.topic()
    kafka.produce(topic, [1])
    config = kafka.config()
    if has_run:
        kpipe.json(topic, config).to_custom(lambda value: None).run(until_caught_up=True)
    code = f"import kpipe\npipeline = kpipe.json({topic!r}, {config!r}){ending}"
    (folder / "app.py").write_text(code)
    command = [sys.executable, "-c", "from kpipe.cli import main; main()", "lag", "app:pipeline"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 1
    assert kafka.committed(config["group.id"], topic) == ({0: 1} if has_run else {})
    return " ".join(done.stderr.split())


def test_a_command_does_not_start_a_module_that_runs_its_pipeline(kafka, tmp_path):
    assert "__main__" in lag_of(kafka, tmp_path, ".to_console()\npipeline.run()")


def test_a_command_makes_no_disk_store_in_the_wrong_folder(kafka, tmp_path):
    ending = ".with_offset_store('disk', path='offsets.db').to_console()"
    assert "no offset store at" in lag_of(kafka, tmp_path, ending, has_run=True)
    assert not (tmp_path / "offsets.db").exists()
