"""`tilestream check`."""

import os
from typing import Any

import click

from tilestream.cli import pipeline_file
from tilestream.cli.commands.run import job_parameters, task_from
from tilestream.cli.describing import Typed
from tilestream.cli.execution import started
from tilestream.cli.flags import Flag, FlagCommand
from tilestream.cli.options import OUTPUT
from tilestream.cli.printing import print_json, print_rows
from tilestream.dataset import summary

_AS_YAML = Flag(["--yaml", "as_yaml"], OUTPUT, is_flag=True, help="Print it as a pipeline file.")


@click.command("check", cls=FlagCommand, params=[*job_parameters(), _AS_YAML])
def command(
    files: tuple[str, ...], typed: Typed, overwrite: bool, as_json: bool, as_yaml: bool, **_: object
) -> None:
    """Validate what `run` would be given, and print the plan.

    It writes nothing, and uses Ray only to plan for a cluster.

    \b
    Examples:
      tilestream check pipeline.yaml
      tilestream check scan.h5 --bin 2 --ring 20 60 --yaml > pipeline.yaml
    """
    task = task_from(files, typed, overwrite)
    if as_yaml:
        click.echo(pipeline_file.as_text(task.description), nl=False)
        return
    options = {name: value for name, value in task.run.items() if name != "checkpoint"}
    with started(**_planning_engine(task.engine)) as engine:
        plan = engine.plan(task.dataset, task.consumers, **options)
    if as_json:
        figures = {"workers": plan.workers, "partitions": len(plan.partitions)}
        print_json({"dataset": summary.facts(task.dataset), **figures, "plan": plan.reasons})
        return
    rows = summary.rows(task.dataset, ["source", "shape", "dtype", "size", "views"])
    rows += [("" if index else "plan", reason) for index, reason in enumerate(plan.reasons)]
    rows += [(name, str(o.path)) for name, o in (("output", task.output), ("plot", task.plot)) if o]
    print_rows(rows)


def _planning_engine(options: dict[str, Any]) -> dict[str, Any]:
    """A private Ray's plan is that of as many threads as it would have readers."""
    if options.get("address") or os.environ.get("RAY_ADDRESS"):
        return options
    from tilestream.actors.head import usable_cpus

    return {"workers": usable_cpus()} | options | {"address": "inline"}
