"""`jostle.evaluate`: the worst case for each input over every attack that helps, and a verdict."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch

from jostle.api import manifest
from jostle.api.posing import pose
from jostle.api.problem import Problem, Question
from jostle.api.results import conclude
from jostle.api.sameness import Sameness, compare
from jostle.data.features import share
from jostle.errors import InputError, ModelError, one_of, whole_number
from jostle.evaluation.bench import recall
from jostle.evaluation.cluster import connect
from jostle.evaluation.driver import Crew, drive
from jostle.evaluation.plan import EFFORTS, Plan
from jostle.evaluation.progress import Progress, Tally
from jostle.evaluation.run_folder import RunFolder
from jostle.evaluation.shard import Batch, shard_starts
from jostle.evaluation.steadiness import ModelChanged, require_steady, reserve
from jostle.evaluation.store import Store
from jostle.evaluation.worker import Worker
from jostle.models.borrowing import borrowed, own_autograd
from jostle.models.loading import as_models
from jostle.models.options import ModelOptions
from jostle.models.oracle import device_of
from jostle.report import Report


def evaluate(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    eps: Any = None,
    radii: Any = None,
    norm: str = "linf",
    bounds: Any = None,
    mask: Any = None,
    target: Any = None,
    effort: str = "standard",
    budget: int | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    mean: Any = None,
    std: Any = None,
    levels: int | None = None,
    output: str | None = None,
    output_name: str | None = None,
    keep_mode: bool = False,
    surrogate: Any = None,
    features: Any = None,
    label: str | None = None,
    class_names: Any = None,
    name: str | None = None,
    ray: str | bool | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Report:
    """Measure robust accuracy, and check that the figure can be trusted.

    Keywords that are not listed here are as for `jostle.attack`.

    Args:
        radii: Several values of eps to evaluate in one run. The report's main figure is for the largest.
        effort: "quick", "standard" or "thorough".
        budget: The most model rows for one input, over all radii. By default it follows the effort.
        out: A folder for the reports and the examples. The same call goes on from where a run there stopped.
        name: What the report calls the model.
        ray: The address of a Ray cluster to spread the work over, or True if Ray is already connected.
        progress: Called now and then with a `Progress`.

    Raises:
        InputError: An argument cannot be used.
        ModelError: The model raised. If work had begun, the error's `report` holds it, as inconclusive.
    """
    options = ModelOptions(batch_size=batch_size, output=output, output_name=output_name, keep_mode=keep_mode)
    question = Question(
        _radii(eps, radii), norm, bounds, mask, target, mean, std, levels, features, label, class_names, options
    )
    effort = one_of("effort", effort, EFFORTS)
    with own_autograd(), ExitStack() as stack:
        problem, surrogates = pose(model, x, y, question), as_models(surrogate)
        source = problem.source
        if not source.count:
            raise InputError("x holds no inputs, so there is no accuracy to measure.")
        _refuse_ambiguous_list(eps, source.read(0, 1).shape)
        if any((small.eps > large.eps).any() for small, large in zip(problem.threats, problem.threats[1:])):
            raise InputError("Each of the radii must be at least as large as the one before it, in every value.")
        budget = EFFORTS[effort].budget * len(problem.threats) if budget is None else whole_number("budget", budget, 1)
        seed, targeted = whole_number("seed", seed, 0), target is not None
        plan = Plan(problem.threats, EFFORTS[effort], budget, seed, targeted, problem.options)
        example, worker = source.read(0, 1), Worker(problem.model, surrogates, plan)
        cluster = None if ray is None or ray is False else stack.enter_context(connect(ray))
        if cluster is None:
            starts = shard_starts(source.count, example.numel(), device_of(problem.model) or example.device)
        else:
            starts = cluster.shard_starts(problem.model, source.count, example.numel())
        run = manifest.describe(problem, plan, effort, surrogates, name, x)
        run["starts"], run["identity"]["the data"] = starts, manifest.survey(problem, starts)

        store = Store() if out is None else RunFolder(Path(out))
        if isinstance(store, RunFolder):
            _resume_or_begin(store, stack.enter_context(store.claimed()), run, problem, worker, plan)
        starts, tally = run["starts"], Tally(run["starts"], len(plan.threats), progress)
        crew: Crew = worker
        worker.on_queries = tally.spend
        if cluster is not None:
            cluster.start(problem.model, surrogates, plan, shards=len(starts) - 1)
            crew = cluster
        finish = partial(conclude, store, run, plan, worker.oracle(_batch(problem, [0, 1], 0)), x)
        try:
            tally.begin(plan.budget)
            drive(crew, store, partial(_batch, problem, starts), len(starts) - 1, len(plan.threats), tally.finish)
            if len(starts) > 2 and tally.spent:  # the shards' own checks cannot see a change between two of them
                _check_first_shard(store, worker, _batch(problem, starts, 0), plan)
        except ModelChanged as error:
            return finish(error)
        except ModelError as error:
            if any(store.summary(number).tensors for number in range(len(starts) - 1)):
                error.report = finish(error)
            raise
        return finish()


def _is_plain_list(eps: Any) -> bool:
    return isinstance(eps, list | tuple) and all(isinstance(one, int | float | str) for one in eps)


def _refuse_ambiguous_list(eps: Any, shape: tuple[int, ...]) -> None:
    if _is_plain_list(eps) and len(eps) == shape[-1] > 1:
        raise InputError(
            f"eps is a list of {len(eps)}, and so is the data's last axis, so it could mean two things. For several "
            "radii, pass radii=. For one radius for each value, pass an array, or for a table features=."
        )


def _radii(eps: Any, radii: Any) -> list[Any]:
    """A plain list given as eps means radii too."""
    if eps is not None and radii is not None:
        raise InputError("eps and radii were both given. Pass one of them.")
    if _is_plain_list(eps):
        radii = eps
    if radii is None:
        return [eps]
    if not len(radii):
        raise InputError("There are no radii in the list. Pass at least one.")
    if all(isinstance(one, str) for one in radii) or all(isinstance(one, int | float) for one in radii):
        return sorted(set(radii), key=lambda one: share(one) or 0 if isinstance(one, str) else one)
    return list(radii)


def _batch(problem: Problem, starts: list[int], number: int) -> Batch:
    span = slice(starts[number], starts[number + 1])
    y, targets = (None if part is None else part[span].clone() for part in (problem.labels, problem.targets))
    return Batch(number, span.start, problem.source.read(span.start, span.stop).clone(), y, targets)


def _check_first_shard(store: Store, worker: Worker, batch: Batch, plan: Plan) -> None:
    shard, oracle = store.get(0), worker.oracle(batch)
    assert shard is not None
    recall(oracle, shard)
    x, scores = batch.x.to(oracle.device), shard.tensors["clean_scores"].to(oracle.device)
    checks = torch.zeros(len(x), dtype=torch.long, device=oracle.device)
    with borrowed(oracle.model, [], plan.options.keep_mode, 0, oracle.device):
        require_steady(oracle, x, scores, checks, min(1, reserve(plan.budget)), shard.model["random"])
    if "last_check" not in shard.tensors:
        shard.tensors["last_check"] = checks.cpu()
        store.put(0, shard)


def _resume_or_begin(
    folder: RunFolder, earlier: dict[str, Any] | None, run: dict[str, Any], problem: Problem, worker: Worker, plan: Plan
) -> None:
    shards = range(len(earlier["starts"]) - 1 if earlier else 0)
    if earlier is not None and (begun := [number for number in shards if folder.summary(number).tensors]):
        manifest.require_same_run(folder.path, earlier, run)
        seen = set()
        for number in begun:
            shard, batch = folder.get(number), _batch(problem, earlier["starts"], number)
            assert shard is not None
            seen.add(compare(worker.oracle(batch), shard, batch.x, plan.targeted, 16 if number == begun[0] else 4))
            if Sameness.DIFFERENT in seen:
                manifest.refuse_another_model(folder.path)
        if Sameness.SAME in seen:
            run["starts"] = earlier["starts"]
            finished = all(folder.summary(number).finished(len(plan.threats) - 1) for number in shards)
            versions, before = run["settings"]["versions"], earlier["settings"]["versions"]
            for name, version in versions.items():
                known = before.get(name, version)
                versions[name] = known if finished or version in known.split(" and ") else f"{known} and {version}"
        else:
            kept = folder.set_aside()
            run["notes"].append(
                f"The model's answers cannot show that it is the one of the run before, so that run was moved to "
                f"{kept.name} and this one began afresh."
            )
    folder.begin(run, plan.threats)
