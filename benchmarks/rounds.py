"""Takes the measurements of a plan. One that fails is reported, and the rest go on."""

import sys
from contextlib import contextmanager, nullcontext

from confluent_kafka import KafkaException

from benchmarks import framed
from benchmarks.markdown import number
from benchmarks.process import ContenderFailed, command, running
from benchmarks.surface.cells import Cell
from benchmarks.topics import ORDER_COLUMNS
from tests.bed.postgres import given_or_started


@contextmanager
def empty_table():
    """A new server each time, so that nobody pays for another's checkpoint or vacuum."""
    with given_or_started(fsync="on") as server, server.schema() as database:
        database.run(f"CREATE TABLE orders ({ORDER_COLUMNS})")
        yield database


def measure_once(scenario, contender, topics, python):
    with (
        empty_table() if scenario.postgres else nullcontext() as database,
        framed.registry() if scenario.framed else nullcontext("") as registry,
        running(scenario, contender, topics.servers, python, database, registry) as process,
    ):
        return scenario.measure(process, topics)


def measure(plan, topics, rounds=None, python=None):
    """The figures, and what failed.

    Each round runs everything once, so a slow spell of the machine is shared out. Within a round,
    cells that would take the very same measurement share it.
    """
    figures, failures = {}, []
    for round_number in range(1, (rounds or 3) + 1):
        taken = {}
        for scenario, contender in plan:
            is_cell = isinstance(scenario, Cell)
            if round_number > (last := rounds or (1 if is_cell else 3)):
                continue
            place = f"[{round_number}/{last}] {scenario.name}, {contender.name}"
            same = scenario.measure, *command(scenario, contender, topics.servers, python)
            if not is_cell or same not in taken:
                try:
                    taken[same] = measure_once(scenario, contender, topics, python)
                    summary = ", ".join(f"{number(n)} {name}" for name, n in taken[same].items())
                except (ContenderFailed, KafkaException, OSError) as error:
                    taken[same], summary = {}, f"FAILED: {error}"
                    failures.append(place)
                print(f"{place}: {summary}", file=sys.stderr)
            for figure, value in taken[same].items():
                so_far = figures.setdefault(scenario.name, {}).setdefault(contender.name, {})
                so_far.setdefault(figure, []).append(round(value, 3))
    return figures, failures
