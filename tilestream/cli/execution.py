"""Running a task: the engine, the pass, and the files of results."""

import importlib
import io
import os
import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import click

import tilestream as ts
from tilestream.cli.task import Task
from tilestream.results import store
from tilestream.results.labelled import Results, labelled

_RAY_OWN = re.compile(r"\((raylet|gcs_server|autoscaler)\b")


class Aside(io.TextIOBase):
    """Sends to stderr what workers print, without Ray's own reports of deaths that it survives."""

    def __init__(self) -> None:
        self._pending = ""

    def write(self, text: str) -> int:
        *lines, self._pending = (self._pending + text).split("\n")
        for line in lines:
            if os.environ.get("TILESTREAM_DEBUG") or not _RAY_OWN.match(click.unstyle(line)):
                click.echo(line, err=True)
        return len(text)


@contextmanager
def started(**options: Any) -> Iterator[ts.Engine]:
    """An engine whose closing no second Ctrl-C can cut short, and that leaves stdout to results."""
    with redirect_stdout(Aside()):
        engine = ts.Engine(**options)
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Ray has put in its own
        try:
            yield engine
        finally:
            earlier = signal.signal(signal.SIGINT, signal.SIG_IGN)
            try:
                engine.close()
            finally:
                signal.signal(signal.SIGINT, earlier)


def wants_progress(asked: bool | None) -> bool:
    return sys.stderr.isatty() if asked is None else asked


def execute(task: Task, progress: bool | None) -> tuple[Results, ts.Report]:
    with started(**task.engine) as engine:
        job = engine.submit(
            task.dataset, task.consumers, progress=wants_progress(progress), **task.run
        )
        if task.plot:  # imported while the job runs
            module = "tilestream.results.pictures"
            threading.Thread(target=importlib.import_module, args=[module], daemon=True).start()
        results = labelled(job.result(), task.dataset, task.consumers)
        results.provenance["pipeline"] = task.description
        if task.output:
            store.write(task.output, results)
    if task.plot:
        from tilestream.results import pictures

        pictures.write(task.plot, pictures.draw(results))
    return results, job.report
