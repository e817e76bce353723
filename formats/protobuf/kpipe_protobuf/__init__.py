"""The format `protobuf`. The protobuf runtime is loaded when one of these names is first used."""

from collections.abc import Callable, Mapping
from typing import Any

import kpipe
lazy from kpipe_protobuf.catalog import Catalog
lazy from kpipe_protobuf.format import Protobuf

__all__ = ["Catalog", "Protobuf"]


def _protobuf(schema: Any = None, *, message: str | None = None) -> kpipe.Format[Any]:
    return Protobuf(schema, message=message)


@kpipe.hookimpl
def kpipe_formats() -> Mapping[str, Callable[..., kpipe.Format[Any]]]:
    return {"protobuf": _protobuf}
