"""`tilestream demo`."""

import shlex
import sys
from pathlib import Path

import click

import tilestream as ts
from tilestream.cli import specimen
from tilestream.cli.execution import started, wants_progress
from tilestream.cli.printing import pace
from tilestream.consumers.base import Sink
from tilestream.core.sizes import format_size
from tilestream.dataset.summary import format_shape
from tilestream.results.picture_files import picture_output

NAME = "tilestream-demo"


@click.command("demo")
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
def command(folder: Path) -> None:
    """Simulate a 4D-STEM scan, stream it, and draw what it shows.

    It writes tilestream-demo.h5 and tilestream-demo.png in FOLDER, by default the current one,
    and replaces those of an earlier demo.
    """
    data, picture = folder / f"{NAME}.h5", folder / f"{NAME}.png"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ts.TilestreamError(f"Cannot make the folder {folder}: {error.strerror}.") from error
    picture_output(picture, overwrite=True)
    stdout = sys.stdout
    progress, radius = wants_progress(None), specimen.BEAM_RADIUS
    click.echo("Starting a local Ray, and simulating gold letters on a carbon film.")
    with started() as engine:
        engine.run(specimen.scan(), ts.WriteHDF5(data, overwrite=True), progress=progress)
        scan = ts.open(data)
        analyses: dict[str, Sink] = {
            "bright field": ts.Masks(ts.masks.disk(scan.sig_shape, radius)),
            "dark field": ts.Masks(ts.masks.ring(scan.sig_shape, 2 * radius, 9 * radius)),
            "mean pattern": ts.Mean(),
        }
        click.echo("Loading the kernels, which the first run after installing compiles.", stdout)
        engine.run(scan.select(ts.masks.disk(scan.nav_shape, 0)), analyses)
        click.echo(f"Streaming {data} through three analyses in one pass.", stdout)
        job = engine.submit(scan, analyses, progress=progress)
        results = job.result()
    ts.plot(results, scan, picture, overwrite=True)
    click.echo(
        f"{pace(job.report)}\n\n"
        f"Made {data}: {format_shape(scan.nav_shape)} positions, frames of "
        f"{format_shape(scan.sig_shape)}, compressed to {format_size(data.stat().st_size)}\n"
        f"Made {picture}: bright field, dark field and the mean pattern\n\n"
        "Try next:\n"
        f"  tilestream info {shlex.quote(str(data))}\n"
        f"  tilestream run {shlex.quote(str(data))} --com --ring 10 45 -o out.h5 --plot out.png"
    )
