"""Whole pipelines, from Apache Kafka to an endpoint."""

import json
import time
from collections import Counter

import pytest

import kpipe


def orders(kafka, count):
    topic = kafka.topic()
    kafka.produce(topic, [{"id": n} for n in range(count)], key=lambda order: str(order["id"]))
    return topic


def dead_ids(kafka, topic):
    return sorted(json.loads(letter.value())["id"] for letter in kafka.read(topic))


def test_outage_is_waited_out_a_fault_retried_and_a_refusal_dead_lettered(kafka, endpoint):
    topic, dead, calls = orders(kafka, 4), kafka.topic(), Counter()
    scripts = {0: [204], 1: [503, 429, 502, 204], 2: [500, 500], 3: [422]}

    def answer(request):
        calls[request.headers["Idempotency-Key"]] += 1
        return scripts[json.loads(request.body)["id"]].pop(0)

    endpoint.answer = answer
    stream = kpipe.json(topic, kafka.config()).with_retry(1, 0.01).with_dead_letter_topic(dead)
    stream.to_custom("http", url=endpoint.url).run(until_caught_up=True)
    assert calls == {f"{topic}:0:{n}:0": count for n, count in enumerate([1, 4, 2, 1])}
    assert dead_ids(kafka, dead) == [2, 3]


def test_nothing_is_sent_again_before_retry_after(kafka, endpoint):
    times = []

    def answer(request):
        times.append(time.monotonic())
        return (429, {"Retry-After": "1"}, b"") if len(times) == 1 else 204

    endpoint.answer = answer
    stream = kpipe.json(orders(kafka, 1), kafka.config())
    stream.to_custom("http", url=endpoint.url).run(until_caught_up=True)
    assert times[1] - times[0] >= 1


def test_each_output_of_flat_map_has_its_own_key(kafka, endpoint):
    topic = orders(kafka, 1)
    stream = kpipe.json(topic, kafka.config()).flat_map(lambda order: [order] * 3)
    stream.to_custom("http", url=endpoint.url).run(until_caught_up=True)
    keys = [request.headers["Idempotency-Key"] for request in endpoint.requests]
    assert keys == [f"{topic}:0:0:{n}" for n in range(3)]


def test_only_the_refused_member_of_a_batch_is_dead_lettered(kafka, endpoint):
    topic, dead = orders(kafka, 40), kafka.topic()
    endpoint.answer = lambda request: 400 if {"id": 13} in json.loads(request.body) else 204
    stream = kpipe.json(topic, kafka.config()).with_dead_letter_topic(dead)
    stream.to_batch("http", url=endpoint.url, size=20).run(until_caught_up=True)
    accepted = sorted(order["id"] for batch in endpoint.values() for order in batch)
    assert accepted == [n for n in range(40) if n != 13]
    assert dead_ids(kafka, dead) == [13]


each_way = pytest.mark.parametrize("terminal", ["to_custom", "to_batch"])


@each_way
@pytest.mark.parametrize("status", [401, 404])
def test_wrong_credentials_or_url_stop_the_pipeline_with_nothing_dead_lettered(
    kafka, endpoint, terminal, status
):
    topic, dead, config = orders(kafka, 5), kafka.topic(), kafka.config()
    endpoint.answer = lambda request: status
    stream = kpipe.json(topic, config).with_dead_letter_topic(dead)
    with pytest.raises(kpipe.PipelineError, match=str(status)):
        getattr(stream, terminal)("http", url=endpoint.url).run(until_caught_up=True)
    assert kafka.read(dead) == []
    assert kafka.committed(config["group.id"], topic).get(0, 0) == 0


@each_way
@pytest.mark.parametrize(("count", "options"), [(5, {}), (1, {"not_found": "reject"})])
def test_a_404_for_the_first_record_does_not_stop_the_pipeline(
    kafka, endpoint, terminal, count, options
):
    topic, dead = orders(kafka, count), kafka.topic()
    endpoint.answer = lambda request: 404 if b'"id":0' in request.body else 204
    stream = kpipe.json(topic, kafka.config()).with_dead_letter_topic(dead)
    getattr(stream, terminal)("http", url=endpoint.url, **options).run(until_caught_up=True)
    assert dead_ids(kafka, dead) == [0]
    assert sum(each.body.count(b"id") for each in endpoint.requests if each.status == 204) == (
        count - 1
    )
