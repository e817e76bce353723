"""Sends each ticket to a slow service that allows 600 requests a minute.

SUMMARY_URL=http://localhost:9000/summaries kpipe run rate_limited_calls.py:pipeline

Calls overlap, so the quota sets the pace and not the service's latency. The limit is for each
process: divide it if you run several.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx

import kpipe

URL = os.environ["SUMMARY_URL"]

client: httpx.AsyncClient


@asynccontextmanager
async def connections() -> AsyncIterator[None]:
    global client
    async with httpx.AsyncClient(timeout=None) as client:  # with_timeout bounds the whole call
        yield


async def summarise(ticket: dict[str, Any]) -> dict[str, Any]:
    response = await client.post(URL, json={"text": ticket["text"]})
    if response.status_code == 429:
        # This uses no retry, and holds the other tickets' calls too.
        asked = response.headers.get("Retry-After", "")
        raise kpipe.Unavailable("over quota", retry_after=int(asked) if asked.isdecimal() else 10)
    if response.status_code == 422:
        raise kpipe.Reject("the service cannot read this ticket")
    return ticket | {"summary": response.raise_for_status().json()["summary"]}


pipeline = (
    kpipe.json("tickets")
    .pipe(summarise)
    .with_lifespan(connections)
    .with_processing_mode("parallel")
    .with_concurrency(100)
    .with_rate_limit(600, per=60)
    .with_timeout(60)
    .with_retry(4, backoff=2, strategy="exponential")
    .treat_as_unavailable(httpx.ConnectError)
    .with_dead_letter_topic("tickets.dlq")
    .to_kafka("tickets.summarised")
)
