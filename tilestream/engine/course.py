"""All the passes of one job: its exchanges, if any, and then the pass that was asked for."""

import tempfile
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from tilestream.actors.parcel import Failure
from tilestream.engine.checkpoint import Checkpoint
from tilestream.engine.crew import Crew
from tilestream.engine.exchange import Exchange, Exchanges
from tilestream.engine.request import Request
from tilestream.engine.run import Run, Stopped
from tilestream.engine.scratch import scratch_folder
from tilestream.planner.plan import Demand, Plan
from tilestream.planner.report import Report
from tilestream.transforms.pipeline import Pipeline


def lay_out(crew: Crew, request: Request) -> tuple[Request, Plan, list[Exchange]]:
    """The request as it runs after its exchanges, its plan with all the reasons, and those."""

    def plan(pipeline: Pipeline, demand: Demand) -> Plan:
        return crew.plan(pipeline, demand, pipeline.source.files)

    def unseen_by(folder: str) -> str | None:
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".tilestream-") as marker:
            return crew.unseen_by(marker.name)

    request = replace(request, pipeline=crew.peeking(request.pipeline))
    exchanges = Exchanges(plan, unseen_by, crew.settings.scratch)
    pipeline, planned = exchanges.arrange(request.pipeline, request.demand(crew.settings.memory))
    reasons = (*(each.reason for each in exchanges.found), *planned.reasons)
    return replace(request, pipeline=pipeline), replace(planned, reasons=reasons), exchanges.found


class Course:
    """Whatever can be refused is refused on construction, before any work."""

    def __init__(self, crew: Crew, request: Request, checkpoint: Checkpoint | None = None) -> None:
        self._source = request.pipeline.source  # readers may fetch from its memory
        request, plan, exchanges = lay_out(crew, request)
        self._earlier = []
        for each in exchanges:
            demand = each.request.demand(crew.settings.memory)
            its_plan = crew.plan(each.request.pipeline, demand, ())
            self._earlier.append((each, Run(crew, each.request, its_plan)))
        self.main = Run(crew, request, plan, checkpoint)

    @property
    def progress(self) -> tuple[int, int]:
        """Bytes done and to do, over all passes."""
        runs = [*(run for _, run in self._earlier), self.main]
        return sum(run.report.nbytes for run in runs), sum(run.plan.nbytes for run in runs)

    @property
    def report(self) -> Report:
        report = self.main.report
        for _, run in self._earlier:
            spent = sum(run.report.seconds_in.values())
            report.seconds_in["exchanging"] = report.seconds_in.get("exchanging", 0) + spent
            report = replace(report, retries=report.retries + run.report.retries)
        return report

    def execute(self, stop: Future[Failure], on_news: Callable[[], None]) -> Any:
        with ExitStack() as held:
            try:
                for exchange, run in self._earlier:
                    if exchange.folder:
                        held.enter_context(scratch_folder(exchange.folder))
                    shelves = exchange.staged.shelves
                    held.callback(shelves.stock, 0, [])
                    shelves.stock(exchange.staged.frame_count, run.execute(stop, on_news)[None])
            except BaseException as error:
                self.main.close(error.failure if isinstance(error, Stopped) else Failure.of(error))
                raise
            return self.main.request.shaped(self.main.execute(stop, on_news))
