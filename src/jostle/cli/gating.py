"""Apply the gates of `evaluate`, and write the files that tell a CI server about them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jostle.atomic import write_atomically
from jostle.cli import outputs
from jostle.cli.arguments import STATUSES, CurveFiles, GateArguments, ResultFiles
from jostle.errors import ModelError, as_text
from jostle.report import Report, gates


@contextmanager
def reporting(given: dict[str, Any]) -> Iterator[None]:
    """Reserve the result files before a run starts, and write them if the model fails during it."""
    files = ResultFiles.of(given).given | CurveFiles.of(given).given
    others = [value for name, value in given.items() if name not in files]
    named = [one for value in others for one in (value if isinstance(value, list) else [value]) if isinstance(one, str)]
    before_colon = [one.rpartition(":")[0] for one in named if ":" in one]  # This finds the file in nets.py:model.
    outputs.reserve(files, inputs=named + before_colon)
    try:
        yield
    except ModelError as error:
        if error.report is not None:
            _write(error.report, given)
        raise


def conclude(report: Report, given: dict[str, Any]) -> int:
    """Show the gates, write the files, and return the exit status."""
    checked = report.gates(**GateArguments.of(given).given)
    for line in gates.lines(checked):
        print(as_text(line))
    _write(report, given)
    return STATUSES["inconclusive" if report.verdict == "inconclusive" else gates.overall(checked)]


def _write(report: Report, given: dict[str, Any]) -> None:
    limits = GateArguments.of(given).given
    for form, path in ResultFiles.of(given).given.items():
        outputs.write(path, getattr(report, form)(**limits))
    for form, path in CurveFiles.of(given).given.items():
        outputs.write(path, getattr(report, form)())
    if "out" in given and limits:
        write_atomically(Path(given["out"], "report.html"), report.html(**limits).encode(errors="replace"))
