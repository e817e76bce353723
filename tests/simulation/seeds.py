"""What became of a seed, in words that say how to see it again."""

from tests.simulation.checker import Violation
from tests.simulation.world import simulate


def failure_of(seed):
    try:
        simulate(seed)
    except Violation as violation:
        return str(violation)
    except Exception as error:
        return f"exception: {error!r}"
    return None


def replay_command(seed):
    return f"python -m tests.simulation --seed {seed}"
