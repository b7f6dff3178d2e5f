"""Spot columns that are one category, spelt out as flags."""

import re
from typing import Any

import numpy as np


def one_hot_groups(frame: Any) -> list[list[str]]:
    """Find flags of which each row has exactly one. Shared stems are tried first, and then runs of neighbours."""
    flags = {str(name): cells.to_numpy(np.int32) for name, cells in frame.items() if _is_flag(cells)}
    by_stem: dict[str, list[str]] = {}
    for name in flags:
        for start in _stems(name):
            by_stem.setdefault(start, []).append(name)
    groups = []
    for names in by_stem.values():
        if len(names) > 1 and all(name in flags for name in names) and np.all(sum(flags[n] for n in names) == 1):
            groups.append(names)
            flags = {name: cells for name, cells in flags.items() if name not in names}
    left = list(flags)
    while left:
        run = _run_from_the_first(left, flags)
        if len(run) > 1:
            groups.append(run)
        left = left[max(1, len(run)) :]
    return groups


def _is_flag(cells: Any) -> bool:
    return not cells.hasnans and cells.dtype.kind not in "mM" and bool(cells.isin([0, 1, False, True]).all())


def _run_from_the_first(names: list[str], flags: dict[str, Any]) -> list[str]:
    """A flag that never varies shows nothing, so it ends the run."""
    total = np.zeros_like(flags[names[0]])
    for count, name in enumerate(names, 1):
        total += flags[name]
        if total.max() > 1 or not flags[name].any():
            break
        if total.min() == 1:
            return names[:count]
    return []


def stem(names: list[str]) -> str:
    """Return the start that the names share, such as "channel_" for channel_web and channel_pos."""
    shared = [stem for stem in _stems(names[0]) if all(name.startswith(stem) and name != stem for name in names)]
    return max(shared, key=len, default="")


def _stems(name: str) -> list[str]:
    return [name[: sign.end()] for sign in re.finditer(r"[\W_]", name)]
