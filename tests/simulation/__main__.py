"""Runs many seeds on every core, or replays one with a trace."""

import argparse
import sys
from collections import defaultdict
from multiprocessing import Pool
from time import monotonic

from tests.simulation.seeds import failure_of, replay_command
from tests.simulation.story import Story
from tests.simulation.world import simulate

_SHOWN_OF_A_KIND = 3


def main():
    parser = argparse.ArgumentParser("python -m tests.simulation", description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=2000, help="how many seeds to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to begin with")
    parser.add_argument("--seed", type=int, help="replay this seed, with a trace")
    arguments = parser.parse_args()
    if arguments.seed is None:
        return sweep(range(arguments.first, arguments.first + arguments.count))
    story = Story(arguments.seed)
    print(story)
    for id, log in story.logs.items():
        print(id, *log, sep="\n  ")
    simulate(arguments.seed, tracing=True)
    print("Every promise held.")
    return 0


def sweep(seeds):
    started, failed = monotonic(), defaultdict(list)
    with Pool() as pool:
        for seed, failure in zip(seeds, pool.imap(failure_of, seeds, 50), strict=True):
            if failure is not None:
                alike = failed[failure.partition(":")[0]]
                alike.append(seed)
                if len(alike) <= _SHOWN_OF_A_KIND:
                    print(f"{failure}\n  {replay_command(seed)}", flush=True)
    for check, alike in failed.items():
        print(f"{check}: {len(alike)} seeds, beginning with {alike[:10]}")
    failures, seconds = sum(map(len, failed.values())), monotonic() - started
    print(f"{len(seeds)} seeds in {seconds:.0f} s, of which {failures} failed.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
