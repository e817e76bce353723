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


# For the documents of the surface matrix. Those named `by_hand` do in one function what kpipe is
# given in parts.

# A Pareto distribution, with a mean of about 10 ms and one call in 1,000 over half a second.
HEAVY_TAIL_S = [0.0035 / ((draw + 0.5) / 1000) ** (1 / 1.5) for draw in range(1000)]
_failed_once = set()


async def nothing_async(event):
    tick()


async def await_noting_hottest(event):
    await asyncio.sleep(0.01)
    tick()
    if event["rank"] == 0:
        delays.append(0.01)


async def await_heavy_tail(event):
    await asyncio.sleep(HEAVY_TAIL_S[event["draw"]])
    tick()


def block_heavy_tail(event):
    time.sleep(HEAVY_TAIL_S[event["draw"]])
    tick()


async def timeout_by_hand(event):
    async with asyncio.timeout(30):
        await await_10ms(event)


def read_header(event, headers):
    if dict(headers)["tenant"]:
        tick()


def fail_one_in_10(event):
    tick()
    if event["draw"] < 100:
        raise ValueError("this event cannot be billed")


def fail_once_in_10(event):
    if event["draw"] < 100:
        if event["id"] not in _failed_once:
            _failed_once.add(event["id"])
            raise ValueError("try again")
        _failed_once.remove(event["id"])
    tick()


def retry_by_hand(event):
    try:
        fail_once_in_10(event)
    except ValueError:
        fail_once_in_10(event)


def keep_half(event):
    """Counts what it drops, as the sink counts the rest."""
    if event["draw"] < 500:
        return True
    tick()
    return False


def filter_by_hand(event):
    if keep_half(event):
        nothing(event)


def lines_of(event):
    return event["lines"]


def take_line(line):
    if line["n"] == 0:
        tick()


def flat_map_by_hand(event):
    for line in lines_of(event):
        take_line(line)


def is_large(event):
    return event["total"] > 500


def when_by_hand(event):
    nothing(price(event) if is_large(event) else event)


def ignore(anything):
    pass


def two_calls_by_hand(event):
    ignore(event)
    nothing(event)


HANDLERS = {"viewed": nothing, "bought": nothing}


def dispatch_by_hand(event):
    HANDLERS[event["type"]](event)


def nothing_a_batch(events):
    committed(len(events))


def has_total(event):
    return event["total"] > 0


async def enrich(event):
    tick()
    return event | {"risky": event["total"] > 1000}


def enrich_by_hand(event):
    if has_total(event):  # Every document has.
        tick()
        return event | {"risky": event["total"] > 1000}
    raise ValueError("an event has no total")
