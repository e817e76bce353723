import asyncio
import enum
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Consumer, Producer

import kpipe

OFFLINE = {"bootstrap.servers": "127.0.0.1:1", "group.id": "never-run"}


@pytest.fixture
def registry():
    return kpipe.Registry()


def counts(entries, name):
    stats = entries.stats()[name]
    return stats.calls, stats.errors


def test_importing_kpipe_loads_none_of_this():
    heavy = "{'multiprocessing', 'tomllib', 'kpipe.applications'}"
    code = f"import sys, kpipe; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_it_is_seeded_by_plugins_in_two_namespaces(registry):
    assert {"rename", "add_timestamp"} <= set(registry.operators)
    assert {"console", "kafka"} <= set(registry.sinks.names())
    assert "console" not in registry.operators
    registry.operators.register("console", str.upper)
    assert registry.operators.get("console")("a") == "A"
    assert registry.operators.get("rename", old="a", new="b")({"a": 1}) == {"b": 1}
    assert kpipe.Registry(plugins=False).operators.names() == []


def test_register_replace_unregister_and_clear_touch_one_registry(registry):
    operators = registry.operators
    operators.register("step", str.upper)
    earlier = operators.get("step")
    with pytest.raises(kpipe.ConfigError, match="replace=True"):
        operators.register("step", str.lower)
    operators.register("step", str.lower, replace=True)
    assert (earlier("aB"), operators.get("step")("aB")) == ("AB", "ab")
    with pytest.raises(kpipe.ConfigError, match="Did you mean 'step'"):
        operators.get("stpe")
    assert (operators.unregister("step"), operators.unregister("step")) == (True, False)
    operators.clear()
    assert len(operators) == 0
    assert "console" in registry.sinks
    assert "rename" in kpipe.Registry().operators


def test_a_factory_takes_checked_options(registry):
    def scale(factor: int):
        return lambda n: n * factor

    registry.operators.register_factory("scale", scale)
    assert registry.operators.get("scale", factor=3)(2) == 6
    with pytest.raises(kpipe.ConfigError, match="Did you mean 'factor'"):
        registry.operators.get("scale", factr=3)


def test_a_whole_enum_is_registered_or_none_of_it(registry):
    class Case(enum.Enum):
        UPPER = enum.member(str.upper)
        TITLE = enum.member(str.title)

    class Suffix(enum.Enum):
        ASK = "?"
        UPPER = "!"

        def __call__(self, text):
            return text + self.value

    class Methods(enum.Enum):
        LOWER = lambda text: text  # noqa: E731

    operators = registry.operators
    operators.register_enum(Case)
    with pytest.raises(kpipe.ConfigError, match="already has the operator 'UPPER'"):
        operators.register_enum(Suffix)
    assert "ASK" not in operators
    operators.register_enum(Suffix, replace=True)
    assert [operators.get(name)("hi") for name in ("TITLE", "ASK", "UPPER")] == ["Hi", "hi?", "hi!"]
    with pytest.raises(kpipe.ConfigError, match=r"enum\.member"):
        operators.register_enum(Methods)


def test_calls_and_errors_are_exact_across_threads(registry):
    registry.operators.register("invert", lambda n: 1 / (n % 100))
    step = registry.operators.get("invert")

    def call_many(_):
        for n in range(20_000):
            try:  # noqa: SIM105
                step(n)
            except ZeroDivisionError:
                pass

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(call_many, range(4)))
    assert counts(registry.operators, "invert") == (80_000, 800)


async def nap_and_fail(seconds):
    await asyncio.sleep(seconds)
    raise KeyError


@pytest.mark.parametrize("fn", [nap_and_fail, lambda s: nap_and_fail(s)], ids=["async", "lambda"])
def test_awaited_time_and_errors_count(registry, fn):
    registry.sinks.register("nap", fn)
    with pytest.raises(KeyError):
        asyncio.run(registry.sinks.get("nap")(0.02))
    assert counts(registry.sinks, "nap") == (1, 1)
    assert registry.sinks.stats()["nap"].seconds >= 0.015


def test_a_quick_step_that_turns_slow_is_timed_again(registry):
    registry.operators.register("nap", lambda seconds: seconds and time.sleep(seconds))
    step = registry.operators.get("nap")
    for seconds in [0] * 1000 + [0.0002] * 400:
        step(seconds)
    assert registry.operators.stats()["nap"].seconds >= 0.05


def test_pipelines_from_names_share_a_registry(kafka, topic_of, registry):
    topic, seen = topic_of([{"n": n} for n in range(10)]), []

    async def double(item):
        return item | {"n": item["n"] * 2}

    registry.operators.register("double", double)
    registry.operators.register("place", lambda r: r.value | {"at": r.offset}, record=True)
    registry.sinks.register("keep", seen.append)
    steps = ["double", "place", "mark_processed"]
    handles = [
        registry.pipeline(kpipe.json(topic, kafka.config()), steps, sink="keep").start(
            until_caught_up=True
        )
        for _ in range(2)
    ]
    assert all(handle.await_shutdown(30) for handle in handles)
    expected = [{"n": 2 * n, "at": n, "processed": True} for n in range(10) for _ in range(2)]
    assert sorted(seen, key=lambda item: item["n"]) == expected
    assert counts(registry.operators, "double") == counts(registry.sinks, "keep") == (20, 0)
    assert counts(registry.operators, "mark_processed") == (20, 0)


