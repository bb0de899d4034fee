"""`tilestream run`."""

import click

from tilestream.cli import options
from tilestream.cli.describing import Typed, describe
from tilestream.cli.execution import execute
from tilestream.cli.flags import Flag, FlagCommand
from tilestream.cli.printing import print_outcome
from tilestream.cli.task import Task, build


def job_parameters() -> list[click.Parameter]:
    saved = "Save the results, with their axes and provenance."
    drawn = "Draw the results, as .png, .pdf, .svg or .jpg."
    return [
        click.Argument(["files"], metavar="FILE...", nargs=-1, required=True),
        *options.analysis_flags(),
        Flag(["-o", "--output"], options.OUTPUT, "output", metavar="FILE.h5", help=saved),
        Flag(["--plot"], options.OUTPUT, "plot", metavar="FILE.png", help=drawn),
        *options.common_flags(),
        *options.view_flags(),
        *options.source_flags(),
        *options.engine_flags(),
    ]


def task_from(files: tuple[str, ...], typed: Typed, overwrite: bool) -> Task:
    description, place = describe(files, typed)
    if not place.file and not description["consumers"]:
        raise click.UsageError("Name an analysis, such as --mean, --stats or --ring 20 60.")
    return build(description, place, overwrite=overwrite)


@click.command("run", cls=FlagCommand, params=job_parameters())
def command(
    files: tuple[str, ...], typed: Typed, overwrite: bool, as_json: bool, progress: bool | None
) -> None:
    """Run analyses, or a pipeline file, in one pass over the data.

    Each result is named after its flag: /sum, /ring, /stats/mean. Files after a pipeline file
    replace the path of its source.

    \b
    Examples:
      tilestream run scan.h5 --sum --stats --ring 20 60 -o out.h5
      tilestream run scan.mib --nav-shape 256 256 --com --plot dpc.png
      tilestream run scan.h5 --dark dark.npy --bin 2 --mean --json
      tilestream run pipeline.yaml --address auto --checkpoint progress/
    """
    task = task_from(files, typed, overwrite)
    print_outcome(task, *execute(task, progress), as_json)
