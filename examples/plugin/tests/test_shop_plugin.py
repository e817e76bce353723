"""Run these with the plugin installed: pipelines find it by its entry point."""

import pytest
from shop_plugin.store import SqliteStore

import kpipe
from kpipe.testing import OffsetStoreContract, run


class TestSqliteStore(OffsetStoreContract):
    @pytest.fixture
    def new_store(self, tmp_path):
        return lambda: SqliteStore(tmp_path / "offsets.db")


def test_rows_are_masked_and_bad_ones_rejected():
    stream = kpipe.custom("cards", format="csv").pipe("mask", field=1).skip_failed()
    outcome = run(stream.to_kafka("masked"), [["a,\nb", "1234"], b"short", b'"unclosed'])

    assert [record.value for record in outcome.produced] == [b'"a,\nb",****']
    assert [failed.step for failed in outcome.failed] == ["masked", "decode"]


def test_a_second_run_goes_on_from_the_store(kpipe_broker, tmp_path):
    offsets, lines = tmp_path / "offsets.db", tmp_path / "cards.jsonl"
    pipeline = (
        kpipe.custom("cards", kpipe_broker.config(), format="csv")
        .pipe("mask", field=1)
        .with_offset_store("sqlite", path=offsets)
        .to_batch("jsonl", path=lines)
    )
    for row in (["a", "12"], ["b", "345"]):
        kpipe_broker.produce("cards", [row], format="csv")
        pipeline.run(until_caught_up=True)

    assert lines.read_text() == '["a", "**"]\n["b", "***"]\n'
    [position] = SqliteStore(offsets).load("test", [kpipe.Partition("cards", 0)]).values()
    assert position.offset == 2
