"""AES-GCM, in an envelope that names its key.

The envelope: `01`, the key id's length in one byte, the id, a CRC-32 of those three, a 12-byte
nonce, then the ciphertext and its tag. The CRC tells a damaged id from a key that is missing here.
"""

import base64
import os
import zlib
from collections.abc import Mapping
from typing import Literal

lazy from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from kpipe import ConfigError, Reject

KEYS_VARIABLE = "KPIPE_AES_GCM_KEYS"
_HEADER_BYTES_BESIDE_ID = 6
_NONCE_BYTES = 12
_TAG_BYTES = 16


class AesGcm:
    """Encrypts with the key `current`, and decrypts with whichever of `keys` a record names.

    Keys are 16, 24 or 32 bytes, or that in base64. Without `keys`, they come from
    `KPIPE_AES_GCM_KEYS` (`id:base64,id:base64`). `current` is the first unless it is given.
    """

    nonblocking = True

    def __init__(
        self,
        keys: Mapping[str, bytes | str] | None = None,
        *,
        current: str | None = None,
        unknown_key: Literal["stop", "reject"] = "stop",
    ) -> None:
        keys = _keys_from_environment() if keys is None else keys
        if not isinstance(keys, Mapping) or not keys:
            raise ConfigError(
                'AES-GCM needs keys by id: use kpipe_codecs.AesGcm({"id": key}), '
                f"or set {KEYS_VARIABLE} to id:base64,id:base64."
            )
        if unknown_key not in ("stop", "reject"):
            raise ConfigError(f"AesGcm: unknown_key is 'stop' or 'reject', not {unknown_key!r}.")
        self._ids = list(keys)
        self._ciphers = {
            _header(_id_bytes(key_id)): AESGCM(_key_bytes(position, key))
            for position, (key_id, key) in enumerate(keys.items(), 1)
        }
        if current is not None and current not in keys:
            raise ConfigError(f"AesGcm: current must be one of the key ids {self._ids}.")
        self._current = _header(_id_bytes(current or self._ids[0]))
        self._unknown_key = ConfigError if unknown_key == "stop" else Reject

    def __repr__(self) -> str:
        return f"AesGcm(key ids {self._ids})"

    def encode(self, data: bytes, /) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        header = self._current
        return header + nonce + self._ciphers[header].encrypt(nonce, data, header)

    def decode(self, data: bytes, /) -> bytes:
        header = data[: data[1] + _HEADER_BYTES_BESIDE_ID] if len(data) > 1 else b""
        body = len(header) + _NONCE_BYTES
        if (cipher := self._ciphers.get(header)) is None or len(data) < body + _TAG_BYTES:
            raise self._refusal(header, is_whole=len(data) >= body + _TAG_BYTES)
        try:
            return cipher.decrypt(data[len(header) : body], data[body:], header)
        except Exception:
            raise Reject(
                f"The record does not decrypt with the key {_id_in(header)!r}: it is damaged, or "
                "its producer has another key under that id."
            ) from None

    def _refusal(self, header: bytes, *, is_whole: bool) -> Exception:
        if not is_whole or header != _header(_id_in(header)):
            return Reject(
                "The data is not an AES-GCM envelope, or is damaged. "
                "Check the codecs, which are listed in decoding order."
            )
        return self._unknown_key(
            f"The record is encrypted with the key {_id_in(header)!r}, and AesGcm has only "
            f"{self._ids}. Add that key."
        )


def _id_in(header: bytes) -> bytes:
    return header[2:-4]


def _header(key_id: bytes) -> bytes:
    start = bytes([1, len(key_id)]) + key_id
    return start + zlib.crc32(start).to_bytes(4)


def _id_bytes(key_id: object) -> bytes:
    if not isinstance(key_id, str) or not 0 < len(key_id.encode()) < 256:
        raise ConfigError("AesGcm: a key id must be text of 1 to 255 bytes.")
    return key_id.encode()


def _key_bytes(position: int, key: bytes | str) -> bytes:
    try:
        key = base64.b64decode(key, validate=True) if isinstance(key, str) else key
    except ValueError:
        key = b""
    if not isinstance(key, bytes) or len(key) not in (16, 24, 32):
        # By position: if id and key were swapped, the id is the secret.
        raise ConfigError(
            f"AesGcm: key number {position} must be 16, 24 or 32 bytes, or that in base64. "
            "To make one: openssl rand -base64 32"
        )
    return key


def _keys_from_environment() -> dict[str, bytes | str]:
    entries = filter(None, map(str.strip, os.environ.get(KEYS_VARIABLE, "").split(",")))
    return {key_id: key for key_id, _, key in (entry.partition(":") for entry in entries)}
