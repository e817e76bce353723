import logging
import shutil
import sys
import tempfile
from pathlib import Path

import click

from tests.soak.run import run
from tests.soak.verdict import by_thirds, objections, table


@click.command(context_settings={"show_default": True})
@click.option("--minutes", type=click.FloatRange(2), default=45)
@click.option("--seed", default=1, help="Picks the faults and the pauses; timing still varies.")
def main(minutes, seed):
    """Checks that long-lived consumers stay level under faults, and lose no record."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    folder = Path(tempfile.mkdtemp(prefix="kpipe-soak-"))
    click.echo(f"Logs and samples are in {folder}, and stay there if the run fails.", err=True)
    total, reports = run(minutes * 60, seed, folder)
    click.echo(f"{total:,} records, seed {seed}, {minutes:g} minutes")
    failures = []
    for driver, faults, samples, lost in reports:
        figures = by_thirds(samples)
        click.echo(f"\n{table(driver, figures)}")
        click.echo("  faults: " + ", ".join(f"{n} {kind}" for kind, n in sorted(faults.items())))
        click.echo("  lost: " + ", ".join(f"{len(r):,} by the {s} sink" for s, r in lost.items()))
        found = objections(figures)
        found += [f"the {s} sink lost records, first {r[:10]}" for s, r in lost.items() if r]
        failures += [f"FAILED {driver}: {text}" for text in found]
    if failures:
        sys.exit("\n" + "\n".join(failures))
    click.echo("\nLevel, and nothing lost.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
