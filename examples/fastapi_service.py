"""A web service that also consumes. Its endpoint and its pipeline share one loop and one client.

RISK_URL=http://localhost:9000 uvicorn fastapi_service:app
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx
from fastapi import FastAPI, Response

import kpipe

Order = dict[str, Any]


async def score(order: Order) -> Order:
    response = await app.state.risk.post("/scores", json={"customer": order["customer"]})
    return order | {"risk": response.raise_for_status().json()["risk"]}


pipeline = (
    kpipe.json("orders")
    .pipe(score)
    .with_concurrency(100)  # the size of httpx's pool
    .treat_as_unavailable(httpx.TransportError)
    .with_retry(3)
    .with_dead_letter_topic("orders.dlq")
    .to_kafka("orders.scored")
)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    # In this order, the pipeline drains and commits before the client closes.
    async with (
        httpx.AsyncClient(base_url=os.environ["RISK_URL"]) as app.state.risk,
        pipeline as app.state.consumer,
    ):
        yield


app = FastAPI(lifespan=lifespan)


@app.post("/quotes")
async def quote(order: Order) -> Order:
    return await score(order)


@app.get("/health")
async def health(response: Response) -> dict[str, Any]:
    found = app.state.consumer.health()
    response.status_code = 200 if found.live else 503
    return {"state": found.state, "problems": found.problems}
