"""`kpipe demo --dashboard`: two instances with steady traffic, and trouble now and then."""

import asyncio
import itertools
import json
import logging
import math
import random
import secrets
import signal
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from confluent_kafka import Producer

import kpipe
from kpipe.cli.broker import start_broker
from kpipe.cli.terminal import log_to_stderr, note
from kpipe.client_callbacks import guarded
from kpipe.config import producer_config
from kpipe_admin.fleet import Fleet
from kpipe_admin.server import serve

_TOPICS = {"orders": 6, "orders.dlq": 1, "kpipe.admin": 1}
_TROUBLED = "customer-7"
_CYCLE_SECONDS, _TROUBLE_SECONDS = 60, (10, 45)


def run_demo(port: int) -> None:
    log_to_stderr(logging.ERROR)  # the trouble is for the dashboard to show
    logging.getLogger("kpipe.admin").setLevel(logging.WARNING)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    started, secret = time.monotonic(), secrets.token_hex(16)

    async def charge(order: dict[str, Any]) -> None:
        if order["total"] <= 0:
            raise kpipe.Reject(f"order {order['id']} has a total of {order['total']}")
        moment = (time.monotonic() - started) % _CYCLE_SECONDS
        if order["customer"] == _TROUBLED and _TROUBLE_SECONDS[0] < moment < _TROUBLE_SECONDS[1]:
            raise TimeoutError("the customer's account is locked")
        await asyncio.sleep(random.uniform(0.01, 0.04))

    with ExitStack() as stack:
        broker = stack.enter_context(start_broker())
        for topic, partitions in _TOPICS.items():
            broker.create_topic(topic, partitions)
        config = broker.config("billing") | {"security.protocol": "plaintext"}
        stream = (
            kpipe.json("orders", config)
            .with_name("charge-orders")
            .with_concurrency(32)
            .with_retry(30, backoff=2)
            .with_dead_letter_topic("orders.dlq")
            .with_drain_timeout(shutdown=1, revoke=1)
            .with_admin(topic="kpipe.admin", secret=secret, interval=1)
        )
        for _ in range(2):
            stack.enter_context(stream.to_custom(charge).start())
        ended = threading.Event()
        feeder = threading.Thread(target=_feed, args=[config, ended], name="kpipe-demo-feed")
        feeder.start()
        stack.callback(feeder.join)
        stack.callback(ended.set)
        note(f"Two instances charge orders. Every minute, {_TROUBLED} gets stuck. Ctrl-C ends it.")
        serve(Fleet(config, topic="kpipe.admin", secret=secret), "127.0.0.1", port)


def _feed(config: Mapping[str, Any], ended: threading.Event) -> None:
    producer = Producer(guarded(producer_config(config), lambda error: None))
    ids = itertools.count()
    while not ended.wait(0.1):
        for id in itertools.islice(ids, round(40 + 15 * math.sin(time.monotonic() / 5))):
            customer = _TROUBLED if id % 25 == 0 else f"customer-{random.randrange(300)}"
            total = -5 if id % 1_000 == 101 else random.randrange(1, 50_000)
            order = {"id": id, "customer": customer, "total": total}
            producer.produce("orders", json.dumps(order).encode(), customer.encode())
        producer.poll(0)
    producer.flush(1)
