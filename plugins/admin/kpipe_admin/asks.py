"""What an operator asks of a fleet, and what comes of it."""

from pydantic import BaseModel, ConfigDict

from kpipe_admin.messages import Ack, Offset


class Refused(Exception):
    """Nothing was sent. The message says why."""


class Target(BaseModel):
    """The instances that match every field that is given. At least one must be."""

    # A misspelt field must not widen the target.
    model_config = ConfigDict(extra="forbid")

    group: str | None = None
    consumer: str | None = None
    instance: str | None = None
    topic: str | None = None

    def __str__(self) -> str:
        return ", ".join(f"{field} {value!r}" for field, value in self if value is not None)


class Outcome(BaseModel):
    ok: bool
    acks: list[Ack]
    unmoved: list[str] = []


class Move(Offset):
    committed: int | None = None


class MovePlan(BaseModel):
    """A preview. Confirming it moves to exactly these offsets."""

    target: Target
    moves: list[Move]
