"""HDF5 files, and the conventions that are built on them."""

from pathlib import Path

from tilestream.readers.hdf5.access import Files
from tilestream.readers.hdf5.stored import describe_stored
from tilestream.readers.source import Source, default_sig_dims


def open_source(path: Path, *, key: str | None = None, sig_dims: int | None = None) -> Source:
    with Files() as files:
        root = files.root(str(path))
        node = files.follow(root, key or root.names()[0])
        return describe_stored(node, sig_dims or default_sig_dims(node.item.shape))
