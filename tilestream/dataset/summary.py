"""The facts about a dataset: as plain values, as text, and as a notebook's HTML."""

import html
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tilestream.core.sizes import format_size

if TYPE_CHECKING:
    from tilestream.dataset.views import Dataset

_MAX_METADATA_ROWS, _MAX_CHARACTERS = 40, 120


def facts(dataset: "Dataset") -> dict[str, Any]:
    """Plain JSON values."""
    source, metadata = dataset.pipeline.source, dict(dataset.metadata)
    return {
        "source": source.name,
        "shape": _plain(dataset.shape),
        "nav_shape": _plain(dataset.nav_shape),
        "sig_shape": _plain(dataset.sig_shape),
        "dtype": dataset.dtype.name,
        "frames": int(dataset.frame_count),
        "nbytes": int(dataset.frame_count * dataset.pipeline.geometry.frame_bytes),
        "format": None,
        "key": None,
        "codec": None,
        **source.storage,
        "other_arrays": [
            each if isinstance(each, Mapping) else {"key": each}
            for each in source.storage.get("other_arrays", ())
        ],
        "chunks": source.chunks and _plain(source.chunks),
        "files": list(source.files),
        "views": list(dataset.views),
        "axes": metadata.pop("axes", None),
        "metadata": metadata,
    }


def rows(dataset: "Dataset", only: Container[str] | None = None) -> list[tuple[str, str]]:
    """(label, text) pairs. A label is empty where its row continues the one before."""
    known = facts(dataset)
    scan, frame = (format_shape(known[name]) for name in ("nav_shape", "sig_shape"))
    missing = dataset.meta.positions - known["frames"]
    chunks = known["chunks"] and format_shape(map(_chunk_lengths, known["chunks"]))
    several = len(known["files"]) > 1
    sections = {
        "source": [known["source"]],
        "format": [
            known["format"] and known["format"] + f", {len(known['files'])} files" * several
        ],
        "key": [known["key"]],
        "shape": [f"{tuple(known['shape'])}: {scan or 1} positions, frames of {frame}"],
        "dtype": [known["dtype"]],
        "size": [
            f"{format_size(known['nbytes'])} decoded, in {known['frames']:,} frames"
            + f" ({missing:,} positions are blank or unselected)" * bool(missing)
        ],
        "chunks": [chunks or "none"],
        "codec": [known["codec"] or "none"],
        "views": known["views"],
        "axes": [_axis(index, axis) for index, axis in enumerate(known["axes"] or ())],
        "other arrays": [
            f"{each['key']}  {tuple(each.get('shape', ())) or ''} {each.get('dtype', '')}".rstrip()
            for each in known["other_arrays"]
        ],
        "metadata": _metadata(known["metadata"]),
    }
    return [
        ("" if index else label, printable(str(text)))
        for label, texts in sections.items()
        if only is None or label in only
        for index, text in enumerate(filter(None, texts))
    ]


def as_html(dataset: "Dataset") -> str:
    cell = 'style="text-align: left; padding: 0.1em 0.6em"'
    body = "".join(
        f"<tr><th {cell}>{label}</th><td {cell}><code>{html.escape(text)}</code></td></tr>"
        for label, text in rows(dataset)
    )
    # Notebooks typeset $...$ anywhere but in <code>.
    return f'<table><tr><th colspan="2" {cell}>tilestream dataset</th></tr>{body}</table>'


def format_shape(shape: Iterable[object]) -> str:
    return " x ".join(map(str, shape))


def printable(text: str) -> str:
    """Text from a file, with its control characters spelled out so that no terminal obeys them."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _plain(lengths: Any) -> Any:
    return [*map(_plain, lengths)] if isinstance(lengths, tuple | list) else int(lengths)


def _chunk_lengths(lengths: int | list[int]) -> str:
    low, high = (min(lengths), max(lengths)) if isinstance(lengths, list) else (lengths, lengths)
    return str(low) if low == high else f"{low}..{high}"


def _axis(index: int, axis: Mapping[str, Any]) -> str | None:
    units = f" {axis['units']}".rstrip()
    name = f"{index} {axis['name']}".rstrip()
    if not units and (axis["scale"], axis["offset"]) == (1, 0):
        return name if axis["name"] else None
    return f"{name}: steps of {axis['scale']:.6g}{units} from {axis['offset'] or 0:.6g}"


def _metadata(metadata: Mapping[str, Any]) -> list[str]:
    lines = list(_flat(metadata))
    shown = [
        line if len(line) <= _MAX_CHARACTERS else line[: _MAX_CHARACTERS - 3] + "..."
        for line in lines[:_MAX_METADATA_ROWS]
    ]
    return shown + [f"and {len(lines) - len(shown)} more"] * (len(lines) > len(shown))


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """A line for each value, with the units that HDF5 files give as `NAME_units`."""
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{name}/")
        elif not (name.endswith("_units") and name.removesuffix("_units") in values):
            text = f"{value:.7g}" if isinstance(value, float) else value
            yield f"{prefix}{name}: {text} {values.get(f'{name}_units', '')}".rstrip()
