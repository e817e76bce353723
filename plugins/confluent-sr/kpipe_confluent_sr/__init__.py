"""The schema resolver `confluent`, for any registry with Confluent's REST API."""

from collections.abc import Callable, Mapping

import kpipe
from kpipe_confluent_sr.resolver import SchemaRegistry

__all__ = ["SchemaRegistry"]


@kpipe.hookimpl
def kpipe_schema_resolvers() -> Mapping[str, Callable[..., object]]:
    return {"confluent": SchemaRegistry}
