"""Run each threat that suits the data, and keep the runs in one folder."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from jostle.atomic import write_atomically
from jostle.domains.build import ProblemBuilder
from jostle.errors import InputError
from jostle.problem.problem import Problem
from jostle.problem.sample import sampled
from jostle.problem.trials import TrialTally
from jostle.report import Report
from jostle.report.contents import FORMAT_VERSION
from jostle.report.scan import Scan
from jostle.report.scan_rows import ScanRow, ranked
from jostle.runs.evaluation import SearchOptions, demand_of, plan_evaluation, run_evaluation
from jostle.runs.funding import Demand, fund
from jostle.runs.progress import Progress
from jostle.runs.store.files import damaged, decoded, read_versioned
from jostle.runs.store.folder import RUN_NAMES
from jostle.runs.stored import load_report

SCAN_INDEX = "scan.json"
_OUTPUTS = "report.html", "report.json", "curves.svg", "curves.csv"


@dataclass(frozen=True, kw_only=True)
class ScanRequest:
    """These are the user's keywords that neither a problem nor a search holds."""

    model: Any
    budget: int | None
    max_queries: int | None
    limit: int | None
    out: Path | None
    name: str | None
    ray: str | bool | None
    progress: Callable[[Progress], None] | None


@dataclass(frozen=True)
class _Entry:
    name: str
    title: str
    group: str
    mild: float | None
    folder: str


@dataclass(frozen=True)
class _Index:
    """This is what scan.json holds."""

    threats: list[_Entry]
    left_out: dict[str, str]
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True)
class _Run:
    entry: _Entry
    build: Callable[[], Problem]
    search: SearchOptions


def run_scan(build: ProblemBuilder, search: SearchOptions, request: ScanRequest) -> Scan:
    runs, left_out = _applicable(build, search, request)
    out = request.out

    def demand(run: _Run) -> Demand:
        problem = sampled(run.build(), request.limit, search.seed)
        plan, _ = plan_evaluation(problem, run.search, request.budget)
        return demand_of(problem, plan, out and out / run.entry.folder)

    funded = fund([partial(demand, run) for run in runs], request.model, request.max_queries)
    index = _Index([run.entry for run in runs], left_out)
    if out is not None:
        _claim(out, index)
    reports: dict[str, Report] = {}
    progress = _ScanProgress(len(runs), request.progress)
    for run, funds in zip(runs, funded):
        listener = partial(progress.tell, len(reports), run.entry.title) if request.progress else None
        folder = out and out / run.entry.folder
        reports[run.entry.name] = run_evaluation(
            funds, run.search, folder, name=request.name, ray=request.ray, progress=listener
        )
    scan = _as_scan(index, reports)
    if out is not None:
        for name, content in zip(_OUTPUTS, (scan.html(), scan.json(), scan.svg(), scan.csv())):
            write_atomically(out / name, content.encode(errors="replace"))
    return scan


def _applicable(
    build: ProblemBuilder, search: SearchOptions, request: ScanRequest
) -> tuple[list[_Run], dict[str, str]]:
    """Rehearse each threat, which asks the model nothing. Return those that can run, and why the others cannot."""
    runs, left_out = list[_Run](), {}
    with TrialTally(is_rehearsal=True).counting():
        base = build()
        plan_evaluation(base, search, request.budget)  # An option that no threat can use is refused here.
        for number, threat in enumerate(base.domain.scanned(base, build)):
            try:
                problem = threat.build()
            except InputError as error:
                left_out[threat.name] = str(error).removesuffix(" Leave it out.")
                continue
            is_plain = re.fullmatch(r"[a-z][a-z0-9]{0,30}", threat.name)
            folder = threat.name if is_plain else f"{number:03}-{re.sub(r'[^a-z0-9]+', '-', threat.name.lower())[:30]}"
            mild = problem.domain.mild_change(problem)
            entry = _Entry(threat.name, threat.title, threat.group, mild and float(mild), folder)
            runs.append(_Run(entry, threat.build, _usable_part(search, problem)))
    if not runs:
        raise InputError(f"No threat applies. {' '.join(f'{name}: {why}' for name, why in list(left_out.items())[:5])}")
    return runs, left_out


def _usable_part(search: SearchOptions, problem: Problem) -> SearchOptions:
    """Surrogates, proofs and further attacks serve the threats that can use them, and the others go without."""
    attacks = [
        method
        for method in search.attacks
        if _can_plan(problem, replace(search, attacks=[method], surrogates=[], prove=None))
    ]
    search = replace(search, attacks=attacks)
    return search if _can_plan(problem, search) else replace(search, surrogates=[], prove=search.prove and None)


def _can_plan(problem: Problem, search: SearchOptions) -> bool:
    try:
        plan_evaluation(problem, search, None)
    except InputError:
        return False
    return True


def _claim(out: Path, index: _Index) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Name a folder for the scan.")
    if is_scan(out):
        if [entry.folder for entry in _read_index(out).threats] != [entry.folder for entry in index.threats]:
            raise InputError(f"{out} holds a scan of other threats. Restore its settings, or choose another folder.")
    elif taken := [
        name for name in (*RUN_NAMES, *_OUTPUTS, *(one.folder for one in index.threats)) if (out / name).exists()
    ]:
        raise InputError(f"{out} holds {taken[0]}, which is not from a jostle scan. Choose another folder.")
    out.mkdir(parents=True, exist_ok=True)
    write_atomically(out / SCAN_INDEX, msgspec.json.encode(index))


def is_scan(folder: Path) -> bool:
    return (folder / SCAN_INDEX).is_file()


def run_folders(folder: Path) -> dict[str, Path]:
    """Return the run folder of each of a scan's threats."""
    return {entry.name: folder / entry.folder for entry in _read_index(folder).threats}


def load_scan(folder: Path) -> Scan:
    return _as_scan(_read_index(folder), {name: load_report(run) for name, run in run_folders(folder).items()})


def _read_index(folder: Path) -> _Index:
    path = folder / SCAN_INDEX
    index = decoded(path, read_versioned(path)[1], _Index)
    if not index.threats or not all(re.fullmatch(r"[a-z0-9-]+", entry.folder) for entry in index.threats):
        raise damaged(path, "it names no folders of its own")
    return index


def _as_scan(index: _Index, reports: Mapping[str, Report]) -> Scan:
    rows = [ScanRow(entry.name, entry.title, entry.group, entry.mild, reports[entry.name]) for entry in index.threats]
    return Scan(reports=reports, rows=ranked(rows), left_out=index.left_out)


class _ScanProgress:
    """This tells the listener of all the runs as if they were one."""

    def __init__(self, runs: int, listener: Callable[[Progress], None] | None) -> None:
        self._runs, self._listener, self._began = runs, listener, time.monotonic()
        self._queries: dict[int, int] = {}

    def tell(self, number: int, title: str, progress: Progress) -> None:
        assert self._listener is not None
        self._queries[number] = progress.queries
        done, total = number * progress.total + progress.done, self._runs * progress.total
        stage = "start" if (number, progress.stage) == (0, "start") else title
        left = (time.monotonic() - self._began) * (total - done) / done if 0 < done < total else None
        self._listener(Progress(done, total, stage, sum(self._queries.values()), progress.most_queries, left))
