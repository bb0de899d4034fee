"""`tilestream info`."""

import click

from tilestream.cli import options
from tilestream.cli.describing import Typed, describe
from tilestream.cli.flags import FlagCommand
from tilestream.cli.printing import print_json, print_rows
from tilestream.cli.task import open_source
from tilestream.dataset import summary


@click.command("info", cls=FlagCommand, params=[*options.source_flags(), options.json_flag()])
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
def command(files: tuple[str, ...], typed: Typed, as_json: bool) -> None:
    """Show a file's shape, dtype, chunks, codec and other arrays.

    No pixel is read. Several files, a folder or a glob are one dataset.

    \b
    Examples:
      tilestream info scan_master.h5
      tilestream info scan.nxs --key /entry/data/data --json
      tilestream info scan.bin --dtype uint16 --sig-shape 256 256
    """
    description, place = describe(files, typed)
    dataset = open_source(place.mapping(description).get("source"), place / "source")
    if as_json:
        print_json(summary.facts(dataset))
    else:
        print_rows(summary.rows(dataset))
