import asyncio
import inspect
from concurrent.futures import Future

import pytest

import kpipe
from kpipe import DROP, TOMBSTONE
from kpipe import operators as op
from kpipe.plugins import resolve


def as_async(fn):
    async def later(value):
        await asyncio.sleep(0)
        return fn(value)

    later.__name__ = fn.__name__
    return later


@pytest.fixture(params=["plain", "async"])
def kind(request):
    return as_async if request.param == "async" else lambda fn: fn


def call(step, value):
    return asyncio.run(step(value)) if inspect.iscoroutinefunction(step) else step(value)


def raising(error):
    def fail(_):
        raise error

    return fail


def double(number):
    return number * 2


def test_filter_drop_peek_and_map(kind):
    seen = []
    assert [call(op.filter(kind(double)), n) for n in (0, 1)] == [DROP, 1]
    assert [call(op.drop(kind(double)), n) for n in (0, 1)] == [0, DROP]
    assert (call(op.peek(kind(seen.append)), 3), seen) == (3, [3])
    assert call(op.map(kind(double)), 3) == 6


def test_compose_runs_in_order_and_ends_at_a_marker(kind):
    assert call(op.compose(double, kind(str), double), 3) == "66"
    for marker in (DROP, TOMBSTONE):
        assert call(op.compose(kind(lambda _, m=marker: m), raising(KeyError())), 1) is marker


def test_compose_names_the_function_that_forgot_to_return(kind):
    def forgetful(_):
        pass

    with pytest.raises(kpipe.Reject, match="forgetful returned None"):
        call(op.compose(double, kind(forgetful), str), 1)
    assert call(op.compose(kind(forgetful), str), None) == "None"


def test_safe_falls_back_only_on_failure(kind):
    assert call(op.safe(kind(double), fallback=DROP), 2) == 4
    assert call(op.safe(kind(double), fallback=DROP), None) is DROP
    assert call(op.safe(raising(kpipe.Reject("bad")), fallback=kind(str)), 1) == "bad"


@pytest.mark.parametrize(
    "error", [kpipe.Unavailable(), kpipe.NotReady(Future()), kpipe.ConfigError()]
)
def test_safe_does_not_hide_what_is_not_the_records_fault(kind, error):
    with pytest.raises(type(error)):
        call(op.safe(kind(raising(error)), fallback=DROP), 1)


def test_field_operators_change_the_value_in_place(kind):
    order = {"id": None, "old": 1, "password": "x"}
    step = op.compose(
        op.require_field("id"),
        op.rename("old", "new"),
        op.rename("absent", "other"),
        op.remove_fields("password", "absent"),
        op.transform_field("new", kind(double)),
        op.transform_field("absent", kind(double)),
        op.add_field("size", kind(len)),
        op.add_field("source", "web"),
    )
    assert call(step, order) is order
    assert order == {"id": None, "new": 2, "size": 2, "source": "web"}


def test_records_do_not_share_an_added_list():
    step = op.add_field("tags", [])
    step({})["tags"].append("first")
    assert step({}) == {"tags": []}


def test_a_missing_field_or_a_value_without_fields_is_rejected():
    with pytest.raises(kpipe.Reject, match="no field 'id'"):
        op.require_field("id")({})
    steps = op.require_field("a"), op.rename("a", "b"), op.remove_fields("a"), op.add_field("a", 1)
    for step in (*steps, op.transform_field("a", double)):
        with pytest.raises(kpipe.Reject, match="needs a dict, not list"):
            step(["a"])


@pytest.mark.parametrize("make", [op.add_timestamp, op.add_source, op.mark_processed])
def test_a_rejection_names_the_operator_that_was_used(make):
    with pytest.raises(kpipe.Reject, match=rf"^{make.__name__}\(.*needs a dict"):
        make()(["a"])


@pytest.mark.parametrize(
    "build",
    [
        *(op.filter, op.drop, op.peek, op.map, op.compose),
        lambda fn: op.safe(fn, fallback=DROP),
        lambda fn: op.safe(raising(KeyError()), fallback=fn),
        lambda fn: op.add_field("a", fn),
        lambda fn: op.transform_field("a", fn),
    ],
)
@pytest.mark.parametrize(
    ("fn", "message"),
    [(lambda _: asyncio.sleep(0), "an awaitable"), (lambda _: (n for n in "ab"), "a generator")],
)
def test_work_that_was_not_done_is_never_a_result(build, fn, message):
    with pytest.raises(kpipe.ConfigError, match=f"lambda at test_operators.*{message}"):
        call(build(fn), {"a": 1})


@pytest.mark.parametrize(
    "build",
    [
        lambda: op.filter(True),
        lambda: op.compose(),
        lambda: op.remove_fields(["a", "b"]),
        lambda: op.safe(double, fallback=0),
    ],
)
def test_a_wrong_call_is_refused_when_built(build):
    with pytest.raises(kpipe.ConfigError):
        build()


def test_operators_are_offered_by_name_and_name_themselves():
    step = resolve("operators", "remove_fields", fields=["a", "b"])
    assert step({"a": 1, "c": 2}) == {"c": 2}
    whole = resolve("operators", "compose", steps=[step, op.map(double)])
    assert whole.__name__ == "compose(remove_fields('a', 'b'), map(double))"
    assert (op.compose(step, step).nonblocking, whole.nonblocking) == (True, False)
