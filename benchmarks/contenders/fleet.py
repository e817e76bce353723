"""Several kpipe instances in one process, and an operator who keeps giving them commands."""

import secrets
import time

import kpipe_admin

ADMIN = {"topic": "kpipe-bench-admin", "secret": secrets.token_hex(16)}


def give_commands(stream, job, work):
    """Never returns. Each command that every instance has acknowledged counts as a record."""
    count, target = job.options["instances"], kpipe_admin.Target(group=job.consumer["group.id"])
    for _ in range(count):
        stream.to_custom(lambda order: None).start()
    fleet = kpipe_admin.Fleet(job.consumer, **ADMIN)
    while sum(bool(i.partitions) for c in fleet.consumers() for i in c.instances) < count:
        time.sleep(0.1)
    while True:
        command = {"created": time.time()}
        outcome = fleet.set_workers(target, 64)
        if sum(ack.ok for ack in outcome.acks) == count:
            work(command)
        time.sleep(0.02)