def test_a_composite_retries_only_the_sink_that_failed(kafka, topic_of, registry):
    topic, out, steady, batches, faults = topic_of([1]), kafka.topic(), [], [], [OSError()]

    def flaky(_):
        if faults:
            raise faults.pop()

    sinks = registry.sinks
    sinks.register("steady", steady.append)
    sinks.register("flaky", flaky)
    sinks.register("batches", batches.append)
    sinks.register_composite("local", "steady", "flaky", kpipe.batch("batches", max_age=0))
    sinks.register_composite("all", "local", kpipe.sink("kafka", topic=out))
    source = kpipe.json(topic, kafka.config()).with_retry(1, backoff=0)
    registry.pipeline(source, sink="all").run(until_caught_up=True)
    assert (steady, batches, [m.value() for m in kafka.read(out)]) == ([1], [[1]], [b"1"])
    assert [counts(sinks, name) for name in ("flaky", "kafka", "all")] == [(2, 1), (1, 0), (5, 1)]


def test_a_best_effort_composite_goes_on(kafka, topic_of, registry):
    seen = []
    registry.sinks.register_composite("both", lambda _: 1 / 0, seen.append, best_effort=True)
    source = kpipe.json(topic_of([1, 2]), kafka.config())
    registry.pipeline(source, sink="both").run(until_caught_up=True)
    assert seen == [1, 2]
    with pytest.raises(kpipe.ConfigError, match="sinks that must succeed"):
        registry.pipeline(source, sink=["both", "console"])


def test_fallbacks_catch_errors_which_still_count(kafka, topic_of, registry, caplog):
    seen, lost = [], []

    class Store:
        def __enter__(self):
            seen.append("opened")

        def __exit__(self, *_):
            seen.append("closed")

        def __call__(self, n):
            seen.append(1 / (n - 4) and n)

    operators = registry.operators
    operators.register("parse", int)
    operators.register("share", lambda n: 12 // n)
    registry.sinks.register("store", Store())
    steps = [
        operators.safe("parse", fallback=kpipe.DROP),
        operators.safe("share", fallback=lambda error: -1),
    ]
    source = kpipe.json(topic_of(["2", "x", "0", "3"]), kafka.config())
    sink = registry.sinks.safe("store", fallback=lost.append)
    metrics = registry.pipeline(source, steps, sink=sink).run(until_caught_up=True)
    assert seen == ["opened", 6, -1, "closed"]
    assert [type(error) for error in lost] == [ZeroDivisionError]
    assert (metrics.messages_filtered, metrics.processing_errors) == (1, 0)
    assert (counts(operators, "parse"), counts(registry.sinks, "store")) == ((4, 1), (3, 1))
    assert "parse failed, and its fallback applies. ValueError" in caplog.text


def test_a_fallback_never_hides_an_outage_or_a_later_answer(registry):
    def down(_):
        raise kpipe.Unavailable

    registry.sinks.register("down", down)
    guarded = registry.sinks.safe("down", fallback=kpipe.DROP)
    with pytest.raises(kpipe.Unavailable):
        guarded(1)
    with pytest.raises(kpipe.ConfigError, match="takes single records"):
        kpipe.json("orders", OFFLINE).to_batch(guarded)
    with pytest.raises(kpipe.ConfigError, match="confirms records later"):
        registry.sinks.safe("kafka", topic="out", fallback=kpipe.DROP)
    with pytest.raises(kpipe.ConfigError, match=r"fallback is kpipe\.DROP"):
        registry.sinks.safe("down", fallback=None)


def test_own_factories_make_the_clients_and_a_named_sink_keeps_its_abilities(kafka, topic_of):
    made = []

    def factory(client):
        return lambda settings: made.append(client) or client(settings)

    registry = kpipe.Registry(
        consumer_factory=factory(Consumer), producer_factory=factory(Producer)
    )
    topic, out = topic_of([{"a": 1}, None], key="k"), kafka.topic()
    source = kpipe.json(topic, kafka.config())
    sink = kpipe.sink("kafka", topic=out)
    registry.pipeline(source, "add_source", sink=sink).run(until_caught_up=True)
    value, tombstone = (message.value() for message in kafka.read(out))
    assert (json.loads(value), tombstone) == ({"a": 1, "source": "kpipe"}, None)
    assert set(made) == {Consumer, Producer}
    with pytest.raises(kpipe.ConfigError, match="go round for ever"):
        registry.pipeline(source, sink=kpipe.sink("kafka", topic=topic))
