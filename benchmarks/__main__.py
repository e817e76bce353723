"""Measures kpipe beside its peers on Apache Kafka."""

import os
import shlex
import sys
from contextlib import contextmanager

from benchmarks import report, rounds
from benchmarks.environments import python_for
from benchmarks.plan import parse_arguments
from benchmarks.process import command
from benchmarks.surface import tables as surface
from benchmarks.topics import Topics
from tests.bed.jars import KAFKA_VERSION
from tests.bed.kafka import KafkaBroker

GIVEN_BROKER = os.environ.get("KPIPE_TEST_BOOTSTRAP_SERVERS")


@contextmanager
def broker():
    """Yields the bootstrap servers and a description."""
    if GIVEN_BROKER:
        yield GIVEN_BROKER, "given by KPIPE_TEST_BOOTSTRAP_SERVERS"
        return
    with KafkaBroker(heap="1g", jvm_flags=()) as started:
        yield started.bootstrap_servers, f"Apache Kafka {KAFKA_VERSION}, on the same machine"


def main():
    options, plan = parse_arguments()
    programs = dict.fromkeys(contender.program for _, contender in plan)
    for program in programs:
        python_for(program, options.python)
    with broker() as (servers, description):
        topics = Topics(servers)
        for backlog in dict.fromkeys(each.backlog or scenario.backlog for scenario, each in plan):
            if backlog:
                topics.fill(backlog)
        figures, failures = rounds.measure(plan, topics, options.rounds, options.python)

    for tables in filter(None, [report.tables(figures), surface.tables(figures)]):
        print(f"\n{tables}\n")
    if plan[0][0].framed:
        print("A registry scenario cannot be run by hand, as its registry ends with this program.")
    elif GIVEN_BROKER:
        print("To run a contender by hand, as under a profiler, from the checkout:")
        print(shlex.join(command(*plan[0], servers, options.python)))
    else:
        print("To get the command that runs one contender, set KPIPE_TEST_BOOTSTRAP_SERVERS.")
    if options.write:
        report.write(figures, programs, description)
    if failures:
        sys.exit("These failed, and any figures stored for them are older:\n" + "\n".join(failures))


main()
