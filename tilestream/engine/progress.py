"""The progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tilestream.planner.plan import Plan
from tilestream.planner.report import Report


@contextmanager
def progress_bar(plan: Plan, shown: bool) -> Iterator[Callable[[Report], None]]:
    if not shown:
        yield lambda _: None
        return
    from tqdm.auto import tqdm

    with tqdm(total=plan.nbytes, unit="B", unit_scale=True, dynamic_ncols=True) as bar:
        yield lambda report: bar.update(report.nbytes - bar.n)
