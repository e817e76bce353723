"""The option `decode`: "gzip", "dataclass" or "pydantic". Without it, values are plain JSON."""

import zlib
from dataclasses import dataclass


@dataclass
class User:
    name: str
    city: str


@dataclass
class Line:
    n: int
    title: str


@dataclass
class Event:
    id: int
    rank: int
    draw: int
    type: str
    total: float
    user: User
    lines: list[Line]


def pydantic_event():
    from pydantic import create_model

    def model(plain, **nested):
        fields = plain.__annotations__ | nested
        return create_model(plain.__name__, **{name: (kind, ...) for name, kind in fields.items()})

    return model(Event, user=model(User), lines=list[model(Line)])


def kpipe_options(job):
    match job.options.get("decode"):
        case "gzip":
            return {"codecs": ["gzip"]}
        case "dataclass":
            return {"model": Event}
        case "pydantic":
            return {"model": pydantic_event()}
    return {}


def decoder(job):
    """The quickest function from bytes to the value, for every other program."""
    from orjson import loads

    match job.options.get("decode"):
        case "gzip":
            return lambda data: loads(zlib.decompress(data, wbits=31))
        case "dataclass":
            from msgspec.json import Decoder

            return Decoder(Event).decode
        case "pydantic":
            return pydantic_event().__pydantic_validator__.validate_json
    return loads
