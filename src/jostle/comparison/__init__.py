"""Put runs side by side, to see whether the model got worse."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jostle.comparison.comparison import Comparison, compare_runs
from jostle.comparison.reading import read_runs
from jostle.comparison.scans import ScanComparison, are_scans, compare_scans
from jostle.models.torch_settings import own_settings
from jostle.report import Report
from jostle.report.scan import Scan

__all__ = ["Comparison", "ScanComparison", "compare"]


def compare(*runs: str | Path | Report | Scan, names: Sequence[str] | None = None) -> Any:
    """Compare runs on the same inputs, and test whether the last is worse than the first. No model is called.

    Args:
        runs: Two or more run folders or reports, the old one first; or two scans.
        names: What to call them. By default, the names of their folders or models.

    Returns:
        A `Comparison`, or for two scans a `ScanComparison`.

    Raises:
        InputError: A run cannot be read, or the runs differ in their data, labels, goal or threat.
    """
    with own_settings():
        if are_scans(runs):
            return compare_scans(runs, names)
        return compare_runs(read_runs([run for run in runs if not isinstance(run, Scan)], names))
