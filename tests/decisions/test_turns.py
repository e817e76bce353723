from kpipe import Partition
from kpipe.decisions.turns import Turns

PARTITIONS = [Partition("t", number) for number in range(6)]
MIB = 1 << 20


class Client:
    """Each second it fetches from the first two backlogged partitions that are not paused."""

    def __init__(self, bytes_a_second=20 * MIB, unreachable=()):
        self.turns = Turns()
        self.offsets = dict.fromkeys(PARTITIONS, 0)
        self.now = self.received = self.dry_seconds = 0
        self._bytes_a_second, self._unreachable = bytes_a_second, unreachable
        self._is_dry = False

    def run(self, seconds):
        for _ in range(seconds):
            self.turns.review(dict(self.offsets), self.received, self._is_dry, self.now)
            away = {*self.turns.resting, *self._unreachable}
            fetched = [id for id in self.offsets if id not in away][:2]
            for id in fetched:
                self.offsets[id] += 1
            self._is_dry = not fetched
            self.dry_seconds += self._is_dry
            self.received += self._bytes_a_second * bool(fetched)
            self.now += 1
        return list(self.offsets.values())


def test_backlogged_partitions_get_equal_turns():
    assert Client().run(60) == [20] * 6


def test_a_slow_reader_has_longer_turns_as_each_wastes_a_fetch():
    client = Client(bytes_a_second=MIB)
    assert client.run(30) == [30, 30, 0, 0, 0, 0]
    assert client.run(60) == [30] * 6


def test_nobody_rests_while_every_partition_moves():
    client = Client()
    client.offsets = dict.fromkeys(PARTITIONS[:2], 0)
    assert client.run(60) == [60, 60]


def test_a_partition_that_cannot_be_fetched_holds_the_others_up_only_for_a_moment():
    client = Client(unreachable=PARTITIONS[2:])
    assert client.run(60)[:2] == [50, 50]


def test_the_rest_ends_once_the_others_have_caught_up():
    client = Client()
    client.run(6)
    assert client.turns.resting == set(PARTITIONS[:2])
    client.offsets = dict.fromkeys(PARTITIONS[:2], 5)
    client.run(1)
    assert not client.turns.resting
