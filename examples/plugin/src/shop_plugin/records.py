"""An operator, a format and a sink."""

import csv
import io
import json
import os
import threading
from collections.abc import Callable
from typing import Any, Self

import kpipe


def mask(field: str | int) -> Callable[[Any], Any]:
    """Hides one field of a dict, or one column of a row."""

    def masked(value: Any) -> Any:
        try:
            value[field] = "*" * len(value[field])
        except LookupError:
            raise kpipe.Reject(f"there is no field {field!r} to mask") from None
        return value

    return masked


class CsvFormat:
    """One row in each record. Whatever `decode` raises marks the record as bad."""

    nonblocking = True

    def decode(self, data: bytes, /) -> list[str]:
        [row] = csv.reader(io.StringIO(data.decode(), newline=""), strict=True)
        return row

    def encode(self, row: list[str], /) -> bytes:
        csv.writer(text := io.StringIO()).writerow(row)
        return text.getvalue().removesuffix("\r\n").encode()


class JsonLinesSink:
    """Appends each batch to a file."""

    takes_batch = True

    def __init__(self, path: str) -> None:
        self._path = path
        self._lock = threading.Lock()  # batches are written concurrently

    def __enter__(self) -> Self:
        self._file = open(self._path, "a", encoding="utf-8")
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __call__(self, values: list[Any], /) -> None:
        lines = "".join(json.dumps(value) + "\n" for value in values)
        with self._lock:
            self._file.write(lines)
            # Returning lets kpipe commit, so the lines must be on the disk by then.
            self._file.flush()
            os.fsync(self._file.fileno())
