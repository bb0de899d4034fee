"""Arrays that a description gives by file, or by shape: darks, gains, masks and regions."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import tilestream as ts
from tilestream.cli.place import Place
from tilestream.core.shapes import Array, Shape
from tilestream.core.sizes import GiB, format_size

MAX_BYTES = 4 * GiB
INSIDE_A_FILE = re.compile(r"(.+\.\w+):(/.*)")
"""As in darks.h5:/mean."""


def box(shape: Shape, *ranges: slice) -> Array:
    """True inside a range for each axis."""
    mask = np.zeros(shape, bool)
    mask[ranges] = True
    return mask


MASKS: dict[str, Callable[..., Array]] = {"disk": ts.masks.disk, "ring": ts.masks.ring, "box": box}


def parse_range(text: str, place: Place) -> slice:
    try:
        return slice(*(int(bound) if bound.strip() else None for bound in text.split(":")))
    except (ValueError, TypeError):
        raise place.mistake(f'{text!r} is not a range of indices such as "10:50".') from None


def read(given: Mapping[str, Any], place: Place) -> Any:
    """A whole file: whatever `ts.open` reads with these options, or SciPy's sparse .npz."""
    options = dict(given)
    name = str(options.pop("path"))
    if inside := INSIDE_A_FILE.fullmatch(name):
        name, options["key"] = inside.groups()
    path = place.path(name)
    with place.blamed():
        if path.suffix.lower() == ".npz":
            from scipy.sparse import load_npz

            place.inputs.append(str(path))
            return load_npz(path)
        dataset = ts.open(path, **options)
        place.inputs.extend(dataset.meta.files)
        if (nbytes := dataset.meta.positions * dataset.meta.frame_bytes) > MAX_BYTES:
            raise place.mistake(
                f"{path} holds {format_size(nbytes)}, past the limit of {format_size(MAX_BYTES)} "
                "for an argument. Reduce it first, as with: tilestream run FILE --mean -o mean.h5"
            )
        array = dataset[...]
    # Image formats open as a stack, even of one frame.
    return array[0] if array.shape == (1, *(place.shape or ())) else array
