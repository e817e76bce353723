"""The format `protobuf`. The protobuf runtime is loaded when one of these names is first used."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

import kpipe

if TYPE_CHECKING:
    from kpipe_protobuf.catalog import Catalog
    from kpipe_protobuf.format import Protobuf

__all__ = ["Catalog", "Protobuf"]


def __getattr__(name: str) -> Any:
    modules = {"Catalog": "catalog", "Protobuf": "format"}
    if name not in modules:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{modules[name]}"), name)


def _protobuf(schema: Any = None, *, message: str | None = None) -> kpipe.Format[Any]:
    from kpipe_protobuf.format import Protobuf

    return Protobuf(schema, message=message)


@kpipe.hookimpl
def kpipe_formats() -> Mapping[str, Callable[..., kpipe.Format[Any]]]:
    return {"protobuf": _protobuf}
