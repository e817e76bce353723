import re

import pytest

import kpipe
from tests.sources.runs import ORDER, avro, finish


def to_console(stream):
    return stream.to_console()


def save(order):
    return order["id"]


async def save_async(order):
    return order["id"]


@pytest.mark.parametrize("handler", [save, save_async, lambda order: None, kpipe.sink(save)])
def test_a_handler_in_a_routes_place_is_shown_how_to_become_one(handler):
    with pytest.raises(kpipe.ConfigError, match=r"route for a.*stream: stream\.to_custom\(fn\)"):
        kpipe.multi().json("a", handler)


def test_each_topic_has_its_own_format_terminal_and_failure_policy(kafka, topic_of, shop):
    orders = [{"id": n, "name": "x"} for n in range(5)]
    refund = shop.Refund(order_id=1)
    plain = topic_of([1, b"{", 2])
    in_avro = topic_of([*(avro(ORDER, order) for order in orders), b"\xff"])
    in_protobuf = topic_of([refund.SerializeToString()])
    config, shared_letters, own_letters = kafka.config(), kafka.topic(), kafka.topic()
    numbers, batches, refunds, assigned = [], [], [], []

    async def note_refund(message):
        refunds.append(message)

    finish(
        kpipe.multi(config)
        .json(plain, lambda s: s.pipe(lambda n: n * 10).to_custom(numbers.append))
        .avro(
            in_avro,
            lambda s: s.with_dead_letter_topic(own_letters).to_batch(batches.append, max_age=0.05),
            schema=ORDER,
        )
        .protobuf(in_protobuf, lambda s: s.to_custom(note_refund), schema=shop.Refund)
        .with_dead_letter_topic(shared_letters)
        .on_assigned(assigned.extend)
    )
    assert (numbers, refunds) == ([10, 20], [refund])
    assert [order for batch in batches for order in batch] == orders
    assert [letter.value() for letter in kafka.read(shared_letters)] == [b"{"]
    assert [letter.value() for letter in kafka.read(own_letters)] == [b"\xff"]
    assert sorted(p.topic for p in assigned) == sorted([plain, in_avro, in_protobuf])
    for topic in plain, in_avro, in_protobuf:
        assert kafka.committed(config["group.id"], topic) == kafka.end_offsets(topic)


def test_a_named_topic_goes_to_its_own_route_and_not_to_a_pattern(kafka, topic_of):
    named = topic_of([1])
    other = kafka.topic(name=f"{named}.other")
    kafka.produce(other, [2])
    by_pattern, by_name = [], []
    finish(
        kpipe.multi(kafka.config())
        .bytes(re.compile(f"{named}.*"), lambda s: s.to_custom(by_pattern.append))
        .json(named, lambda s: s.to_custom(by_name.append))
    )
    assert (by_pattern, by_name) == ([b"2"], [1])


def test_two_consumers_that_branch_from_one_share_no_route():
    base = kpipe.multi().json("a", to_console)
    assert str(base.plan.topics) == "a"
    longer = base.json("b", to_console).with_concurrency(3)
    assert (str(longer.plan.topics), longer.plan.settings.concurrency) == ("a, b", 3)
    assert (str(base.plan.topics), base.plan.settings.concurrency) == ("a", None)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda m: m.run(), "has no route"),
        (lambda m: m.json("a", to_console).bytes(["b", "a"], to_console), "'a' has two routes"),
        (lambda m: m.json("a", lambda s: s.with_concurrency(1).to_console()), "whole consumer"),
        (lambda m: m.json("a", lambda s: s.pipe(str)), "must end"),
        (lambda m: m.json("a", lambda s: kpipe.json("b").to_console()), "must end"),
        (lambda m: m.json("a", lambda s: s.to_console().run()), "not by itself"),
        (lambda m: m.json("a", None), "takes a function"),
        (lambda m: m.json("a", to_console, config={}), "share one consumer"),
        (lambda m: m.avro("a", to_console), "has no schema"),
        (lambda m: m.json("b", to_console).json("a", lambda s: s.to_kafka("b")).run(), "for ever"),
    ],
)
def test_routes_that_cannot_work_are_refused_when_built(build, message):
    with pytest.raises(kpipe.ConfigError, match=message):
        build(kpipe.multi())
