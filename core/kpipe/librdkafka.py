"""Reaches functions of librdkafka that confluent-kafka does not offer."""

import ctypes
import functools
import gc
from pathlib import Path

from confluent_kafka import cimpl

_CLIENTS = cimpl.Consumer, cimpl.Producer, cimpl._AdminClientImpl


@functools.cache
def library() -> ctypes.CDLL:
    # On Linux and macOS a look-up in the extension module also searches the libraries that it
    # links to. Windows needs the DLL itself.
    extension = Path(cimpl.__file__)
    path = next(extension.parents[1].glob("confluent_kafka.libs/librdkafka*.dll"), extension)
    return ctypes.CDLL(str(path))


def handle_of(client: object) -> ctypes.c_void_p | None:
    """The `rd_kafka_t` of an open client that has an `error_cb`, unless its layout is not known.

    The object begins with that handle and then that callback, which shows that the layout holds.
    """
    if not issubclass(type(client), _CLIENTS):
        return None
    handle, error_cb = (ctypes.c_void_p * 2).from_address(id(client) + object.__basicsize__)
    is_known = any(id(each) == error_cb and callable(each) for each in gc.get_referents(client))
    return ctypes.c_void_p(handle) if handle and is_known else None
