"""Running a task: the engine, the pass, and the files of results."""

import importlib
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import tilestream as ts
from tilestream.cli.task import Task
from tilestream.results import store
from tilestream.results.labelled import Results, labelled


@contextmanager
def started(**options: Any) -> Iterator[ts.Engine]:
    """An engine whose closing no second Ctrl-C can cut short, and that leaves stdout to results."""
    with redirect_stdout(sys.stderr):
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
