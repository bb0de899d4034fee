"""Describing a dataset, and the datasets behind it."""

import warnings
from dataclasses import dataclass, field

import numpy as np

from tilestream.core.errors import SourceError, TilestreamWarning
from tilestream.core.shapes import Array, whole
from tilestream.readers.files import blaming
from tilestream.readers.hdf5.access import MAX_LINK_DEPTH, Files, Node
from tilestream.readers.hdf5.stored import describe_stored
from tilestream.readers.source import Source

MAX_LINKED_FILES = 100_000


class PastLimit(SourceError):
    """Unlike a lost file, this is refused with `partial` too."""


@dataclass
class Describer:
    partial: bool
    """Whether frames whose file is missing or damaged are left out, rather than refused."""
    losses: list[str] = field(default_factory=list)
    _known: dict[tuple[str, str, int], Source] = field(default_factory=dict)
    _depth: int = 0

    def describe(self, files: Files, node: Node, sig_dims: int) -> Source:
        from tilestream.readers.hdf5.virtual import describe_virtual

        if not node.is_dataset:
            raise SourceError(f"{node} is not a dataset. Check the link that leads to it.")
        key = (node.file.path, node.key, sig_dims)
        if key not in self._known:
            if self._depth >= MAX_LINK_DEPTH:
                raise PastLimit(
                    f"{node} lies past the limit of {MAX_LINK_DEPTH} virtual datasets, each made "
                    "from the next. Look for a loop among them."
                )
            self._depth += 1
            try:
                with blaming(node.file.path, "HDF5"):
                    self._known[key] = (
                        describe_virtual(self, files, node, sig_dims)
                        if node.item.is_virtual
                        else describe_stored(node, sig_dims)
                    )
            finally:
                self._depth -= 1
            self.check_file_count(node, len(files.seen))
        return self._known[key]

    def check_file_count(self, node: Node, count: int) -> None:
        if count > MAX_LINKED_FILES:
            raise PastLimit(
                f"{node} is past the limit of {MAX_LINKED_FILES:,} linked files. Open a part of "
                "the data files, as a list."
            )

    def lose(self, error: SourceError) -> None:
        """Note that frames are lost, or refuse to go on without them."""
        if isinstance(error, PastLimit):
            raise error
        if not self.partial:
            hint = " Or pass partial=True to read the frames that exist."
            raise SourceError(str(error).removesuffix(hint) + hint) from error.__cause__
        self.losses.append(str(error))

    def warn(self) -> None:
        if self.losses:
            more = f" ({len(self.losses) - 1} more like it.)" if len(self.losses) > 1 else ""
            message = f"Some frames are left out: {self.losses[0]}{more}"
            warnings.warn(message, TilestreamWarning, stacklevel=2)


def read_whole(files: Files, node: Node) -> Array:
    """A small array may be compressed or virtual, like frames, and then needs the same checks."""
    if not node.item.is_virtual and not node.item.id.get_create_plist().get_nfilters():
        return np.asarray(node.item[()])
    shape = node.item.shape
    with Describer(partial=False).describe(files, node, len(shape)).reading() as read:
        return np.asarray(read(np.zeros(1, np.int64), whole(shape))[0])
