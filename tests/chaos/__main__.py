import logging
import shutil
import sys
import tempfile
import time
from pathlib import Path

import click

from tests.chaos.run import GUARANTEES, run


@click.command(context_settings={"show_default": True})
@click.option("--records", type=click.IntRange(10_000), default=1_000_000)
@click.option("--faults", type=click.IntRange(5), default=100)
@click.option("--seed", default=1, help="Picks the faults and the pauses; timing still varies.")
@click.option("--only", type=click.Choice(GUARANTEES), help="Run one guarantee, not both.")
def main(records, faults, seed, only):
    """Runs consumer groups under faults, and counts lost, duplicated and out-of-order records."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    folder, started = Path(tempfile.mkdtemp(prefix="kpipe-chaos-")), time.monotonic()
    click.echo(f"The consumers' logs are in {folder}, and stay there if the run fails.", err=True)
    reports = run([only] if only else GUARANTEES, records, faults, seed, folder)
    click.echo(f"{records:,} records, seed {seed}, {time.monotonic() - started:.0f} s")
    for report in reports:
        click.echo(report)
    if broken := {r.name: r.broken_promises for r in reports if r.broken_promises}:
        sys.exit(f"Promises were broken. The first records of each kind: {broken}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
