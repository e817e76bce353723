"""Annotations that only a type checker can resolve, and `type` aliases."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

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
