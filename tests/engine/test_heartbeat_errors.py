"""The mock stands in for Kafka, which gives these answers only now and then, as it restarts."""

import ctypes

import pytest
from confluent_kafka import KafkaError

import kpipe
from kpipe.embedded import EmbeddedBroker
from kpipe.librdkafka import library
from tests.bed.cluster import Cluster
from tests.bed.waiting import wait_until

CONSUMER_GROUP_HEARTBEAT = 68


@pytest.fixture
def broker():
    with EmbeddedBroker() as broker:
        broker.create_topic("t", 1)
        # The client that gave up keeps its partition until its session ends.
        shorten = library()["rd_kafka_mock_set_group_consumer_session_timeout_ms"]
        shorten(ctypes.c_void_p(broker._cluster), 3000)
        yield broker


def stream_of(broker):
    config = broker.config("g") | {"group.protocol": "consumer"}
    return kpipe.json("t", config).with_commit_interval(0.05)


def test_a_member_goes_on_after_a_heartbeat_is_refused(broker, start):
    kafka, values, assigned = Cluster(broker.bootstrap_servers), [], []
    handle = start(stream_of(broker).on_assigned(assigned.append).to_custom(values.append))

    for n, code in enumerate([KafkaError.GROUP_ID_NOT_FOUND, KafkaError.INVALID_REQUEST]):
        kafka.produce("t", [n])
        wait_until(lambda n=n: [p.committed for p in handle.health().partitions] == [n + 1])
        broker.fail_requests(CONSUMER_GROUP_HEARTBEAT, [code])
        wait_until(lambda n=n: handle.error or len(assigned) == n + 2)
        assert handle.error is None
    kafka.produce("t", [2])
    wait_until(lambda: values == [0, 1, 2])


def test_a_member_waits_in_plain_sight_while_a_restarted_broker_refuses_it(broker, start, caplog):
    Cluster(broker.bootstrap_servers).produce("t", [1])
    refusals = [KafkaError.GROUP_ID_NOT_FOUND, *[KafkaError.UNKNOWN] * 3]
    broker.fail_requests(CONSUMER_GROUP_HEARTBEAT, refusals)
    values = []
    handle = start(stream_of(broker).to_custom(values.append))

    wait_until(lambda: handle.error or "Unknown broker error" in str(handle.health().problems))
    wait_until(lambda: handle.error or (values, handle.health().state) == ([1], "idle"))
    assert handle.error is None
    assert caplog.text.count("Joining again") == 1


def test_settings_that_never_worked_stop_the_pipeline(broker):
    broker.fail_requests(CONSUMER_GROUP_HEARTBEAT, [KafkaError.INVALID_REQUEST])
    with pytest.raises(kpipe.PipelineError, match="Invalid request"):
        stream_of(broker).to_custom(repr).run()


def test_a_member_whose_instance_id_was_taken_stops(broker, start):
    handle = start(stream_of(broker).to_custom(repr))
    wait_until(lambda: handle.health().state == "idle")
    broker.fail_requests(CONSUMER_GROUP_HEARTBEAT, [KafkaError.FENCED_INSTANCE_ID])
    assert "fenced by other consumer" in str(wait_until(lambda: handle.error))
