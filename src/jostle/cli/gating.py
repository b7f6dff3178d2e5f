"""The gates of `evaluate`, and the files that tell a CI server about them."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jostle.atomic import write_atomically
from jostle.cli import outputs
from jostle.cli.arguments import STATUSES
from jostle.cli.gate_options import GATES, highest_by_class
from jostle.errors import ModelError, as_text
from jostle.report import Report, gates

_FILES = ("junit", "markdown")


@contextmanager
def reporting(options: Namespace) -> Iterator[None]:
    """Around a run. The files are claimed before it starts, and written also if the model fails in it."""
    others = [value for name, value in vars(options).items() if name not in _FILES]
    named = [one for value in others for one in (value if isinstance(value, list) else [value]) if isinstance(one, str)]
    outputs.reserve(
        paths={name: getattr(options, name) for name in _FILES},
        inputs=[*named, *(one.rpartition(":")[0] for one in named if ":" in one)],  # as in nets.py:model
    )
    try:
        yield
    except ModelError as error:
        if error.report is not None:
            _write(error.report, options)
        raise


def conclude(report: Report, options: Namespace) -> int:
    """Show the gates, write the files, and give the exit status."""
    checked = report.gates(**limits(options))
    for line in gates.lines(checked):
        print(as_text(line))
    _write(report, options)
    return STATUSES["inconclusive" if report.verdict == "inconclusive" else gates.overall(checked)]


def limits(options: Namespace) -> dict[str, Any]:
    asked = {name: getattr(options, name) for name in GATES}
    if options.min_class_accuracy:
        asked["min_class_accuracy"] = highest_by_class(options.min_class_accuracy)
    return {name: least for name, least in asked.items() if least is not None}


def _write(report: Report, options: Namespace) -> None:
    asked = limits(options)
    if options.junit is not None:
        outputs.write(options.junit, report.junit(**asked))
    if options.markdown is not None:
        outputs.write(options.markdown, report.markdown(**asked))
    if options.out is not None and asked:
        write_atomically(Path(options.out, "report.html"), report.html(**asked).encode(errors="replace"))
