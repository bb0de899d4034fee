"""Gatan's DM3 and DM4, in storage order. RosettaSciIO reads the tags that locate the pixels."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from tilestream.core.errors import SourceError, import_extra
from tilestream.core.meta import axis
from tilestream.readers.files import Stamp
from tilestream.readers.ranges import array_source
from tilestream.readers.source import Source

UNREAD = {4: "obsolete", 8: "colour", 23: "colour"} | dict.fromkeys((5, 27, 28), "packed FFT")
_TAGS = {
    "voltage_V": "ImageTags.Microscope Info.Voltage",
    "camera_length_mm": "ImageTags.Microscope Info.STEM Camera Length",
    "magnification": "ImageTags.Microscope Info.Indicated Magnification",
    "exposure_time_s": "ImageTags.DataBar.Exposure Time (s)",
    "detector": "ImageTags.DataBar.Device Name",
    "signal": "ImageTags.Meta Data.Signal",
}


def open_source(path: Path, *, key: str | int | None = None, sig_dims: int | None = None) -> Source:
    """`key` is an image's title or number. The largest is the default."""
    api = import_extra("rsciio.digitalmicrograph._api", "rosettasciio", f"Reading {path}")
    file = Stamp.of(path)
    with path.open("rb") as stream:
        reader = api.DigitalMicrographReader(stream)
        reader.parse_file()
        images = [api.ImageObject(tags, stream) for tags in reader.get_image_dictionaries() or ()]
    listed = [f"{number}: {image.title} {image.shape}" for number, image in enumerate(images)]
    if key is None:
        largest = max((math.prod(image.shape) for image in images), default=0)
        found = [n for n, image in enumerate(images) if math.prod(image.shape) == largest]
    else:
        found = [n for n, image in enumerate(images) if str(key) in (str(n), image.title)]
    if len(found) != 1:
        raise SourceError(
            f"{path} has these images: {listed}. Choose one by its number, with key=."
        )
    image = images[found[0]]
    stored = image.imdict.ImageData
    if stored.DataType in UNREAD:
        raise SourceError(f"{path} holds {UNREAD[stored.DataType]} data. Save it as plain numbers.")
    dtype = np.dtype(image.dtype).newbyteorder("<" if reader.endian == "little" else ">")
    shape = tuple(map(int, image.shape))
    if stored.Data.size_bytes < math.prod(shape) * dtype.itemsize:
        raise SourceError(f"{path} has too few bytes for an image of shape {shape}. It is damaged.")
    calibrations = zip(image.names, image.scales, image.offsets, image.units, strict=True)
    axes = [
        axis(name or "", scale, offset, str(unit)) for name, scale, offset, unit in calibrations
    ]
    if sig_dims is None:
        sig_dims = image.navigate.count(False)
    if len(shape) == sig_dims:
        shape, axes = (1, *shape), [axis(), *axes]
    metadata: dict[str, Any] = {"axes": axes, "title": str(image.title)}
    for name, tag in _TAGS.items():
        if isinstance(value := image.imdict.get(tag), str | int | float):
            metadata[name] = value
    others = listed[: found[0]] + listed[found[0] + 1 :]
    storage = {"format": "dm", "key": str(found[0]), "other_arrays": others}
    return array_source(
        file, stored.Data.offset, shape, dtype, sig_dims, metadata=metadata, storage=storage
    )
