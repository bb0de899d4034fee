"""How a reader takes up the description in a file that tilestream wrote."""

from typing import Any

from tilestream.core.shapes import Shape
from tilestream.readers.description import restore


def saved_fields(
    stored: Any, name: str, shape: Shape, sig_dims: int | None, default_sig_dims: int
) -> dict[str, Any]:
    """`sig_dims` for a `Source`, and its `metadata` and `blank` if `stored` describes `shape`.

    Blanks belong to the saved frames, so where there are any the hint `sig_dims` is left aside.
    """
    saved = restore(stored, name) if stored is not None else None
    if saved is None or saved.pop("shape") != shape:
        return {"sig_dims": default_sig_dims if sig_dims is None else sig_dims}
    if sig_dims is not None and saved["blank"] is None:
        saved["sig_dims"] = sig_dims
    return saved | {"blanks_declared": True}
