"""Show how far a run has come, with a bar in a terminal, or with a line now and then in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import rich.console
import rich.progress
from rich.markup import escape

from jostle.errors import as_text
from jostle.runs.progress import Progress

_SECONDS_BETWEEN_LINES = 60.0
_UNDER_WAY = "with inputs searched in groups that finish together"  # This stands in until the pace is known.


@contextmanager
def progress_bar(verbose: bool = False) -> Iterator[Callable[[Progress], None]]:
    console = rich.console.Console(stderr=True)
    columns = "{task.description:<14.14}", rich.progress.BarColumn(), rich.progress.MofNCompleteColumn()
    clock = "{task.fields[queries]:,} queries", rich.progress.TimeElapsedColumn(), "{task.fields[left]}"
    with rich.progress.Progress(
        *columns, *clock, console=console, transient=True, disable=not console.is_terminal
    ) as bars:
        bar = bars.add_task("reading", total=None, queries=0, left="")
        last_line = time.monotonic()

        def show(progress: Progress) -> None:
            nonlocal last_line
            left = time_left(progress)
            counts = f"{progress.done:,} of {progress.total:,} done, {progress.queries:,} queries"
            if not console.is_terminal and time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                print(f"jostle: {counts}, {left or _UNDER_WAY}", file=sys.stderr)
            bars.update(bar, description=escape(as_text(progress.stage)), completed=progress.done, total=progress.total)
            bars.update(bar, queries=progress.queries, left=left)

        with _logging() if verbose else nullcontext():
            yield show


def time_left(progress: Progress) -> str:
    """Return the estimate in words. The upper limit is not shown, since most runs spend little of their budget."""
    return "" if progress.seconds_left is None else f"about {_duration(progress.seconds_left)} left"


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"


@contextmanager
def _logging() -> Iterator[None]:
    logger, handler = logging.getLogger("jostle"), logging.StreamHandler(sys.stderr)
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
