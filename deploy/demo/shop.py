"""A pipeline that writes its own input, so that a dashboard has something to show."""

import asyncio
import itertools
import json
import os
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

import kpipe

ORDERS = os.environ.get("SHOP_TOPIC", "orders")
SCORED, DEAD_LETTERS = f"{ORDERS}.scored", f"{ORDERS}.dlq"


async def place_orders(producer: Producer) -> None:
    for number in itertools.count():
        order = {"id": number, "total": random.randrange(-5, 100)}
        value = b"torn" if number % 200 == 0 else json.dumps(order).encode()
        producer.produce(ORDERS, value, f"customer-{random.randrange(300)}".encode())
        producer.poll(0)
        await asyncio.sleep(0.005)


@asynccontextmanager
async def customers() -> AsyncIterator[None]:
    config = {"bootstrap.servers": os.environ["KAFKA_BOOTSTRAP_SERVERS"]}
    admin = AdminClient(config)
    topics = [NewTopic(name, 4) for name in (ORDERS, SCORED, DEAD_LETTERS)]
    creations = map(asyncio.wrap_future, admin.create_topics(topics).values())
    await asyncio.gather(*creations, return_exceptions=True)  # they may be there already
    placing = asyncio.create_task(place_orders(Producer(config)))
    yield
    placing.cancel()


async def score(order: dict[str, Any]) -> dict[str, Any]:
    await asyncio.sleep(random.expovariate(1 / 0.03))
    if random.random() < 0.02:
        raise TimeoutError("the risk service did not answer")
    return order | {"risk": order["total"] % 7}


pipeline = (
    kpipe.json(ORDERS)
    .with_lifespan(customers)
    .filter(lambda order: order["total"] > 0)
    .pipe(score)
    .with_retry(2)
    .with_circuit_breaker(0.5, 100, 10)
    .with_dead_letter_topic(DEAD_LETTERS)
    .with_tracer()
    .with_metrics_reporter()
    .to_kafka(SCORED)
)
