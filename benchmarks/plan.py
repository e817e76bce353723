"""The command line, and what it chooses to run."""

import argparse
import os
import shutil

from benchmarks.environments import REQUIREMENTS
from benchmarks.scenarios import SCENARIOS
from benchmarks.surface.cells import CELLS

EVERYTHING = SCENARIOS + CELLS
GROUPS = {"scenarios": SCENARIOS, "surface": CELLS}


def parse_arguments(arguments=None):
    """The options, and the contenders to run as (scenario, contender)."""
    listing = "\n".join(f"  {each.name:34}{each.title}" for each in EVERYTHING)
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description="Measures kpipe beside its peers on Apache Kafka.",
        epilog=f"scenarios, then the cells of the surface matrix:\n{listing}\n\n"
        "With KPIPE_TEST_BOOTSTRAP_SERVERS set, that broker is used and its topics are reused.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="a name, its start, `scenarios` or `surface`")
    add("--rounds", type=int, help="default: 3 for a scenario, 1 for a cell")
    add("--only", metavar="CONTENDER,...", help=", ".join(REQUIREMENTS))
    exclusive = parser.add_mutually_exclusive_group().add_argument
    exclusive("--write", action="store_true", help="update results.json and the docs")
    exclusive("--python", metavar="PATH", help="run kpipe on this Python, which has it installed")
    options = parser.parse_args(arguments)

    chosen = set()
    for name in options.names or GROUPS:
        if not (found := named(name)):
            parser.error(f"no scenario or cell has a name that starts with {name}; see --help")
        chosen |= {each.name for each in found}
    only = set(options.only.split(",")) if options.only else set()
    known = {each.name for scenario in EVERYTHING for each in scenario.contenders}
    if unknown := only - known:
        parser.error(f"unknown {', '.join(unknown)}; choose from {', '.join(sorted(known))}")
    plan = [
        (scenario, contender)
        for scenario in EVERYTHING
        if scenario.name in chosen
        for contender in scenario.contenders
        if not only or only & {contender.name, contender.program}
    ]
    if not plan:
        parser.error(f"{options.only} takes part in none of those")
    if options.rounds is not None and options.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {options.rounds}")
    if options.python:
        if not (python := shutil.which(options.python)):
            parser.error(f"--python {options.python} is not a program")
        options.python = os.path.abspath(python)  # Contenders start in the checkout.
    return options, plan


def named(name):
    """A group, or the one of exactly that name, or else all whose names start with it."""
    exact = GROUPS.get(name) or [each for each in EVERYTHING if each.name == name]
    return exact or [each for each in EVERYTHING if each.name.startswith(name)]
