"""`kpipe lag`."""

import json

import click

from kpipe.cli.app import load_pipeline
from kpipe.cli.connection import Connection
from kpipe.cli.standing import require_durable_store, source_partitions, standings
from kpipe.cli.terminal import note, print_table


def show_lag(app: str, as_json: bool) -> None:
    plan = load_pipeline(app).plan
    require_durable_store(plan)
    with Connection(plan.config) as connection:
        _, found = standings(plan, connection, source_partitions(plan, connection))
    lags = {p: None if at.start is None else at.lag(at.start) for p, at in found.items()}
    rows = [
        {
            "topic": partition.topic,
            "partition": partition.partition,
            "first": at.log.first,
            "position": at.stored and at.stored.offset,
            "settled_beyond": sum(end - start for start, end in at.stored.settled)
            if at.stored
            else 0,
            "end": at.log.end,
            "lag": lags[partition],
        }
        for partition, at in found.items()
    ]
    total = sum(lag or 0 for lag in lags.values())
    if as_json:
        click.echo(json.dumps({"group": plan.group, "lag": total, "partitions": rows}))
    else:
        columns = [name.replace("_", " ").capitalize() for name in rows[0]]
        cells = [["-" if cell is None else cell for cell in row.values()] for row in rows]
        print_table(columns, [*cells, ["total", *[""] * 5, total]], numeric=columns[1:])
    for at in found.values():
        if at.remark:
            note(at.remark)
