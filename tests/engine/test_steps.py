import asyncio
import contextvars
import functools
from concurrent.futures import ThreadPoolExecutor

import pytest

import kpipe
from tests.engine.probes import catch_up


@pytest.fixture
def numbers(source):
    return source().fill(range(6), key="one")


def test_every_kind_of_step_runs_in_the_order_written(numbers, on_driver):
    peeked = []
    stream = (
        numbers.stream()
        .filter(on_driver(lambda n: n != 0))
        .pipe(on_driver(lambda n: kpipe.DROP if n == 1 else n * 10))
        .filter_map(on_driver(lambda n: None if n == 20 else n + 1))
        .peek(on_driver(peeked.append))
        .when(on_driver(lambda n: n == 31), on_driver(lambda n: -n), on_driver(lambda n: n * 2))
        .when(lambda n: n == 82, str)
        .flat_map(on_driver(lambda value: [value, value]))
    )
    assert catch_up(stream) == [-31, -31, "82", "82", 102, 102]
    assert (peeked, numbers.committed()) == ([31, 41, 51], {0: 6})


def test_every_kind_of_step_takes_a_record_on_request(numbers, on_driver):
    def step(fn):
        return {"fn": on_driver(fn), "record": True}

    peeked, records = [], []
    stream = (
        numbers.stream()
        .filter(**step(lambda r: r.offset > 3))
        .pipe(**step(lambda r: r.replace(key=b"new").with_header("from", r.topic)))
        .pipe(lambda n: n * 10)
        .filter_map(**step(lambda r: r.value if r.offset == 5 else None))
        .peek(**step(peeked.append))
        .when(lambda r: r.key == b"new", lambda r: r.with_header("when", "yes"), record=True)
        .flat_map(**step(lambda r: [r.replace(key=b"a"), r.value + 1]))
    )
    stream.to_custom(records.append, record=True).run(until_caught_up=True)

    assert [(r.key, r.value) for r in peeked] == [(b"new", 50)]
    assert [(r.key, r.value, r.offset) for r in records] == [(b"a", 50, 5), (b"new", 51, 5)]
    assert list(records[1].headers) == [("from", numbers.name.encode()), ("when", b"yes")]


def test_callable_objects_and_partials_are_functions_too(numbers):
    class Double:
        def __call__(self, n):
            return n * 2

    class Increment:
        async def __call__(self, n):
            return n + 1

    async def add(amount, n):
        return n + amount

    stream = numbers.stream().pipe(Double()).pipe(Increment()).pipe(functools.partial(add, 100))
    assert catch_up(stream) == [101, 103, 105, 107, 109, 111]


def test_falsy_values_and_json_null_are_values(source, on_driver):
    values = [0, "", False, [], {}]
    topic = source().fill([*values, b"null"], key="one")
    assert catch_up(topic.stream().pipe(on_driver(lambda value: value))) == [*values, None]


def test_bytes_and_custom_sources_read_as_they_say(kafka, source):
    class Upper:
        def decode(self, data):
            return data.decode().upper()

        def encode(self, value):
            return value.encode()

    topic = source().fill([b"ab", b""], key="one")
    assert catch_up(kpipe.bytes(topic.name, kafka.config())) == [b"ab", b""]
    assert catch_up(kpipe.custom(topic.name, kafka.config(), format=Upper())) == ["AB", ""]
    assert catch_up(kpipe.custom(topic.name, kafka.config(), format=len)) == [2, 0]


def yields(n):
    yield from range(n % 3)


async def yields_slowly(n):
    for output in range(n % 3):
        await asyncio.sleep(0)
        yield output


@pytest.mark.parametrize("outputs", [yields, yields_slowly, lambda n: yields_slowly(n)])
def test_flat_map_takes_generators_and_filters_an_input_with_no_output(numbers, outputs):
    values = []
    metrics = numbers.stream().flat_map(outputs).to_custom(values.append).run(until_caught_up=True)
    assert values == [0, 0, 1, 0, 0, 1]
    assert (metrics.messages_processed, metrics.messages_filtered) == (4, 2)


