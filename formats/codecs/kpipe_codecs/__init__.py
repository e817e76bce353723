"""The codecs `gzip`, `snappy`, `zstd`, `lz4` and `aes-gcm`. Each loads its library when built."""

from collections.abc import Callable, Mapping

import kpipe
from kpipe_codecs.encryption import AesGcm
from kpipe_codecs.snappy import Snappy
from kpipe_codecs.streams import Gzip, Lz4, Zstd

__all__ = ["AesGcm", "Gzip", "Lz4", "Snappy", "Zstd"]


@kpipe.hookimpl
def kpipe_codecs() -> Mapping[str, Callable[..., kpipe.Codec]]:
    return {"gzip": Gzip, "snappy": Snappy, "zstd": Zstd, "lz4": Lz4, "aes-gcm": AesGcm}
