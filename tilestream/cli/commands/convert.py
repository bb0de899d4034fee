"""`tilestream convert`."""

from pathlib import Path

import click

import tilestream as ts
from tilestream.cli import catalog, options
from tilestream.cli.describing import Typed, describe
from tilestream.cli.execution import execute
from tilestream.cli.flags import FlagCommand, flag_for, spelled
from tilestream.cli.printing import pace, print_outcome
from tilestream.cli.task import build
from tilestream.dataset.summary import format_shape

WRITERS = {
    **dict.fromkeys([".h5", ".hdf5", ".hdf", ".nxs"], "WriteHDF5"),
    ".zarr": "WriteZarr",
    ".npy": "WriteNpy",
    **dict.fromkeys([".tif", ".tiff", ".btf", "/"], "WriteTiff"),
    ".parquet": "WriteParquet",
}
_WRITER = "Writer"
_HELP = {
    "key": "The array's name in an HDF5 output. Default: data.",
    "compression": "bitshuffle, blosc, zstd, gzip or none.",
    "chunks": "A size such as 4MiB, a number of frames, or a shape.",
    "chunk_axis": "Make the chunks slabs along this axis.",
    "layout": "httomo, for its intermediate files.",
}


def _writer_flags() -> list[click.Parameter]:
    known = catalog.parameters(ts.WriteHDF5)
    flags = [
        flag_for(known[name], [spelled(name.replace("key", "out_key"))], _WRITER, name, help=about)
        for name, about in _HELP.items()
    ]
    threshold = catalog.parameters(ts.Sparsify)["threshold"]
    about = "A .parquet output has a row for each pixel above it. Default: 0."
    return [*flags, flag_for(threshold, ["--threshold"], _WRITER, "table", help=about)]


@click.command(
    "convert",
    cls=FlagCommand,
    params=[
        *_writer_flags(),
        *options.common_flags(),
        *options.view_flags(),
        *options.source_flags(),
        *options.engine_flags(),
    ],
)
@click.argument("files", metavar="IN...", nargs=-1, required=True)
@click.argument("out")
def command(
    files: tuple[str, ...],
    out: str,
    typed: Typed,
    overwrite: bool,
    as_json: bool,
    progress: bool | None,
) -> None:
    """Write a dataset, after any views, in another format.

    OUT's ending chooses it: .h5, .zarr, .npy, .tif, .parquet, or / for a folder of TIFF frames.

    \b
    Examples:
      tilestream convert scan.mib scan.h5 --nav-shape 256 256
      tilestream convert scan.h5 small.zarr --crop 64:192 64:192 --bin 2
      tilestream convert frames/ stack.npy --astype float32
    """
    writer = WRITERS.get(Path(out).suffix.lower()) or WRITERS.get(out[-1:])
    if not writer:
        raise click.UsageError(f"OUT must end in one of {' '.join(WRITERS)}, but is {out!r}.")
    description, place = describe(files, typed)
    if place.file:
        raise click.UsageError(f"Put the writer in {place.file}, and use `tilestream run`.")
    known = catalog.parameters(catalog.consumers()[writer])
    arguments: dict[str, object] = {
        "path": out,
        **({"table": "Sparsify"} if "table" in known else {}),
    }
    for flag, value in typed:
        if flag.group == _WRITER:
            if flag.target not in known:
                raise click.UsageError(f"{flag.opts[0]} does not apply to {out}.")
            arguments[flag.target] = {"Sparsify": value} if flag.target == "table" else value
    description["consumers"] = {"output": {writer: arguments}}
    task = build(description, place, overwrite=overwrite)
    results, report = execute(task, progress)
    if as_json:
        print_outcome(task, results, report, as_json)
    else:
        dataset = task.dataset
        click.echo(pace(report))
        click.echo(f"Saved {results['output']}: {format_shape(dataset.shape)} {dataset.dtype}")
