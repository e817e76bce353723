"""The user's functions, the same for every contender. Each counts a record when it is done."""

import asyncio
import itertools
import time
from collections import deque

# A tick is one C call, which is atomic under threads.
tick = itertools.count().__next__
_readings = itertools.count()
delays = deque()


def counted():
    """Records done so far. Reading takes a tick itself, so earlier readings are subtracted."""
    return tick() - next(_readings)


def nothing(order):
    tick()


async def await_10ms(order):
    await asyncio.sleep(0.01)
    tick()


async def await_100ms(order):
    await asyncio.sleep(0.1)
    tick()


async def await_one_in_100(order):
    if order["bucket"] == 0:
        await asyncio.sleep(0.05)
    tick()


def block_10ms(order):
    time.sleep(0.01)
    tick()


def block_1ms(order):
    time.sleep(0.001)
    tick()


def block_1ms_a_batch(orders):
    time.sleep(0.001)
    for _ in orders:
        tick()


def committed(count):
    deque(itertools.islice(tick.__self__, count), maxlen=0)


def fail_one_in_100(order):
    if order["bucket"] == 0:
        raise ValueError("this order cannot be billed")
    tick()


def add_tax(order):
    order["tax"] = order["total"] * 0.2
    tick()
    return order


def burn_5ms(order):
    """CPU time, so that a call which shares its core takes longer."""
    until = time.thread_time() + 0.005
    while time.thread_time() < until:
        sum(range(2000))
    return order


def price(order):
    order["tax"] = order["total"] * 0.2
    return order


def label(order):
    order["label"] = f"{order['customer']}/{order['id']}"
    return order


def redact(order):
    del order["customer"]
    return order


def pass_through(record, call_next):
    return call_next(record)


def note_delay(order):
    delays.append(time.time() - order["created"])
    tick()
