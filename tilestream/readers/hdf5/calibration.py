"""The axes and acquisition values that each convention keeps beside a stack."""

import json
import posixpath
import re
from typing import Any

import numpy as np

from tilestream.core.meta import Axis, axis
from tilestream.core.shapes import Shape
from tilestream.readers.hdf5.access import Files, Node
from tilestream.readers.hdf5.values import array, attribute, plain


def grouped_axes(files: Files, group: Node, data: Node, shape: Shape) -> list[Axis] | None:
    """From the vectors that NeXus, DXchange and EMD put in the stack's group."""
    named = attribute(group, "axes") or attribute(data, "axes")
    if attribute(group, "emd_group_type") is not None:
        first = 0 if files.get(group, "dim0") else 1
        named = [f"dim{first + index}" for index in range(len(shape))]
    elif group.key.startswith("/exchange") and not named:
        named = ["theta"]
    names = re.split("[:,]", named) if isinstance(named, str) else named
    if not isinstance(names, list):
        return None
    axes = [axis() for _ in shape]
    for position, name in enumerate(str(each).strip() for each in names):
        stated = attribute(group, f"{name}_indices")
        index = stated if isinstance(stated, int) else position
        if name != "." and 0 <= index < len(shape):
            axes[index] = _from_vector(
                files.get(group, name), posixpath.basename(name), shape[index]
            )
    return axes


def _from_vector(node: Node | None, name: str, length: int) -> Axis:
    """Only evenly spaced values have a scale. EMD may give just the first two."""
    name = str(attribute(node, "name") or attribute(node, "dim_name") or name)
    values = array(node)
    if values is None or values.ndim != 1 or values.dtype.kind not in "uif":
        return axis(name)
    if len(values) not in (2, length, length + 1) or not np.isfinite(values).all():
        return axis(name)
    values = values.astype(np.float64)
    scale = (values[-1] - values[0]) / (len(values) - 1) if len(values) > 1 else 1.0
    errors = values - values[0] - scale * np.arange(len(values))
    if not scale or np.abs(errors).max() > 0.1 * abs(scale):
        return axis(name)
    units = str(attribute(node, "units") or attribute(node, "dim_units") or "")
    # Berkeley's EMD writes nanometres as "[n_m]".
    units = re.sub(r"\[([^\]]*)\]", lambda match: match[1].replace("_", ""), units)
    return axis(name, scale, values[0], units)


def velox_metadata(files: Files, group: Node) -> dict[str, Any]:
    """Velox keeps one zero-padded JSON text for each frame, as a column of bytes."""
    node = files.get(group, "Metadata")
    if not node or not node.is_dataset:
        return {}
    try:
        stored = json.loads(node.item[: 2**22, 0].tobytes().partition(b"\0")[0])
        image = stored["BinaryResult"]
        axes = [
            axis(a, image["PixelSize"][side], image["Offset"][a], image[f"PixelUnit{a.upper()}"])
            for a, side in (("y", "height"), ("x", "width"))
        ]
        optics = stored.get("Optics", {})
        numbers = {name: optics.get(name) for name in ("AccelerationVoltage", "CameraLength")}
        acquisition = {name: plain(float(value)) for name, value in numbers.items() if value}
    except (OSError, KeyError, TypeError, ValueError, IndexError):
        return {}
    acquisition["Detector"] = plain(image.get("Detector"))
    return {"axes": [axis("frame"), *axes], "acquisition": acquisition}
