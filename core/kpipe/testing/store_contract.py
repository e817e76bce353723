"""The tests that every offset store must pass."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from uuid import uuid4

from kpipe.errors import ConfigError, Fenced
from kpipe.offsets import Claim, OffsetStore, Partition, Position

NewStore = Callable[[], OffsetStore]

ORDERS_0, ORDERS_1 = Partition("orders", 0), Partition("orders", 1)
PAYMENTS_0 = Partition("payments", 0)


class OffsetStoreContract:
    """A pytest suite. Subclass it as `Test...`, with a fixture named `new_store`.

    The fixture gives a function that makes a store. Within one test, every store that it makes
    works on the same storage, as after a restart. The suite enters those that are context managers.
    Set a test to `None` in the subclass if the store does not make that promise.
    """

    def test_an_unknown_partition_has_no_position(self, new_store: NewStore) -> None:
        with _running(new_store) as store:
            group = _group()
            _same(store.load(group, [ORDERS_0]), {})
            _same(_positions(store.claim(group, [ORDERS_0])), {ORDERS_0: None})
            _same(store.load(group, [ORDERS_0]), {})

    def test_no_partitions_is_no_error(self, new_store: NewStore) -> None:
        with _running(new_store) as store:
            group = _group()
            _save(store, group, {ORDERS_0: Position(1)})
            store.save(group, {})
            _same(store.claim(group, []), {})
            _same(store.load(group, []), {})

    def test_a_position_comes_back_whole_after_a_restart(self, new_store: NewStore) -> None:
        group, large = _group(), 2**62 + 1
        positions = {
            ORDERS_0: Position(5, ((7, 9), (200, 70_000)), 3, "q1Sh-9_ISia_zwGINzRvyQ"),
            ORDERS_1: Position(0, leader_epoch=0),
            PAYMENTS_0: Position(large, ((large + 2, large + 4),)),
        }
        with _running(new_store) as store:
            _save(store, group, positions)
        with _running(new_store) as store:
            _same(store.load(group, list(positions)), positions)
            _same(_positions(store.claim(group, list(positions))), positions)

    def test_only_the_partitions_asked_for_are_loaded(self, new_store: NewStore) -> None:
        with _running(new_store) as store:
            group = _group()
            _save(store, group, {ORDERS_0: Position(1), PAYMENTS_0: Position(2)})
            _same(store.load(group, [ORDERS_0, ORDERS_1]), {ORDERS_0: Position(1)})

    def test_each_save_replaces_the_last_even_backwards(self, new_store: NewStore) -> None:
        with _running(new_store) as store:
            group = _group()
            token = store.claim(group, [ORDERS_0])[ORDERS_0].token
            for position in (Position(9), Position(9, ((11, 12),), 2, "old"), Position(3)):
                store.save(group, {ORDERS_0: Claim(position, token)})
                _same(store.load(group, [ORDERS_0]), {ORDERS_0: position})

    def test_a_save_under_an_older_claim_is_refused(self, new_store: NewStore) -> None:
        with _running(new_store) as store:
            group = _group()
            old = store.claim(group, [ORDERS_0, ORDERS_1])
            _save(store, group, {ORDERS_0: Position(10)})
            _same(_fenced(store, group, old), {ORDERS_0})
            _same(store.load(group, [ORDERS_0]), {ORDERS_0: Position(10)})

    def test_a_claim_fences_before_anything_is_saved(self, new_store: NewStore) -> None:
        with _running(new_store) as store:
            group = _group()
            old = store.claim(group, [ORDERS_0])
            store.claim(group, [ORDERS_0])
            _same(_fenced(store, group, old), {ORDERS_0})
            _same(store.load(group, [ORDERS_0]), {})

    def test_loads_and_claims_of_other_partitions_fence_nobody(self, new_store: NewStore) -> None:
        with _running(new_store) as store:
            group = _group()
            claims = store.claim(group, [ORDERS_0])
            store.load(group, [ORDERS_0])
            store.claim(group, [ORDERS_1, PAYMENTS_0])
            _same(_fenced(store, group, claims), set())

    def test_two_stores_never_both_hold_a_partition(self, new_store: NewStore) -> None:
        """The second either voids the first one's claim, or raises `ConfigError`."""
        with _running(new_store) as first, _running(new_store) as second:
            group = _group()
            claims = first.claim(group, [ORDERS_0])
            _same(second.load(group, [ORDERS_0]), {})
            try:
                second.claim(group, [ORDERS_0])
            except ConfigError:
                _same(_fenced(first, group, claims), set())
            else:
                _same(_fenced(first, group, claims), {ORDERS_0})

    def test_groups_are_kept_apart_whatever_their_names(self, new_store: NewStore) -> None:
        stem = _group()
        groups = [stem + tail for tail in ("", "/orders", "'; --", "%", " é\U0001f600", "a", "A")]
        with _running(new_store) as store:
            tokens = [store.claim(group, [ORDERS_0])[ORDERS_0].token for group in groups]
            for offset, group in enumerate(groups):
                store.save(group, {ORDERS_0: Claim(Position(offset), tokens[offset])})
            for offset, group in enumerate(groups):
                _same(store.load(group, [ORDERS_0]), {ORDERS_0: Position(offset)})

    def test_only_the_highest_ranges_may_be_dropped(self, new_store: NewStore) -> None:
        saved, loaded = _round_trip_of_many_ranges(new_store)
        _same(loaded, Position(saved.offset, saved.settled[: len(loaded.settled)]))

    def test_every_range_is_kept(self, new_store: NewStore) -> None:
        saved, loaded = _round_trip_of_many_ranges(new_store)
        _same(len(loaded.settled), len(saved.settled))


@contextmanager
def _running(new_store: NewStore) -> Iterator[OffsetStore]:
    store = new_store()
    with store if isinstance(store, AbstractContextManager) else nullcontext():
        yield store


def _group() -> str:
    return f"group-{uuid4().hex}"


def _positions(claims: Mapping[Partition, Claim]) -> dict[Partition, Position | None]:
    return {partition: claim.position for partition, claim in claims.items()}


def _save(store: OffsetStore, group: str, positions: Mapping[Partition, Position]) -> None:
    claims = store.claim(group, list(positions))
    store.save(group, {p: Claim(positions[p], claim.token) for p, claim in claims.items()})


def _fenced(store: OffsetStore, group: str, claims: Mapping[Partition, Claim]) -> set[Partition]:
    """Saves under `claims`, and returns the partitions that were refused."""
    try:
        store.save(group, {p: Claim(Position(99), claim.token) for p, claim in claims.items()})
    except Fenced as error:
        _same(bool(error.partitions), True)
        return set(error.partitions)
    return set()


def _round_trip_of_many_ranges(new_store: NewStore) -> tuple[Position, Position]:
    position = Position(1, tuple((start, start + 2) for start in range(3, 30_003, 3)))
    with _running(new_store) as store:
        group = _group()
        _save(store, group, {ORDERS_0: position})
        return position, store.load(group, [ORDERS_0])[ORDERS_0]


def _same(actual: object, expected: object) -> None:
    # pytest explains a failed assert only in the modules that it collects.
    __tracebackhide__ = True
    if actual != expected:
        raise AssertionError(f"expected {expected!r:.500}, but the store gave {actual!r:.500}")
