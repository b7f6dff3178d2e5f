"""Radii are printed as people write them, and the time left only once it is known."""

from types import SimpleNamespace

import numpy as np
import pytest

from jostle.cli.progress_bar import time_left
from jostle.domains.arrays.radius import spelt
from jostle.runs import progress


@pytest.mark.parametrize("dtype", [float, np.float32])
@pytest.mark.parametrize(
    "typed",
    ["0.15/255", "0.5/255", "2.5/255", "0.001/255", "8/255", "0.3", "0.2", "0.031", "0.0005", "1e-07", "8", "0"],
)
def test_a_radius_is_printed_as_it_was_typed(typed, dtype):
    top, _, bottom = typed.partition("/")
    assert spelt(float(dtype(float(top) / float(bottom or 1)))) == typed


def test_the_time_that_the_whole_budget_would_take_is_not_shown():
    assert time_left(progress.Progress(0, 100, "pgd", 5000, 10**6, None, most_seconds_left=1620)) == ""


def test_shards_that_run_side_by_side_do_not_inflate_the_time_left(monkeypatch):
    """A cluster finishes 16 shards every 100 seconds, and 64 in all."""
    now, estimates = 0.0, []
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: now))
    tracker = progress.ProgressTracker(list(range(65)), 1, lambda told: estimates.append((now, told.seconds_left)))
    tracker.begin(most_queries=6400)
    for shard in range(64):
        now = 100.0 * (shard // 16 + 1)
        tracker.finish(0, shard)
    given = [(when, left) for when, left in estimates if left is not None]
    assert given and all(when + left <= 2 * 400 for when, left in given)
