"""A seeded sample of a problem's inputs."""

from dataclasses import replace

import torch
from torch import Tensor

from jostle.data.source import Source
from jostle.errors import whole_number
from jostle.goals.goal import class_name
from jostle.models.options import LoadedExtraInputs
from jostle.problem.problem import Problem
from jostle.streams import digest


def sampled(problem: Problem, limit: int | None, seed: int) -> Problem:
    """Inputs of the target class count in no figure, so they take no place in the sample."""
    count, labels, targets = problem.source.count, problem.labels, problem.targets
    if limit is None or (limit := whole_number("limit", limit, 1)) >= count:
        return problem
    pool = torch.arange(count) if labels is None or targets is None else (labels != targets).nonzero()[:, 0]
    strata = torch.zeros_like(pool) if labels is None else labels[pool]
    if strata.ndim > 1:  # Each set of tags is a stratum.
        strata = strata.unique(dim=0, return_inverse=True)[1]
    taken = pool[stratified(strata, min(limit, len(pool)), seed)]
    unsampled = None
    if labels is not None:
        missing = _classes_in(labels[pool]) - _classes_in(labels[taken])
        unsampled = [class_name(index, problem.class_names) for index in sorted(missing)]
    options = problem.options
    if options.extra_inputs is not None:
        extra = LoadedExtraInputs({name: values[taken] for name, values in options.extra_inputs.values.items()})
        options = replace(options, extra_inputs=extra)
    which = " that are not of the target class" if len(pool) < count else ""
    how = ", with the classes in their proportions" if len(strata.unique()) > 1 else ""
    note = (
        f"These {len(taken):,} inputs are a sample of the {len(pool):,}{which}{how}. They are numbered from 0 "
        "within the sample. In report.json, settings.sample gives the number of each in the whole data."
    )
    return replace(
        problem,
        source=_source_at(problem, taken),
        threats=tuple(threat.for_inputs(taken) for threat in problem.threats),
        options=options,
        labels=None if labels is None else labels[taken],
        targets=None if targets is None else targets[taken],
        candidates=None if problem.candidates is None else problem.candidates[taken],
        given=problem.domain.sample_of(problem.given, taken),
        sample=taken.tolist(),
        unsampled_classes=unsampled,
        notes=[*problem.notes, note],
    )


def stratified(strata: Tensor, size: int, seed: int) -> Tensor:
    """Return sorted positions. Every input is as likely to be taken, and each stratum gets its share to within one."""
    generator = torch.Generator().manual_seed(digest(seed, "sample"))
    shuffled = torch.randperm(len(strata), generator=generator)
    classes, strata = strata.unique(return_inverse=True)
    ranks = torch.randperm(len(classes), generator=generator)
    lined_up = shuffled[ranks[strata[shuffled]].argsort(stable=True)]
    offset = torch.randint(len(strata), (), generator=generator)
    return lined_up[(torch.arange(size) * len(strata) + offset) // size].sort().values


def _classes_in(labels: Tensor) -> set[int]:
    """Return the classes that occur, or the tags if each label is a row of them."""
    found = labels.unique() if labels.ndim == 1 else labels.bool().any(0).nonzero()[:, 0]
    return set(found.tolist())


def _source_at(problem: Problem, taken: Tensor) -> Source:
    whole, places = problem.source, taken.tolist()
    rows = whole.read(0, whole.count)[taken] if whole.is_best_read_whole else None

    def read(start: int, stop: int) -> Tensor:
        if rows is not None:
            return rows[start:stop]
        return torch.cat([whole.read(place, place + 1) for place in places[start:stop]])

    names = [whole.names[place] for place in places] if whole.names else []
    return replace(whole, count=len(places), read=read, labels=None, names=names)
