import socket
import threading

import pytest

import kpipe
from tests.bed.waiting import wait_until
from tests.operating.conftest import mixed


def test_liveness_passes_and_says_why_nothing_moves(source, start, site, on_driver):
    topic = source().fill(range(3))
    stream = topic.stream().with_name("billing").with_health_server(site.port)
    handle = start(stream.to_custom(on_driver(lambda n: None)))
    topic.wait_for_commit()
    wait_until(lambda: site.states() == ["idle"])
    assert (site.code("/health"), site.code("/ready")) == (200, 200)
    handle.pause()
    [consumer] = site.consumers()
    assert (consumer["name"], consumer["state"]) == ("billing", "paused")
    assert consumer["paused_by"] == ["user"]
    assert site.code("/health") == 200
    assert site.values("kpipe_consumer_paused", reason="user") == [1]
    assert site.code("/nothing") == 404
    handle.close()
    assert site.code("/health") is None


def test_a_consumer_without_partitions_is_live_and_ready(source, start, site, on_driver):
    topic = source()
    stream = topic.stream({"heartbeat.interval.ms": 50}).with_health_server(site.port)
    for name in "ab":
        start(stream.with_name(name).to_custom(on_driver(lambda n: None)))

    def standing():
        return sorted((one["partitions"], one["state"]) for one in site.consumers())

    wait_until(lambda: standing() == [(0, "idle"), (1, "idle")] and site.code("/ready") == 200)
    assert site.code("/health") == 200


def test_liveness_fails_after_a_stop_on_error_until_it_runs_again(source, start, site, on_driver):
    topic, is_mended = source().fill(range(5)), threading.Event()
    sink = on_driver(lambda n: is_mended.is_set() or mixed(n))
    pipeline = topic.stream().with_health_server(site.port).to_custom(sink)
    assert start(pipeline).await_shutdown(30)
    assert (site.code("/health"), site.code("/ready")) == (503, 503)
    [consumer] = site.consumers()
    assert consumer["state"] == "stopped"
    assert f"{topic.name}[0]@3" in consumer["error"]
    is_mended.set()
    start(pipeline)
    topic.wait_for_commit()
    assert site.code("/health") == 200


def test_an_outage_is_live_but_not_ready(source, start, site):
    def save(n):
        raise kpipe.Unavailable("the ledger is down")

    start(source().fill([1]).stream().with_health_server(site.port).to_custom(save))
    wait_until(lambda: "the ledger is down" in site.get("/health")[1])
    assert (site.code("/health"), site.code("/ready")) == (200, 503)
    [partition] = site.consumers("/status")[0]["partitions"]
    assert "the ledger is down" in partition["oldest"]["last_error"]


def test_status_names_the_stuck_record_while_every_worker_is_busy(source, start, site, probe):
    topic, sink = source().fill(range(10)), probe(hold=lambda record: record.value >= 4)
    start(topic.stream().with_concurrency(2).with_health_server(site.port).to_custom(sink))
    sink.wait_for_running(2)
    topic.wait_for_commit({0: 4})
    wait_until(lambda: site.values("kpipe_consumer_lag", topic=topic.name, partition="0") == [6])
    [partition] = site.consumers("/status")[0]["partitions"]
    assert (partition["topic"], partition["partition"], partition["lag"]) == (topic.name, 0, 6)
    assert (partition["oldest"]["offset"], partition["oldest"]["step"]) == (4, "probe")
    assert site.values("kpipe_consumer_oldest_unsettled_age_seconds")[0] > 0
    assert site.values("kpipe_consumer_messages_inflight") == [6]


def test_metrics_count_every_outcome_and_every_attempt(kafka, source, start, site, on_driver):
    topic, name = source(2).fill(range(3000)), 'a "quoted\\ name'
    stream = topic.stream().with_name(name).with_health_server(site.port).with_retry(1, 0.001)
    stream = stream.with_dead_letter_topic(kafka.topic()).filter(on_driver(mixed))
    start(stream.to_kafka(kafka.topic()))
    topic.wait_for_commit()
    expected = {
        "consumer_messages_received_total": 3000,
        "consumer_messages_processed_total": 2400,
        "consumer_messages_errors_total": 600,
        "consumer_messages_retries_total": 300,
        "consumer_messages_inflight": 0,
        "consumer_processing_duration_seconds_count": 3300,
        "pipeline_passed_total": 2400,
        "pipeline_filtered_total": 300,
        "pipeline_failed_total": 300,
        "producer_messages_sent_total": 2400,
        "producer_messages_failed_total": 0,
        "producer_dlq_sent_total": 300,
        "producer_dlq_failed_total": 0,
    }
    found = {key: site.values(f"kpipe_{key}", pipeline=name) for key in expected}
    assert found == {key: [value] for key, value in expected.items()}


def test_refused_output_and_dead_letters_are_counted(kafka, source, start, site):
    topic = source().fill([1], key=None)
    keyed_only = [kafka.topic(cleanup_policy="compact") for _ in range(2)]
    stream = topic.stream().with_health_server(site.port).with_dead_letter_topic(keyed_only[0])
    assert start(stream.to_kafka(keyed_only[1])).await_shutdown(30)
    assert site.values("kpipe_producer_messages_failed_total") == [1]
    assert site.values("kpipe_producer_dlq_failed_total")[0] >= 1  # each try of the letter counts
    assert site.values("kpipe_producer_dlq_sent_total") == [0]


def test_a_port_that_is_taken_stops_the_pipeline_and_is_named(source):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        pipeline = source().stream().with_health_server(port).to_console()
        with pytest.raises(kpipe.PipelineError, match=f"cannot listen on 127.0.0.1, port {port}"):
            pipeline.run()


@pytest.mark.parametrize("options", [{"port": "80"}, {"port": 70_000}, {"host": ""}])
def test_a_wrong_address_is_refused_when_built(options):
    with pytest.raises(kpipe.ConfigError, match="health server's"):
        kpipe.json("orders").with_health_server(**options)
