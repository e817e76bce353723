"""Works out a new field for the orders of a span of time, and ends.

    python backfill.py orders orders.totalled 2026-03-01T00:00Z 2026-04-01T00:00Z

It has a group of its own for each span. So it leaves the live consumer alone, and after an
interruption the same command goes on where it stopped.
"""

import argparse
from datetime import datetime
from typing import Any

import kpipe


def add_total(order: dict[str, Any]) -> dict[str, Any]:
    return order | {"total": sum(line["cents"] * line["count"] for line in order["lines"])}


def main() -> None:
    parser = argparse.ArgumentParser(description="Add totals to the orders of a span of time.")
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("start", type=datetime.fromisoformat)
    parser.add_argument("end", type=datetime.fromisoformat)
    job = parser.parse_args()

    group = f"backfill-{job.target}-{job.start.timestamp():.0f}-{job.end.timestamp():.0f}"
    metrics = (
        kpipe.json(job.source, {"group.id": group})
        .with_range(start=job.start, end=job.end)
        .pipe(add_total)
        .to_kafka(job.target)
        .run()
    )
    print(f"{metrics.messages_processed} orders written to {job.target}.")


if __name__ == "__main__":
    main()
