"""Copies of values, so that no sink sees what another call changed."""

import copy
import pickle
from collections.abc import Callable
from typing import Any


def snapshot[T](value: T) -> Callable[[], T]:
    """Returns what makes copies of `value` as it is now."""
    try:
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)  # a tenth of deepcopy's time
    except Exception:
        kept = _deep_copy(value)
        return lambda: _deep_copy(kept)
    return lambda: pickle.loads(data)


def _deep_copy(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except Exception:
        # It holds something like a lock or a connection. That is shared; the rest is copied.
        if type(value) is dict:
            return {key: _deep_copy(item) for key, item in value.items()}
        if type(value) is list:
            return [_deep_copy(item) for item in value]
        return value
