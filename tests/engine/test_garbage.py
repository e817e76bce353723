import gc
import weakref

import pytest

import kpipe
from kpipe import process


class Value:
    pass


@pytest.mark.parametrize("batched", [False, True])
def test_failed_records_are_freed_without_the_collector(kafka, batched):
    alive = weakref.WeakSet()

    def decode(data):
        alive.add(value := Value())
        return value

    def sink(item):
        raise kpipe.Reject("no")

    topic = kafka.topic()
    kafka.produce(topic, range(400), key=str)
    stream = kpipe.custom(topic, kafka.config(), format=decode).with_concurrency(1)
    stream = stream.with_error_handler(lambda failed: kpipe.DROP)
    pipeline = stream.to_batch(sink, size=4) if batched else stream.to_custom(sink)
    gc.disable()
    try:
        assert pipeline.run(until_caught_up=True).messages_skipped == 400
        assert len(alive) < 20
    finally:
        gc.enable()


def test_a_quiet_process_still_collects_its_cycles(monkeypatch):
    with process.RelaxedCollector() as collector:
        cycle = Value()
        cycle.itself, alive = cycle, weakref.ref(cycle)
        del cycle
        collector.collect_if_due(0)
        assert alive() is not None
        monkeypatch.setattr(process, "_SECONDS_BETWEEN_COLLECTIONS", 0)
        collector.collect_if_due(0)
        assert alive() is None
