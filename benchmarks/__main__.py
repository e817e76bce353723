"""Measures kpipe beside its peers on Apache Kafka."""

import argparse
import os
import shlex
import sys
from contextlib import contextmanager, nullcontext

from benchmarks import framed, report
from benchmarks.environments import REQUIREMENTS, python_for
from benchmarks.process import ContenderFailed, command, running
from benchmarks.scenarios import SCENARIOS
from benchmarks.topics import ORDER_COLUMNS, Topics
from tests.bed.jars import KAFKA_VERSION
from tests.bed.kafka import KafkaBroker
from tests.bed.postgres import given_or_started

GIVEN_BROKER = os.environ.get("KPIPE_TEST_BOOTSTRAP_SERVERS")


def parse_arguments():
    """The options, and the contenders to run as (scenario, contender)."""
    listing = "\n".join(f"  {each.name:16}{each.title}" for each in SCENARIOS)
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog=f"scenarios:\n{listing}\n\n"
        "With KPIPE_TEST_BOOTSTRAP_SERVERS set, that broker is used and its topics are reused.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help="default: all")
    parser.add_argument("--rounds", type=int, default=3, help="default: 3")
    parser.add_argument("--only", metavar="CONTENDER,...", help=", ".join(REQUIREMENTS))
    parser.add_argument("--write", action="store_true", help="update results.json and the docs")
    options = parser.parse_args()

    only = set(options.only.split(",")) if options.only else set()
    contenders = {each.name for scenario in SCENARIOS for each in scenario.contenders}
    scenarios = {each.name for each in SCENARIOS}
    for given, known in [(set(options.scenarios), scenarios), (only, contenders)]:
        if unknown := given - known:
            parser.error(f"unknown {', '.join(unknown)}; choose from {', '.join(sorted(known))}")
    plan = [
        (scenario, contender)
        for scenario in SCENARIOS
        if not options.scenarios or scenario.name in options.scenarios
        for contender in scenario.contenders
        if not only or only & {contender.name, contender.program}
    ]
    if not plan:
        parser.error(f"{options.only} takes part in none of those scenarios")
    if options.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {options.rounds}")
    return options, plan


@contextmanager
def broker():
    """Yields the bootstrap servers and a description."""
    if GIVEN_BROKER:
        yield GIVEN_BROKER, "given by KPIPE_TEST_BOOTSTRAP_SERVERS"
        return
    with KafkaBroker(heap="1g", jvm_flags=()) as started:
        yield started.bootstrap_servers, f"Apache Kafka {KAFKA_VERSION}, on the same machine"


@contextmanager
def empty_table():
    """A new server each time, so that nobody pays for another's checkpoint or vacuum."""
    with given_or_started(fsync="on") as server, server.schema() as database:
        database.run(f"CREATE TABLE orders ({ORDER_COLUMNS})")
        yield database


def measure(plan, rounds, topics):
    """Each round runs everything once, so a slow spell of the machine is shared out."""
    figures, failures = {}, 0
    for round_number in range(1, rounds + 1):
        for scenario, contender in plan:
            place = f"[{round_number}/{rounds}] {scenario.name}, {contender.name}"
            try:
                with (
                    empty_table() if scenario.postgres else nullcontext() as database,
                    framed.registry() if scenario.framed else nullcontext("") as registry,
                    running(scenario, contender, topics.servers, database, registry) as process,
                ):
                    measured = scenario.measure(process, topics)
            except ContenderFailed as error:
                print(f"{place} FAILED: {error}", file=sys.stderr)
                failures += 1
                continue
            so_far = figures.setdefault(scenario.name, {}).setdefault(contender.name, {})
            for figure, value in measured.items():
                so_far.setdefault(figure, []).append(round(value, 3))
            summary = ", ".join(f"{report.number(measured[name])} {name}" for name in measured)
            print(f"{place}: {summary}", file=sys.stderr)
    return figures, failures


def main():
    options, plan = parse_arguments()
    programs = dict.fromkeys(contender.program for _, contender in plan)
    for program in programs:
        python_for(program)
    with broker() as (servers, description):
        topics = Topics(servers)
        for backlog in {(each.backlog, each.framed) for each, _ in plan if each.backlog}:
            topics.fill_backlog(*backlog)
        figures, failures = measure(plan, options.rounds, topics)

    print(f"\n{report.tables(figures)}\n")
    if plan[0][0].framed:
        print("A registry scenario cannot be run by hand, as its registry ends with this program.")
    elif GIVEN_BROKER:
        print("To run a contender by hand, as under a profiler, from the checkout:")
        print(shlex.join(command(*plan[0], servers)))
    else:
        print("To get the command that runs one contender, set KPIPE_TEST_BOOTSTRAP_SERVERS.")
    if failures:
        sys.exit(f"{failures} measurements failed. Nothing was written.")
    if options.write:
        report.write(figures, programs, description)


main()
