"""HDF5's classic chunk index, the version 1 B-tree, read a node at a time.

Most files have one, and h5py takes over a microsecond a chunk to list it. The layouts are those
of the HDF5 File Format Specification, for 8-byte addresses.
"""

import os
import struct
from collections.abc import Iterator

import numpy as np

from tilestream.core.shapes import Array

_LAYOUT, _CONTINUATION = 0x08, 0x10
_CHUNKED_IN_BTREE = b"\x03\x02"
"""A layout message's version and class."""
_UNDEFINED = 2**64 - 1
_NODE = struct.Struct("<5sBH16x")
_USUAL_ENTRIES = 64
_MAX_BLOCKS = 64


class Reader:
    """Raises `ValueError` or `struct.error` where the file is damaged."""

    def __init__(self, descriptor: int, base: int, size: int) -> None:
        """Addresses count from `base`, which is the size of the user block."""
        self._descriptor, self._base, self._size = descriptor, base, size

    def chunks(self, header: int, rank: int) -> tuple[Array, Array] | None:
        """Each chunk's origin, and its (offset, size, filter mask). None for other indexes."""
        layout = next((data for kind, data in self._messages(header) if kind == _LAYOUT), b"")
        if not layout.startswith(_CHUNKED_IN_BTREE):
            return None
        (root,) = struct.unpack_from("<Q", layout, 3)
        # An entry is the size and mask, the origin, a zero, and the address of a chunk or node.
        entries = self._leaves([] if root == _UNDEFINED else [root], rank + 3)
        first = entries[:, 0]
        found = np.stack([entries[:, -1] + self._base, first & 0xFFFFFFFF, first >> 32], axis=1)
        return entries[:, 1:-2], found

    def _read(self, address: int, size: int) -> bytes:
        if self._base + address >= self._size:
            raise ValueError(f"its index points to byte {address}, outside the file")
        return os.pread(self._descriptor, min(size, self._size), self._base + address)

    def _leaves(self, nodes: list[int], words: int) -> Array:
        width, room, level = 8 * words, self._size, None
        while True:
            found = []
            for address in nodes:
                node = self._read(address, _NODE.size + _USUAL_ENTRIES * width)
                signature, its_level, count = _NODE.unpack_from(node)
                level = its_level if level is None else level
                end = _NODE.size + count * width
                if count > _USUAL_ENTRIES:
                    node = self._read(address, end)
                room -= end  # Nodes do not overlap, so this also ends loops.
                if signature != b"TREE\x01" or its_level != level or len(node) < end or room < 0:
                    raise ValueError(f"its index has no valid node at byte {address}")
                found.append(node[_NODE.size : end])
            entries = np.frombuffer(b"".join(found), "<u8").reshape(-1, words)
            if not level:
                return entries
            nodes, level = entries[:, -1].tolist(), level - 1

    def _messages(self, header: int) -> Iterator[tuple[int, bytes]]:
        """Those of the object header, which HDF5 has checked, as far as its first blocks go."""
        start = self._read(header, 64)
        if start.startswith(b"OHDR\x02"):
            flags = start[5]
            at, digits = 6 + 16 * bool(flags & 0x20) + 4 * bool(flags & 0x10), 1 << (flags & 3)
            blocks = [(header + at + digits, int.from_bytes(start[at : at + digits], "little"))]
            prefix, margin = struct.Struct("<BHxxx" if flags & 4 else "<BHx"), 4
        elif start[0] == 1:
            blocks = [(header + 16, int.from_bytes(start[8:12], "little"))]
            prefix, margin = struct.Struct("<HH4x"), 0
        else:
            return
        for address, size in blocks:
            block, at = self._read(address, size), 0
            while at + prefix.size <= len(block):
                kind, length = prefix.unpack_from(block, at)
                at += prefix.size + length
                yield kind, block[at - length : at]
                if kind == _CONTINUATION and len(blocks) < _MAX_BLOCKS:
                    # In version 2, a signature and a checksum surround the messages.
                    address, size = struct.unpack_from("<QQ", block, at - length)
                    blocks.append((address + margin, size - 2 * margin))
