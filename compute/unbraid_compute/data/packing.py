"""Bytes and masks as text that a layout can hold: deflated, and in base64."""

import base64
import zlib

import numpy as np

from unbraid_compute.errors import InvalidInput


def pack(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data, 1)).decode()


def unpack(text: str, most: int) -> bytes:
    """At most this many bytes, however far the text would inflate."""
    try:
        return zlib.decompressobj().decompress(base64.b64decode(text), most)
    except zlib.error, ValueError:
        raise InvalidInput("The layout holds text that is not deflated data in base64.") from None


def pack_mask(mask: np.ndarray) -> str:
    """A bit per cell in C order, the first cell highest."""
    return pack(np.packbits(mask).tobytes())


def unpack_mask(text: str, cells: int) -> np.ndarray:
    """(cells,) of bool."""
    packed = np.frombuffer(unpack(text, cells // 8 + 1), np.uint8)
    return np.unpackbits(packed, count=cells).view(bool)
