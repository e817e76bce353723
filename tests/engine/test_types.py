"""A user's program under `mypy --strict`."""

import subprocess
import sys
import textwrap
from pathlib import Path

RIGHT = """
    from collections.abc import AsyncIterator, Iterator
    from contextlib import asynccontextmanager
    from dataclasses import dataclass
    from typing import assert_type

    import kpipe
    from kpipe import Record, Stream

    @dataclass
    class Order:
        total: int

    def parse(data: bytes) -> Order:
        return Order(int(data))

    async def total(order: Order) -> int:
        return order.total

    def label(amount: int) -> str | None:
        return str(amount) if amount else None

    def letters(text: str) -> Iterator[bytes]:
        yield text.encode()

    async def sizes(data: bytes) -> AsyncIterator[int]:
        yield len(data)

    def halve(record: Record[int]) -> Record[float]:
        return record.replace(value=record.value / 2).with_header("halved", "yes")

    async def halve_later(record: Record[int]) -> Record[float]:
        return halve(record)

    async def save(amount: float) -> None: ...

    @asynccontextmanager
    async def lifespan() -> AsyncIterator[None]:
        yield

    orders = kpipe.bytes("orders").pipe(parse).filter(lambda order: order.total > 0)
    assert_type(orders, Stream[Order])
    assert_type(kpipe.custom("orders", format=parse), Stream[Order])
    assert_type(orders.pipe(lambda order: order.total), Stream[int])
    assert_type(orders.pipe(lambda order: order if order.total else kpipe.DROP), Stream[Order])
    totals = orders.with_concurrency(8).with_lifespan(lifespan).pipe(total).peek(print)
    assert_type(totals, Stream[int])
    assert_type(totals.when(lambda n: n > 1, hex, oct), Stream[str])
    assert_type(totals.filter_map(label).flat_map(letters), Stream[bytes])
    assert_type(totals.flat_map(lambda n: [str(n)]), Stream[str])
    halves = kpipe.bytes("orders").flat_map(sizes).pipe(halve, record=True)
    assert_type(halves, Stream[float])
    assert_type(totals.pipe(halve_later, record=True), Stream[float])
    assert_type(totals.pipe(lambda record: record.offset, record=True), Stream[int])
    assert_type(totals.filter_map(halve, record=True), Stream[float])
    assert_type(totals.flat_map(lambda record: [halve(record)], record=True), Stream[float])
    assert_type(totals.when(repr, halve, halve, record=True), Stream[float])
    assert_type(halves.to_custom(save).run().messages_processed, int)

    async def main() -> None:
        async with halves.to_kafka("out") as handle:
            assert_type(handle.is_healthy(), bool)
"""

MISTAKES = [
    "orders.pipe(label)",
    "orders.filter(lambda order: order.totl)",
    "totals.pipe(halve)",
    "totals.filter_map(label).to_custom(save)",
    "totals.with_processing_mode('fast')",
]


def test_types_carry_down_the_chain_and_each_mistake_is_caught(tmp_path, pytestconfig):
    right = textwrap.dedent(RIGHT).splitlines()
    (tmp_path / "app.py").write_text("\n".join([*right, *MISTAKES]))
    cache = Path(pytestconfig.rootpath, ".mypy_cache", "user")
    command = [sys.executable, "-m", "mypy", "--strict", f"--cache-dir={cache}", "app.py"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    faulted = {int(line.split(":")[1]) for line in report.splitlines() if ": error:" in line}
    assert faulted == {len(right) + 1 + n for n in range(len(MISTAKES))}, report
