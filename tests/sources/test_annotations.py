"""Annotations that only a type checker can resolve, and `type` aliases."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, get_type_hints

import pydantic
import pytest
lazy from stubs_that_are_not_installed import Absent

import kpipe
from kpipe.testing import run

if TYPE_CHECKING:
    from decimal import Decimal


@dataclass
class Created:
    id: int


class Paid(pydantic.BaseModel):
    id: pydantic.PositiveInt


@dataclass
class Box[T]:
    item: T


type Event = Created
type Payment = Paid
type Payments = list[Payment]
type Wrapped = kpipe.Record[Event]
type Count = int


def unimported(value: Decimal) -> Decimal:
    return value


def uninstalled(value: Absent) -> Absent:
    return value


@pytest.mark.parametrize("step", [unimported, uninstalled])
def test_a_steps_annotations_need_not_resolve(step):
    [record] = run(kpipe.json("in").pipe(step).to_custom(step), [1]).records
    assert record.value == 1


def test_a_factorys_annotations_need_not_resolve_and_may_be_aliases():
    def times(count: Count, unit: Decimal | None = None, client: Absent = None):
        return lambda value: value * count

    registry = kpipe.Registry()
    registry.operators.register_factory("times", times)
    step = registry.operators.get("times", count="3")

    assert step(2) == 6


def test_a_handler_is_given_the_model_behind_an_alias():
    seen = []

    def on_value(event: Event, unit: Decimal | None = None) -> Absent:
        seen.append(event)

    def on_record(record: Wrapped):
        seen.append(record.value)

    given = [{"type": "a", "id": 1}]
    run(kpipe.json("in").to_handlers({"a": on_value}, field="type"), given)
    run(kpipe.json("in").to_handlers({"a": on_record}, field="type", record=True), given)

    assert seen == [Created(1), Created(1)]


def boxed(event: Box[Created]):
    assert event == Box(Created(1))


def optional(event: Box[Created] | None):
    boxed(event)


def bounded[T: Box[Created]](event: T):
    boxed(event)


@pytest.mark.parametrize("handler", [boxed, optional, bounded])
def test_a_handlers_model_may_be_generic_optional_or_a_bound(handler):
    pipeline = kpipe.json("in").skip_failed().to_handlers({"a": handler}, resolver=lambda _: "a")
    outcome = run(pipeline, [{"item": {"id": 1}}, {"junk": 1}])

    assert [record.offset for record in outcome.records] == [0]
    assert [type(failed.error) for failed in outcome.failed] == [kpipe.Reject]


def test_an_optional_model_lets_null_through():
    seen = []

    def handler(event: Created | None):
        seen.append(event)

    run(kpipe.json("in").to_handlers({"a": handler}, resolver=lambda _: "a"), [b"null", {"id": 1}])
    assert seen == [None, Created(1)]


def test_the_annotations_of_every_public_name_resolve():
    public = [getattr(kpipe, name) for name in kpipe.__all__]
    hints = {each: get_type_hints(each) for each in public if callable(each)}
    assert "SchemaResolver" in str(hints[kpipe.SinkContext]["registry"])


@pytest.mark.parametrize("handler", [unimported, uninstalled])
def test_a_handler_whose_model_cannot_be_found_is_refused(handler):
    with pytest.raises(kpipe.ConfigError, match=f"cannot tell what {handler.__name__} takes"):
        kpipe.json("in").to_handlers({"a": handler})


@pytest.mark.parametrize(
    ("model", "given", "expected"),
    [(Payment, {"id": 1}, Paid(id=1)), (Payments, [{"id": 1}], [Paid(id=1)])],
)
def test_a_model_may_be_an_alias(model, given, expected):
    [record] = run(kpipe.json("in", model=model).to_custom(repr), [given]).records
    assert record.value == expected


def test_an_alias_does_not_hide_a_handler_that_is_never_called():
    with pytest.raises(kpipe.ConfigError, match="would never call"):
        kpipe.json("in", model=Event).to_handlers({Created: print, Paid: print})
