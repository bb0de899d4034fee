"""What tilestream's writers store beside the pixels of a Zarr, .npy or TIFF output.

Users keep these files, so every later release must read what any release wrote.
"""

import base64
import json
import math
import os
import struct
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilestream.core.errors import SourceError
from tilestream.core.shapes import Shape

FORMAT_VERSION = 1
KEY = "tilestream"
"""The description's name among a Zarr array's attributes, and in a TIFF stack's shaped metadata."""
FOLDER_FILE = "tilestream.json"
"""The description's file in a folder of TIFF frames."""

_TRAILER = struct.Struct("<Q10s")
_MAGIC = b"TILESTREAM"


def pack_blank(blank: NDArray[np.bool_]) -> str | None:
    if not blank.any():
        return None
    return base64.b64encode(zlib.compress(np.packbits(blank, axis=None).tobytes())).decode()


def npy_trailer(description: Mapping[str, Any]) -> bytes:
    """What follows the array in a .npy file, where NumPy never looks."""
    text = json.dumps(description).encode()
    return text + _TRAILER.pack(len(text), _MAGIC)


def read_npy_trailer(path: str, array_end: int) -> bytes | None:
    """The description's JSON in a .npy file whose array ends at that byte, if it has one."""
    with open(path, "rb") as file:
        room = file.seek(0, os.SEEK_END) - array_end - _TRAILER.size
        if room < 0:
            return None
        file.seek(array_end + room)
        if _TRAILER.unpack(file.read()) != (room, _MAGIC):
            return None
        file.seek(array_end)
        return file.read(room)


def check_version(version: Any, name: str) -> None:
    if version > FORMAT_VERSION:
        raise SourceError(
            f"{name} has format version {version}, but this release of tilestream reads only up "
            f"to version {FORMAT_VERSION}. Upgrade tilestream."
        )


def restore(stored: Mapping[str, Any] | str | bytes, name: str) -> dict[str, Any]:
    """The `Source` fields that a description, or its JSON, gives.

    They are `shape`, `sig_dims`, `metadata` and `blank` (flat, or None). Use them only where
    `shape` fits the stored array, since another tool may have resized it.
    """
    try:
        description = json.loads(stored) if isinstance(stored, str | bytes) else stored
        check_version(description["format_version"], name)
        shape = tuple(int(length) for length in description["shape"])
        sig_dims = int(description["sig_dims"])
        return {
            "shape": shape,
            "sig_dims": sig_dims,
            "metadata": dict(description["metadata"]),
            "blank": _unpack_blank(description["blank"], shape[:-sig_dims]),
        }
    except (KeyError, TypeError, ValueError, OverflowError, zlib.error) as error:
        raise SourceError(
            f"{name} has a damaged tilestream description ({error!r}), so its blank positions "
            "are unknown. Write the file again."
        ) from error


def _unpack_blank(packed: str | None, nav_shape: Shape) -> NDArray[np.bool_] | None:
    if packed is None:
        return None
    positions = math.prod(nav_shape)
    length = -(-positions // 8)
    bits = zlib.decompressobj().decompress(base64.b64decode(packed), length + 1)
    if len(bits) != length:
        raise ValueError(f"the mask does not have {positions} positions")
    return np.unpackbits(np.frombuffer(bits, np.uint8), count=positions).view(np.bool_)
