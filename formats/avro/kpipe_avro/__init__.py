"""The format `avro`. fastavro is loaded when a format is built."""

from collections.abc import Callable, Mapping
from typing import Any

import kpipe
from kpipe_avro.format import Avro
from kpipe_avro.schema import Catalog

__all__ = ["Avro", "Catalog"]


@kpipe.hookimpl
def kpipe_formats() -> Mapping[str, Callable[..., kpipe.Format[Any]]]:
    return {"avro": Avro}
