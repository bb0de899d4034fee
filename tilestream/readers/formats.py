"""The table of formats, and opening whatever the user gives with the right one."""

import inspect
import os
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, cast

from tilestream.core.errors import SourceError
from tilestream.core.shapes import Shape
from tilestream.readers.concat import concatenate
from tilestream.readers.files import Stamp, blaming, check_file_count
from tilestream.readers.paths import expand, listing, naturally
from tilestream.readers.source import Source

ENTRY_POINTS = "tilestream.formats"
HINTS = ("sig_dims", "sig_shape")


@dataclass(frozen=True)
class Format:
    """A file format. Another package names one in the entry point group "tilestream.formats"."""

    opener: str | Callable[..., Source]
    """`opener(path, *, options...)`, or its "module:name". It gets those hints that it names."""
    suffixes: tuple[str, ...] = ()
    """In lower case, with the dot."""
    magic: tuple[tuple[int, bytes], ...] = ()
    """(offset, bytes) pairs, any of which marks a file whose suffix does not say."""
    sidecars: tuple[str, ...] = ()
    """Suffixes of files that describe the data. In a folder, data files come before them."""
    set_opener: str | Callable[..., Source] | None = None
    """`set_opener(paths, name, *, options...)`, where a list is more than its files joined."""


_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5", ".nxs", ".nx", ".nx5", ".cxi", ".hspy", ".emd")
_HDF5_MAGIC = tuple((offset, b"\x89HDF\r\n\x1a\n") for offset in (0, 512, 1024, 2048, 4096))
_TIFF_MAGIC = tuple((0, mark) for mark in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"))
_TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8")
_MRC_SUFFIXES = (".mrc", ".mrcs", ".map", ".st", ".ali", ".rec")

FORMATS = {
    "hdf5": Format(".hdf5:open_source", _HDF5_SUFFIXES, _HDF5_MAGIC),
    "npy": Format(".npy:open_source", (".npy",), ((0, b"\x93NUMPY"),), (), ".npy:open_set"),
    "raw": Format(".raw:open_source"),
    "mib": Format(".mib:open_source", (".mib",), ((0, b"MQ1,"),), (".hdr",), ".mib:open_set"),
    "empad": Format(".empad:open_source", sidecars=(".xml",)),
    "mrc": Format(".mrc:open_source", _MRC_SUFFIXES, ((208, b"MAP "),)),
    "blo": Format(".blo:open_source", (".blo",), ((0, b"IMGBLO"),)),
    "seq": Format(".seq:open_source", (".seq",), ((0, b"\xed\xfe\0\0"),)),
    "zarr": Format(".zarr:open_source", (".zarr", ".zspy", ".zip"), ((0, b"PK\3\4"),)),
    "tiff": Format(".tiff:open_source", _TIFF_SUFFIXES, _TIFF_MAGIC, (), ".tiff:open_set"),
    "dm": Format(".dm:open_source", (".dm3", ".dm4")),
    "ser": Format(".ser:open_source", (".ser",), ((0, b"II\x97\1"),), (".emi",)),
    "tvips": Format(".tvips:open_source", (".tvips",)),
    "raw_csr": Format(".raw_csr:open_source", sidecars=(".toml",)),
}
_ARRAYS = {
    "numpy": ".array:open_source",
    "dask": ".dask:open_source",
    "scipy": ".sparse:open_source",
    "sparse": ".sparse:open_source",
}
_ZARR_MARKS = ("zarr.json", ".zarray", ".zgroup")


def open_source(
    source: Any,
    *,
    format: str | None = None,
    key: str | None = None,
    sig_dims: int | None = None,
    sig_shape: Shape | None = None,
    **options: Any,
) -> Source:
    """Describe a path, glob, folder, list of these, or array, reading no pixels.

    `sig_dims` and `sig_shape` are hints, which the result need not match. Any other option that
    the format does not have is refused. A list keeps its order; globs and folders are sorted.
    """
    options |= {"sig_dims": sig_dims, "sig_shape": sig_shape}
    if key is not None:
        options["key"] = key
    given = [source] if isinstance(source, str | os.PathLike) else source
    if not isinstance(given, Sequence | Iterator):
        return _open_array(source, options if format is None else options | {"format": format})

    paths = _paths(list(given), format)
    if format is None:
        format = _detect(paths[0], options)
        for path in paths[1:]:
            if (other := _by_suffix(path) or format) != format:
                raise SourceError(
                    f"{paths[0]} is {format}, but {path} is {other}. Open files of one format."
                )
    chosen, title = _format(format), f"{paths[0]}: format {format!r}"
    name = f"{paths[0]} and {len(paths) - 1} more" if len(paths) > 1 else paths[0]
    one_file = given is not source and os.path.isfile(os.path.expanduser(source))
    if chosen.set_opener and not one_file:
        with blaming(name, format):
            return _bound(chosen.set_opener, title, options)([*map(Path, paths)], name)
    parts = _open_each(paths, format, _bound(chosen.opener, title, options))
    return parts[0] if len(parts) == 1 else concatenate(parts, name)


def _open_array(array: Any, options: Mapping[str, Any]) -> Source:
    packages = [kind.__module__.partition(".")[0] for kind in type(array).__mro__]
    opener = next((_ARRAYS[name] for name in packages if name in _ARRAYS), None)
    if opener is None or not hasattr(array, "shape"):
        raise SourceError(
            f"A {type(array).__name__} cannot be opened. Give a path (and key= for an array in "
            "a file), or a NumPy, dask or sparse array: dask.array.from_array wraps most others."
        )
    return _bound(opener, "An array", options)(array)


def _open_each(paths: list[str], format: str, opener: Callable[..., Source]) -> list[Source]:
    """Leaves out files that another one already includes, as a master does its data files."""
    parts = []
    included: set[str] = set()
    for path in paths:
        if path not in included:
            with blaming(path, format):
                part = opener(Path(path))
            parts.append((path, part))
            included.update(file for file in part.files if file != path)
    return [part for path, part in parts if path not in included] or [parts[0][1]]


def _bound(
    opener: str | Callable[..., Source], title: str, options: Mapping[str, Any]
) -> Callable[..., Source]:
    if isinstance(opener, str):
        name = __package__ + opener if opener.startswith(".") else opener
        opener = cast(Callable[..., Source], pkgutil.resolve_name(name))
    parameters = inspect.signature(opener).parameters.values()
    known = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    if unknown := [name for name in options if name not in (*known, *HINTS)]:
        own = ", ".join(name for name in known if name not in HINTS)
        raise SourceError(
            f"{title} has no option {', '.join(map(repr, unknown))}. "
            + (f"Its own options are: {own}." if own else "It has no options of its own.")
        )
    passed = {name: value for name, value in options.items() if name in known}
    return lambda *arguments: opener(*arguments, **passed)


def _paths(given: list[Any], format: str | None) -> list[str]:
    if not given or not all(isinstance(each, str | os.PathLike) for each in given):
        raise SourceError(
            "A list must hold one or more paths. Join arrays or numbers with numpy.stack first."
        )
    check_file_count("The list", len(given))
    paths: list[str] = []
    for each in given:
        for path in expand(each):
            whole = not os.path.isdir(path) or _is_zarr(path) or _by_suffix(path)
            paths += [path] if whole else _folder(path, format)
            check_file_count(os.fspath(each), len(paths))
    return paths


def _folder(folder: str, format: str | None) -> list[str]:
    paths = [os.path.join(folder, name) for name in listing(folder)]
    formats = [_format(format)] if format else [*FORMATS.values(), *_plugins().values()]
    for suffixes in ([each.suffixes for each in formats], [each.sidecars for each in formats]):
        endings = sum(suffixes, ())
        if found := [path for path in paths if path.lower().endswith(endings)]:
            return naturally(found)
    found = list(filter(os.path.isfile, paths))
    if format and len({Path(path).suffix.lower() for path in found}) == 1:
        return naturally(found)
    raise SourceError(
        f"{folder} holds no files that are clearly {format or 'of a known format'}. "
        "Give a file, or a glob of the files that you mean."
    )


def _is_zarr(path: str) -> bool:
    return any(os.path.isfile(os.path.join(path, mark)) for mark in _ZARR_MARKS)


def _by_suffix(path: str, formats: Mapping[str, Format] = FORMATS) -> str | None:
    lower = path.lower()
    return next((n for n, f in formats.items() if lower.endswith(f.suffixes + f.sidecars)), None)


def _detect(path: str, options: Mapping[str, Any]) -> str:
    if os.path.isdir(path) and _is_zarr(path):
        return "zarr"
    if name := _by_suffix(path) or _by_suffix(path, _plugins()):
        return name
    if "dtype" in options or "bits" in options:
        return "raw"
    file = Stamp.of(path)
    for name, each in (FORMATS | _plugins()).items():
        if any(file.read(len(mark), offset) == mark for offset, mark in each.magic):
            return name
    from tilestream.readers.empad import find_description

    if path.lower().endswith(".raw") and find_description(Path(path)):
        return "empad"
    raise SourceError(
        f"{path} is of no known format. Give format= (one of {_names()}); for plain pixels, "
        'format="raw" with dtype= and sig_shape=.'
    )


def _format(name: str) -> Format:
    if found := FORMATS.get(name) or _plugins().get(name):
        return found
    raise SourceError(f"format={name!r} is unknown. Choose one of {_names()}.")


def _names() -> str:
    return ", ".join(FORMATS | _plugins())


@cache
def _plugins() -> dict[str, Format]:
    """Other packages' formats. One that fails to load is reported, and spoils no other."""
    import warnings
    from importlib.metadata import entry_points

    from tilestream.core.errors import TilestreamWarning

    found = {}
    for entry in entry_points(group=ENTRY_POINTS):
        try:
            if not isinstance(loaded := entry.load(), Format):
                raise TypeError("it is not a Format")
            found[entry.name] = loaded
        except Exception as error:
            message = f"The format {entry.name!r} ({entry.value}) did not load: {error}"
            warnings.warn(message, TilestreamWarning, stacklevel=2)
    return {name: each for name, each in found.items() if name not in FORMATS}
