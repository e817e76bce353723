"""The pytest plugin, as an application's tests get it."""

import subprocess
import sys

import pytest

import kpipe
from kpipe import Record


def test_a_pipeline_runs_between_produce_and_read(kpipe_broker):
    kpipe_broker.produce("in", [Record(1, key="a", headers={"h": "v"}), b"{", kpipe.TOMBSTONE])
    stream = kpipe.json("in", kpipe_broker.config()).pipe(lambda number: number + 1)
    stream.with_dead_letter_topic("dlq").to_kafka("out").run(until_caught_up=True)

    written = {record.key: record for record in kpipe_broker.read("out")}
    assert (written[b"a"].value, written[b"a"].headers.get("h")) == (2, b"v")
    assert written[None].value is kpipe.TOMBSTONE
    assert [record.value for record in kpipe_broker.read("dlq", format="bytes")] == [b"{"]
    assert kpipe_broker.committed("in") == {0: 3}
    assert kpipe_broker.committed("in", group="another") == {}


def test_read_waits_for_a_running_pipeline(kpipe_broker):
    kpipe_broker.create_topic("in", partitions=3)
    with kpipe.json("in", kpipe_broker.config()).to_kafka("out").start():
        kpipe_broker.produce("in", [Record(n, partition=n) for n in range(3)])
        assert sorted(record.value for record in kpipe_broker.read("out", 3)) == [0, 1, 2]
    assert kpipe_broker.committed("in") == {0: 1, 1: 1, 2: 1}


def test_read_says_how_few_came(kpipe_broker):
    assert kpipe_broker.read("absent") == []
    kpipe_broker.produce("in", ["one"], format="string")
    with pytest.raises(TimeoutError, match="in has 1 records, not 2"):
        kpipe_broker.read("in", 2, timeout=0.05)


def test_the_plugin_imports_nothing_heavy_until_it_is_used(tmp_path):
    (tmp_path / "test_app.py").write_text("""
import sys

HEAVY = {"confluent_kafka", "kpipe.engine", "orjson", "click", "rich", "uvloop"}

def test_unused():
    assert "kpipe.testing.pytest_plugin" in sys.modules
    assert not HEAVY & sys.modules.keys()

def test_used(kpipe_broker):
    assert "confluent_kafka" in sys.modules
""")
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "kpipe-testing"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert "2 passed" in result.stdout, result.stdout + result.stderr
