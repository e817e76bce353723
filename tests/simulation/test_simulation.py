import os
import subprocess
import sys
from pathlib import Path

import pytest

from kpipe import Position
from kpipe.decisions.ledger import Ledger
from tests.simulation.seeds import failure_of, replay_command

SEEDS_IN_A_TEST = 250

TRACE_MANY = """
from tests.simulation.world import simulate
for seed in range(100):
    simulate(seed, tracing=True)
"""


def run_seed(seed):
    if failure := failure_of(seed):
        pytest.fail(f"{failure}\nTo replay it: {replay_command(seed)}", pytrace=False)


@pytest.mark.parametrize("first", range(0, 3000, SEEDS_IN_A_TEST))
def test_every_promise_holds_under_faults(first):
    for seed in range(first, first + SEEDS_IN_A_TEST):
        run_seed(seed)


@pytest.mark.parametrize("seed", [5073, 14177, 25840, 29273, 61821, 67899, 87324, 97312])
def test_a_rare_story_that_once_broke_a_promise(seed):
    run_seed(seed)


def test_a_seed_replays_exactly_in_another_process():
    first, second = (
        subprocess.run(
            [sys.executable, "-c", TRACE_MANY],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            capture_output=True,
            text=True,
            check=True,
        ).stdout.splitlines()
        for hash_seed in "12"
    )
    assert len(first) > 1000
    assert next((pair for pair in zip(first, second, strict=True) if pair[0] != pair[1]), ()) == ()


def test_a_ledger_that_commits_what_it_has_only_read_is_caught(monkeypatch):
    monkeypatch.setattr(Ledger, "position", lambda ledger: Position(ledger.next_offset))
    assert any((failure_of(seed) or "").startswith("lost record") for seed in range(20))
