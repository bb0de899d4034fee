"""A description, checked and built into real objects. Nothing here starts Ray or writes a file."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

import tilestream as ts
from tilestream.cli import catalog
from tilestream.cli.arguments import bind, call, convert, named
from tilestream.cli.catalog import Parameters, is_required, parameters
from tilestream.cli.place import Mistake, Place, choices, nearest
from tilestream.cli.user_code import resolve
from tilestream.consumers.writers.base import Writer
from tilestream.consumers.writers.output import Output
from tilestream.core.sizes import parse_size
from tilestream.engine.request import for_consumers
from tilestream.readers import raw
from tilestream.results.picture_files import picture_output
from tilestream.results.store import check_names

FORMAT_VERSION = 1
OPENERS = ("open", "tomo.open")
_NEEDS_TOMO = "needs a source opened with --tomo, or `open: tomo.open`."
SECTIONS = ("version", "source", "views", "consumers", "engine", "run", "output", "plot")


@dataclass(frozen=True)
class Task:
    description: Mapping[str, Any]
    dataset: ts.Dataset
    consumers: dict[str, Any]
    engine: dict[str, Any]
    """The arguments of `Engine`."""
    run: dict[str, Any]
    """The options of `Engine.run`."""
    output: Output | None
    plot: Output | None


def build(description: Any, place: Place, *, overwrite: bool = False) -> Task:
    """Refuses all that the job itself would refuse before its first frame."""
    if not isinstance(description, Mapping):
        raise place.mistake("expected the keys version, source and consumers, one a line.")
    _check_version(description.get("version"), place / "version")
    given = place.mapping(description, SECTIONS)
    engine = _options(parameters(ts.Engine), given.get("engine"), place / "engine")
    run = _options(run_parameters(), given.get("run"), place / "run")

    dataset = open_source(given.get("source"), place / "source")
    for index, entry in enumerate(convert(given.get("views") or [], list, place / "views")):
        dataset = _view(dataset, entry, place / "views" / index)
    entries = (place / "consumers").mapping(given.get("consumers"))
    if not entries:
        raise (place / "consumers").mistake("there are none. Add one, such as `mean: Mean`.")
    consumers = {
        name: _consumer(dataset, entry, place / "consumers" / name, overwrite)
        for name, entry in entries.items()
    }

    inputs = [*dataset.meta.files, *place.inputs]
    outputs: dict[str, Output] = {}
    for name in ("output", "plot"):
        if (path := convert(given.get(name), Path | None, place / name)) is not None:
            with (place / name).blamed():
                if name == "plot":
                    if all(isinstance(each, Writer) for each in consumers.values()):
                        raise ts.TilestreamError("writers give nothing to draw. Add an analysis.")
                    outputs[name] = picture_output(path, overwrite, inputs)
                else:
                    outputs[name] = _results_output(path, overwrite, inputs)
                    check_names(consumers)
    _check_distinct(consumers, outputs, place)
    return Task(given, dataset, consumers, engine, run, outputs.get("output"), outputs.get("plot"))


def run_parameters() -> Parameters:
    known = parameters(ts.Engine.submit, skip=3)
    return {name: each for name, each in known.items() if name != "progress"}


def source_parameters(opener: Any) -> Parameters:
    """Those after the path, with a raw file's layout. Other formats check their own."""
    known = parameters(opener, skip=1)
    return known if opener is not ts.open else parameters(raw.open_source, skip=1) | known


