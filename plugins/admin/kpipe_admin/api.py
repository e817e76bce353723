"""The ASGI application: the API over a `Fleet`, and the dashboard's files."""

import os
import secrets
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, StrictInt

from kpipe import ConfigError, Unavailable
from kpipe_admin.asks import MovePlan, Outcome, Refused, Target
from kpipe_admin.channel import checked_secret
from kpipe_admin.fleet import Fleet
from kpipe_admin.guard import Guard
from kpipe_admin.messages import Switch
from kpipe_admin.overview import Consumer
from kpipe_admin.roster import Point

_STATIC = Path(__file__).parent / "static"


class Aimed(BaseModel):
    model_config = ConfigDict(extra="forbid")

    target: Target


class WorkersRequest(Aimed):
    workers: Annotated[StrictInt, Field(ge=1, le=100_000)]


class MoveRequest(Aimed):
    to: Literal["earliest", "latest"] | StrictInt | AwareDatetime
    partitions: list[int] = []


class LettersRequest(Aimed):
    error: str | None = None


def _client(request: Request) -> str:
    return f"the API's client at {request.client.host if request.client else 'a local socket'}"


By = Annotated[str, Depends(_client)]


def admin_token(given: str | None) -> tuple[str, bool]:
    """The token, and whether it was made up just now."""
    token = (os.environ.get("KPIPE_ADMIN_TOKEN") or None) if given is None else given
    if token is None:
        return secrets.token_urlsafe(24), True
    what = "The admin token (KPIPE_ADMIN_TOKEN, or token=)"
    if not (checked_secret(what, token).isascii() and token.isprintable()) or " " in token:
        raise ConfigError(f"{what} goes in a header, so it must be ASCII without spaces.")
    return token, False


def create_app(fleet: Fleet | None = None, *, token: str | None = None) -> FastAPI:
    """Serve it, or mount it in another application. It connects to nothing until it is used.

    With no `token` and no KPIPE_ADMIN_TOKEN, one is generated and printed to stderr.
    """
    served = fleet or Fleet()
    token, is_generated = admin_token(token)
    if is_generated:
        print(f"The admin token is {token}", file=sys.stderr)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with served:
            yield

    app = FastAPI(
        title="kpipe admin",
        version=version("kpipe-admin"),
        lifespan=lifespan,
        openapi_url="/api/openapi.json",
        docs_url=None,  # both pages load their scripts from a CDN
        redoc_url=None,
    )
    app.add_middleware(Guard, token=token)
    # The guard checks the token. This only puts it in the OpenAPI document.
    app.include_router(_routes(served), dependencies=[Depends(HTTPBearer(auto_error=False))])
    app.mount("/static", StaticFiles(directory=_STATIC))

    @app.get("/", include_in_schema=False)
    def dashboard() -> FileResponse:
        return FileResponse(_STATIC / "index.html")

    def explain(_: Request, error: Exception) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 503 if isinstance(error, Unavailable) else 409)

    for kind in (Refused, ConfigError, Unavailable):
        app.add_exception_handler(kind, explain)
    return app


def _routes(fleet: Fleet) -> APIRouter:
    api = APIRouter(prefix="/api")

    @api.get("/consumers")
    def consumers() -> list[Consumer]:
        """Every group's consumers, with their instances, partitions, lag, rate and findings."""
        return fleet.consumers()

    @api.get("/history")
    def history(group: str, consumer: str) -> list[Point]:
        """Seconds since the epoch, records a second, and lag."""
        return fleet.history(group, consumer)

    @api.post("/workers")
    def set_workers(asked: WorkersRequest, by: By) -> Outcome:
        """Sets the concurrency of each instance."""
        return fleet.set_workers(asked.target, asked.workers, by=by)

    @api.post("/offsets/preview")
    def preview_offsets(asked: MoveRequest) -> MovePlan:
        """Changes nothing. To confirm, post the answer to /api/offsets."""
        return fleet.plan_move(asked.target, asked.to, asked.partitions)

    @api.post("/offsets")
    def move_offsets(plan: MovePlan, by: By) -> Outcome:
        """Moves to the offsets of a preview."""
        return fleet.move(plan, by=by)

    @api.post("/dead-letters/list")
    def list_dead_letters(asked: LettersRequest) -> Outcome:
        """The letters that wait for a replay."""
        return fleet.dead_letters(asked.target, asked.error)

    @api.post("/dead-letters/replay")
    def replay_dead_letters(asked: LettersRequest, by: By) -> Outcome:
        """Republishes them to their source topics, where every group reads them again."""
        return fleet.replay(asked.target, asked.error, by=by)

    @api.post("/{action}")
    def switch(action: Switch, asked: Aimed, by: By) -> Outcome:
        """Pauses, resumes, stops, starts or restarts."""
        return fleet.switch(action, asked.target, by=by)

    return api