def test_flat_map_input_is_not_committed_until_its_last_output_is_done(numbers, probe, start):
    sink = probe(hold=lambda record: record.value == (2, "last"))
    start(numbers.stream().flat_map(lambda n: [(n, "first"), (n, "last")]).to_custom(sink))
    sink.wait_for(5)
    numbers.wait_for_commit({0: 2})
    sink.release()
    numbers.wait_for_commit({0: 6})


@pytest.mark.parametrize("wrong", [None, "text", {"a": 1}])
def test_flat_map_rejects_what_is_not_a_list_of_outputs(numbers, wrong):
    with pytest.raises(kpipe.PipelineError, match="Return a list"):
        catch_up(numbers.stream().flat_map(lambda _: wrong))
    assert numbers.committed() == {0: 0}


def test_pipe_that_forgets_to_return_stops_the_pipeline_and_is_named(numbers, on_driver):
    def enrich(_):
        pass

    with pytest.raises(kpipe.PipelineError, match=r"enrich returned None.*kpipe\.DROP") as stop:
        catch_up(numbers.stream().pipe(on_driver(enrich)))
    assert isinstance(stop.value.__cause__, kpipe.Reject)
    assert numbers.committed() == {0: 0}


def test_awaitable_from_a_plain_function_is_awaited(numbers, on_driver):
    saved = []

    async def later(value):
        await asyncio.sleep(0.001)
        return value

    async def save(value):
        saved.append(await later(value))

    with ThreadPoolExecutor(1) as pool:
        stream = (
            numbers.stream()
            .filter(on_driver(lambda n: later(n % 2)))
            .pipe(lambda n: pool.submit(str, n))
        )
        stream.to_custom(lambda n: save(n)).run(until_caught_up=True)
    assert saved == ["1", "3", "5"]


def test_failure_of_an_awaitable_from_a_plain_sink_is_the_records(numbers):
    async def save(_):
        raise OSError("disk full")

    with pytest.raises(kpipe.PipelineError, match="disk full"):
        numbers.stream().to_custom(lambda n: save(n)).run(until_caught_up=True)
    assert numbers.committed() == {0: 0}


@pytest.mark.parametrize("lazy", [yields, yields_slowly])
def test_generator_from_a_plain_sink_is_never_success(numbers, on_driver, lazy):
    pipeline = numbers.stream().skip_failed().to_custom(on_driver(lambda n: lazy(n)))
    with pytest.raises(kpipe.PipelineError, match="flat_map"):
        pipeline.run(until_caught_up=True)
    assert numbers.committed() == {0: 0}


def test_blocking_step_beside_an_async_one_holds_up_only_its_own_key(source, plain_probe, start):
    topic, done = source().fill(range(100)), []
    blocking = plain_probe(hold=lambda record: record.offset == 0)

    async def sink(value):
        done.append(value)

    start(topic.stream().peek(blocking, record=True).to_custom(sink))
    blocking.wait_for(99)
    blocking.release()
    topic.wait_for_commit()
    assert sorted(done) == list(range(100))


def test_steps_see_the_context_variables_of_whoever_started_the_run(numbers, on_driver):
    tenant = contextvars.ContextVar("tenant")
    tenant.set("acme")
    stream = numbers.stream().pipe(on_driver(lambda _: tenant.get()))
    assert set(catch_up(stream.pipe(lambda seen: seen + tenant.get()))) == {"acmeacme"}


def test_branches_of_one_stream_share_no_steps_or_settings(source):
    topic, filtered = source().fill(range(4), key="one"), []
    trunk = topic.stream().pipe(lambda n: n + 1)
    left = trunk.filter(lambda n: n > 2).on_filtered(filtered.append).with_name("left")
    right = trunk.pipe(lambda n: -n)

    assert catch_up(left) == [3, 4]
    topic.fill(range(4), key="one")
    names = []
    right.filter(lambda n: n != -1).to_custom(names.append).run(
        until_caught_up=True, on_start=lambda handle: names.append(handle.health().name)
    )
    assert set(names) == {topic.group, -2, -3, -4}
    assert len(filtered) == 2
