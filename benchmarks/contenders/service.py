"""A FastAPI service under uvicorn that hosts a consumer, and answers a caller meanwhile."""

import asyncio
import socket
from contextlib import asynccontextmanager

import uvicorn
from fastapi import FastAPI

from benchmarks.contenders import neighbours


def serve(consumer):
    """`consumer` is an async context manager, entered for the service's lifetime."""

    @asynccontextmanager
    async def lifespan(app):
        async with consumer:
            yield

    app = FastAPI(lifespan=lifespan)

    @app.get("/status")
    async def status():
        return {"status": "ok"}

    listener = socket.create_server(("127.0.0.1", 0))
    neighbours.start_caller(listener.getsockname()[1])
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


@asynccontextmanager
async def as_task(coroutine):
    task = asyncio.create_task(coroutine)
    yield
    task.cancel()
