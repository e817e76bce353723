from tests.decisions.rig import Rig


def test_a_freeze_before_a_claimed_partition_has_started_holds_it_too():
    rig = Rig()
    scheduler = rig.scheduler

    def take_at(now):
        scheduler.catch_up(now)
        rig.now = now
        rig.wait(0)
        return rig.take()

    scheduler.watch_for_freezes(4)
    scheduler.catch_up(0)
    scheduler.catch_up(60)
    rig.assign(0)
    rig.admit(0, [(0, b"key")])
    assert [take_at(now) for now in (60, 60.75, 61.5)] == [None] * 3
    assert not scheduler.effects  # with nothing running, a silence may be only a slow start

    scheduler.note_commit_accepted(sent_at=61.5)
    assert take_at(62.25) == (0, 0)
