"""What a NeXus file says about the detector that took a stack."""

import warnings
from typing import Any

import numpy as np

from tilestream.core.errors import SourceError, TilestreamWarning
from tilestream.core.meta import Axis, axis
from tilestream.core.shapes import Array
from tilestream.readers.hdf5.access import Files, Node
from tilestream.readers.hdf5.describer import read_whole
from tilestream.readers.hdf5.values import attribute, scalar
from tilestream.readers.source import Source

_VALUES = (
    "description",
    "count_time",
    "frame_time",
    "detector_distance",
    "distance",
    "beam_center_x",
    "beam_center_y",
    "x_pixel_size",
    "y_pixel_size",
    "sensor_material",
    "sensor_thickness",
    "threshold_energy",
    "saturation_value",
    "bit_depth_image",
    "detectorSpecific/nimages",
    "detectorSpecific/ntrigger",
    "detectorSpecific/photon_energy",
    "detectorSpecific/data_collection_date",
)
_MASKS = ("detectorSpecific/pixel_mask", "pixel_mask")


def find_detector(files: Files, root: Node, key: str, data: Node) -> Node | None:
    """The detector of the stack's entry. Of several, the one that also holds the stack."""
    parent = files.get(root, key.rpartition("/")[0])
    if attribute(parent, "NX_class") == "NXdetector":
        return parent
    parts = key.strip("/").split("/")
    for depth in range(len(parts) - 1, -1, -1):
        if instrument := files.get(root, "/".join([*parts[:depth], "instrument"])):
            break
    else:
        return None
    members = {name: files.get(instrument, name) for name in instrument.names()}
    detectors = [
        member
        for name, member in members.items()
        if member and (name == "detector" or attribute(member, "NX_class") == "NXdetector")
    ]
    unclaimed = []
    for detector in detectors:
        held = files.get(detector, "data")
        if held and held.item == data.item:
            return detector
        if not held or data.is_group:
            unclaimed.append(detector)
    return unclaimed[0] if len(unclaimed) == 1 else None


def pixel_mask(files: Files, detector: Node, source: Source) -> Array | None:
    """The pixels with any of the low 16 bits set. Higher bits only tag a pixel."""
    for key in _MASKS:
        holder, _, name = key.rpartition("/")
        group = files.get(detector, holder)
        if not group or name not in group.names():
            continue
        try:
            node = files.follow(group, name)
            shape = node.item.shape if node.is_dataset else None
            if not shape or node.item.dtype.kind not in "bui":
                continue
            if shape not in (source.shape[-2:], source.sig_shape):
                if shape[-2:] == source.shape[-2:]:
                    message = f"The detector's mask {node} is not applied, as it has one a frame."
                    warnings.warn(message, TilestreamWarning, stacklevel=2)
                continue
            if len(shape) > source.sig_dims:
                message = f"The detector's mask {node} is not applied, as a frame here is one row."
                warnings.warn(message, TilestreamWarning, stacklevel=2)
                return None
            flags = read_whole(files, node)
        except SourceError as error:
            message = f"The detector's mask is not applied, as it cannot be read. {error}"
            warnings.warn(message, TilestreamWarning, stacklevel=2)
            continue
        rejected = flags.astype(np.uint16) != 0
        return np.broadcast_to(rejected, source.sig_shape).copy() if rejected.any() else None
    return None


def acquisition(files: Files, detector: Node) -> dict[str, Any]:
    """Each value under its NeXus name, and its units under that name with "_units"."""
    nodes = {key.rpartition("/")[2]: files.get(detector, key) for key in _VALUES}
    beam = detector.key.rpartition("/")[0] + "/beam/incident_wavelength"
    nodes["incident_wavelength"] = files.get(detector, beam)
    found = {}
    for name, node in nodes.items():
        if (value := scalar(node)) is not None:
            found[name] = value
            if units := attribute(node, "units"):
                found[f"{name}_units"] = units
    return found


def pixel_axes(values: dict[str, Any]) -> list[Axis] | None:
    """A frame's two axes, in the detector's plane."""
    sizes = {name: values.get(f"{name}_pixel_size") for name in "yx"}
    axes = [
        axis(name, size, 0, str(values.get(f"{name}_pixel_size_units", "")))
        for name, size in sizes.items()
        if isinstance(size, int | float) and size > 0
    ]
    return axes if len(axes) == 2 else None
