"""Unwraps user data: base64, gzip and MIME, and the encoded files inside."""

import base64
import binascii
import re
import zlib
from email import message_from_bytes
from functools import lru_cache

_LARGEST = 4 << 20  # far above what either cloud accepts, so it only stops a runaway archive
_DEEPEST = 4
_ENCODED = re.compile(rb"(?:[A-Za-z0-9+/]{40,}\s*)+[A-Za-z0-9+/]*={0,2}")


def from_base64(encoded: str | bytes) -> bytes | None:
    raw = encoded.encode() if isinstance(encoded, str) else encoded
    try:
        return base64.b64decode(b"".join(raw.split()), validate=True)
    except binascii.Error:
        return None


@lru_cache(maxsize=64)
def readable_text(data: bytes) -> str:
    """All the text that a reader of the instance's metadata could get at."""
    return "\n".join(layer.decode(errors="replace") for layer in _layers(data, _DEEPEST))


def _layers(data: bytes, depth: int) -> list[bytes]:
    if data.startswith(b"\x1f\x8b"):
        try:
            data = zlib.decompressobj(wbits=31).decompress(data, _LARGEST)
        except zlib.error:
            return []
    if depth == 0:
        return [data]
    if (
        data[:13].lower() in (b"content-type:", b"mime-version:")
        and (message := message_from_bytes(data)).is_multipart()
    ):
        payloads = (part.get_payload(decode=True) for part in message.walk())
        return [layer for payload in payloads if isinstance(payload, bytes) for layer in _layers(payload, depth - 1)]
    # A match may have run on into the next line's first word, so its first line is tried alone too.
    inner = (from_base64(found) or from_base64(found.split()[0]) for found in _ENCODED.findall(data))
    return [data, *(layer for decoded in inner if decoded for layer in _layers(decoded, depth - 1))]