def open_source(given: Any, place: Place) -> ts.Dataset:
    options = place.mapping({"path": given} if isinstance(given, str | list) else given)
    name = convert(options.pop("open", "open"), str, place / "open")
    if name not in OPENERS and ":" not in name:
        raise (place / "open").mistake(f"{name!r} is unknown. {choices(name, OPENERS)}")
    opener = attrgetter(name)(ts) if name in OPENERS else resolve(name, place / "open")
    known = source_parameters(opener)
    if name == "open" and (stray := options.keys() & parameters(ts.tomo.open) - known.keys()):
        raise (place / min(stray)).mistake(f"it {_NEEDS_TOMO}")
    near = [(key, nearest(key, ["path", "open", *known])) for key in options if key not in known]
    misspelt = next(((key, close) for key, close in near if close not in (key, None)), None)
    try:
        args = []
        if (path := options.pop("path", None)) is not None:
            paths = convert(path, list[Path], place / "path")
            args = [paths[0] if len(paths) == 1 else paths]
        elif any(map(is_required, list(parameters(opener).values())[:1])):
            raise place.mistake("'path' is missing. Give a file, a folder, a glob or a list.")
        kwargs = bind(known, options, place)[1]
        with place.blamed():
            dataset = opener(*args, **kwargs)
    except Mistake as error:
        # Only a format knows all its own options, so one is not called misspelt until refused.
        if misspelt and (repr(misspelt[0]) in str(error) or misspelt[1] == "path"):
            key, close = misspelt
            raise (place / key).mistake(f"unknown key. Did you mean {close!r}?") from None
        raise
    if not isinstance(dataset, ts.Dataset):
        raise (place / "open").mistake(f"{name} gave {dataset!r}. Return a dataset from ts.open.")
    return dataset


def _check_version(version: Any, place: Place) -> None:
    if type(version) is not int or version < 1:
        problem = "is missing" if version is None else f"cannot be {version!r}"
        raise place.mistake(f"the format version {problem}. Write `version: {FORMAT_VERSION}`.")
    if version > FORMAT_VERSION:
        raise place.mistake(
            f"this release of tilestream reads only up to version {FORMAT_VERSION}, not "
            f"{version}. Upgrade tilestream."
        )


def _options(known: Parameters, given: Any, place: Place) -> dict[str, Any]:
    options = bind(known, place.mapping(given), place)[1]
    for name in ("memory", "partition_size"):
        if options.get(name) is not None:
            with (place / name).blamed():
                parse_size(options[name], name)
    return options


def _view(dataset: ts.Dataset, entry: Any, place: Place) -> ts.Dataset:
    name, given = named(entry, place)
    known = catalog.views(type(dataset))
    if name not in known and name in catalog.views(ts.tomo.Scan):
        raise place.mistake(f"{name} {_NEEDS_TOMO}")
    if name not in known:
        raise place.mistake(f"there is no view {name!r}. {choices(name, known)}")
    place = (place / name).covering(dataset.nav_shape if name == "select" else dataset.sig_shape)
    method = getattr(dataset, name)
    args, kwargs = bind(parameters(method), given, place)
    with place.blamed():
        if name == "select" and len(np.setdiff1d(kwargs["roi"], 0)) < 2:
            kwargs["roi"] = np.asarray(kwargs["roi"], bool)  # few image formats have booleans
        viewed: ts.Dataset = method(*args, **kwargs)
    return viewed


def _consumer(dataset: ts.Dataset, entry: Any, place: Place, overwrite: bool) -> Any:
    name, given = named(entry, place)
    if ":" not in name and name not in catalog.consumers():
        raise place.mistake(f"there is no consumer {name!r}. {choices(name, catalog.consumers())}")
    kind = catalog.consumers().get(name) or resolve(name, place)
    extra = {"overwrite": True} if overwrite else {}
    consumer = call(kind, given, (place / name).covering(dataset.sig_shape), **extra)
    with place.blamed():
        for_consumers(dataset, consumer, fuse=True, partition_bytes=None)
    return consumer


def _results_output(path: Path, overwrite: bool, inputs: list[str]) -> Output:
    if path.suffix.lower() not in (".h5", ".hdf5", ".hdf", ".nxs"):
        raise ts.TilestreamError(f"Results are saved as HDF5, so end {path} in .h5 or .hdf5.")
    return Output(path, overwrite=overwrite, inputs=inputs)


def _check_distinct(consumers: dict[str, Any], outputs: dict[str, Output], place: Place) -> None:
    writers = {name: each for name, each in consumers.items() if isinstance(each, Writer)}
    written = [(place / "consumers" / name, writer.path) for name, writer in writers.items()]
    written += [(place / name, output.path) for name, output in outputs.items()]
    taken = dict.fromkeys(map(os.path.realpath, place.inputs), "an input")
    for where, path in written:
        if (real := os.path.realpath(path)) in taken:
            raise where.mistake(f"{path} is also {taken[real]}. Choose another path.")
        taken[real] = "another output"
