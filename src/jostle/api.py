"""Define the public functions. Their keywords are declared in spec/keywords.py, which also documents them."""

import inspect
import textwrap
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from jostle import attacks as known_attacks
from jostle.arrays import like
from jostle.attacks.protocol import Method
from jostle.domains.build import ProblemBuilder, build_problem, checked_in_memory
from jostle.errors import InputError, one_of, whole_number
from jostle.evaluation.schedule import EFFORTS
from jostle.evaluation.tally import OWN_NAMES
from jostle.goals import Goal
from jostle.models.loading import as_models
from jostle.models.session import own_autograd
from jostle.problem.options import load_options_from, options_from, radii_by_norm, refuse_ambiguous_list
from jostle.problem.problem import Problem
from jostle.problem.sample import sampled
from jostle.report import Report
from jostle.report.scan import Scan
from jostle.runs.cost import Cost, cost_of
from jostle.runs.evaluation import SearchOptions, demand_of, plan_evaluation, run_evaluation
from jostle.runs.funding import Demand, fund
from jostle.runs.progress import Progress
from jostle.runs.recount import Recount
from jostle.runs.scan import ScanRequest, is_scan, load_scan, run_folders, run_scan
from jostle.runs.single_attack import Result, run_attack
from jostle.runs.stored import load_report, verify_examples, with_runs_opened
from jostle.runs.union import run_in_turn
from jostle.spec.keywords import KEYWORDS
from jostle.spec.option import options_of

_Arguments = ParamSpec("_Arguments")
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _with_keywords_documented(function: _Function) -> _Function:
    lines = [inspect.getdoc(function) or "", "", "Keyword Args:"]
    for one in options_of(function.__name__, KEYWORDS):
        entry = f"{one.name}: {one.help} {one.in_python}"
        lines += textwrap.wrap(entry, 116, initial_indent=" " * 4, subsequent_indent=" " * 8)
    function.__doc__ = "\n".join(lines)
    return function


@_with_keywords_documented
def attack(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    eps: Any = None,
    norm: str = "linf",
    threat: Mapping[str, Any] | str | None = None,
    bounds: Any = None,
    mask: Any = None,
    target: Any = None,
    reject: int | str | None = None,
    top_k: int | None = None,
    threshold: float | None = None,
    multi_label: bool = False,
    goal: Goal | None = None,
    budget: int = 10_000,
    max_queries: int | None = None,
    method: Any = "auto",
    batch_size: int | None = None,
    seed: int = 0,
    mean: Any = None,
    std: Any = None,
    levels: int | str | None = None,
    output: str | None = None,
    output_name: str | None = None,
    keep_mode: bool = False,
    surrogate: Any = None,
    features: Any = None,
    text: str | None = None,
    label: str | None = None,
    class_names: Any = None,
    weights: Any = None,
    model_args: Mapping[str, Any] | None = None,
    device: Any = None,
    preprocess: str | None = None,
    resize: int | Sequence[int] | None = None,
    crop: int | Sequence[int] | None = None,
    interpolation: str | None = None,
    channel_order: str | None = None,
    extra_inputs: Any = None,
) -> Result:
    """Search near each input for a point that the model gets wrong.

    Args:
        model: A module, any function from a batch to logits, probabilities or labels, a scikit-learn estimator, or
            a name as on the command line.
        x: A tensor or array with inputs on the first axis, a Dataset, DataLoader or DataFrame, or a path.
        y: Class indices, or the model's own class values. Without them, the model's own predictions serve.

    Raises:
        InputError: An argument cannot be used.
        ModelError: The model raised, or gave no finite reply.
    """
    options = options_from(locals(), norm, [eps], keeps_dtype=True)
    chosen = known_attacks.method(method)
    if surrogate is not None and not chosen.uses_surrogates:
        raise InputError(f"method={chosen.name!r} has no use for a surrogate. Use method='auto'.")
    budget, seed = whole_number("budget", budget, 1), whole_number("seed", seed, 0)

    def demand() -> Demand:
        problem = checked_in_memory(build_problem(model, x, y, options))
        chosen.require_norm(problem.threats[0].name)
        return Demand(problem, budget)

    with own_autograd():
        (funds,) = fund([demand], model, max_queries)
        with funds.ledger.in_force():
            result = run_attack(funds.problem, chosen, surrogates=as_models(surrogate), budget=funds.budget, seed=seed)
        return _in_the_kind_of_x(result, funds.problem)


@_with_keywords_documented
def evaluate(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    eps: Any = None,
    radii: Any = None,
    norm: str | Sequence[str] = "linf",
    threat: Mapping[str, Any] | str | None = None,
    bounds: Any = None,
    mask: Any = None,
    target: Any = None,
    reject: int | str | None = None,
    top_k: int | None = None,
    threshold: float | None = None,
    multi_label: bool = False,
    goal: Goal | None = None,
    effort: str = "standard",
    budget: int | None = None,
    max_queries: int | None = None,
    attacks: Sequence[Any] = (),
    candidates: Any = None,
    prove: bool | float | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    mean: Any = None,
    std: Any = None,
    levels: int | str | None = None,
    output: str | None = None,
    output_name: str | None = None,
    keep_mode: bool = False,
    surrogate: Any = None,
    features: Any = None,
    text: str | None = None,
    label: str | None = None,
    class_names: Any = None,
    weights: Any = None,
    model_args: Mapping[str, Any] | None = None,
    device: Any = None,
    preprocess: str | None = None,
    resize: int | Sequence[int] | None = None,
    crop: int | Sequence[int] | None = None,
    interpolation: str | None = None,
    channel_order: str | None = None,
    extra_inputs: Any = None,
    limit: int | None = None,
    name: str | None = None,
    ray: str | bool | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Report:
    """Measure robust accuracy, and check that the figure can be trusted.

    `model`, `x` and `y` are as for `jostle.attack`.

    Raises:
        InputError: An argument cannot be used.
        ModelError: The model raised. If work had begun, the error's `report` holds it, as inconclusive.
    """
    keywords = dict(locals())
    by_norm = radii_by_norm(norm, eps, radii)
    budget = None if budget is None else whole_number("budget", budget, len(by_norm)) // len(by_norm)
    folder = None if out is None else Path(out)

    def demand(norm: str) -> Demand:
        options = options_from(keywords, norm, by_norm[norm])
        problem = sampled(build_problem(model, x, y, options), options.limit, search.seed)
        plan, _ = plan_evaluation(problem, search, budget)
        if len(by_norm) == 1:
            refuse_ambiguous_list(eps, problem.source.read(0, 1).shape)
        return demand_of(problem, plan, folder / norm if folder is not None and len(by_norm) > 1 else folder)

    began = time.monotonic()
    with own_autograd():
        search = _search_options(keywords)
        keywords["candidates"] = with_runs_opened(candidates)
        funded = fund([partial(demand, one) for one in by_norm], model, max_queries)
        runs = {
            one: partial(run_evaluation, funds, search, name=name, ray=ray, progress=progress)
            for one, funds in zip(by_norm, funded)
        }
        report = run_in_turn(runs, folder) if len(runs) > 1 else runs.popitem()[1](folder)
    return replace(report, _seconds=time.monotonic() - began)


@_with_keywords_documented
def scan(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    bounds: Any = None,
    mask: Any = None,
    target: Any = None,
    reject: int | str | None = None,
    top_k: int | None = None,
    threshold: float | None = None,
    multi_label: bool = False,
    goal: Goal | None = None,
    effort: str = "survey",
    budget: int | None = None,
    max_queries: int | None = None,
    attacks: Sequence[Any] = (),
    prove: bool | float | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    mean: Any = None,
    std: Any = None,
    levels: int | str | None = None,
    output: str | None = None,
    output_name: str | None = None,
    keep_mode: bool = False,
    surrogate: Any = None,
    features: Any = None,
    text: str | None = None,
    label: str | None = None,
    class_names: Any = None,
    weights: Any = None,
    model_args: Mapping[str, Any] | None = None,
    device: Any = None,
    preprocess: str | None = None,
    resize: int | Sequence[int] | None = None,
    crop: int | Sequence[int] | None = None,
    interpolation: str | None = None,
    channel_order: str | None = None,
    extra_inputs: Any = None,
    limit: int | None = None,
    name: str | None = None,
    ray: str | bool | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Scan:
    """Run each threat that suits the data, find each input's smallest change under it, and rank the threats.

    `model`, `x` and `y` are as for `jostle.attack`.

    Raises:
        InputError: An argument cannot be used.
        ModelError: The model raised. With `out`, the same call goes on from where this one stopped.
    """
    keywords = dict(locals())
    request = ScanRequest(
        model=model,
        budget=None if budget is None else whole_number("budget", budget, 1),
        max_queries=max_queries,
        limit=limit,
        out=None if out is None else Path(out),
        name=name,
        ray=ray,
        progress=progress,
    )
    with own_autograd():
        return run_scan(
            ProblemBuilder(model, x, y, options_from(keywords, "linf", [None])), _search_options(keywords), request
        )


def dry_run(
    function: Callable[_Arguments, Report | Result | Scan], /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
) -> Cost:
    """Return the most that `function(*args, **kwargs)` can cost. The model is asked nothing, and no file is written.

    Args:
        function: `jostle.evaluate`, `jostle.scan` or `jostle.attack`.

    Raises:
        InputError: An argument cannot be used, as far as that shows without a query.
    """
    run = partial(function, *args, **kwargs)
    if function not in (evaluate, scan, attack):
        raise InputError("dry_run takes jostle.evaluate, scan or attack first, and then that function's arguments.")
    return cost_of(run)


def load(folder: str | Path) -> Any:
    """Return the `Report` of the run in a folder, with its examples, or the `Scan` in a scan's folder."""
    with own_autograd():
        return load_scan(Path(folder)) if is_scan(Path(folder)) else load_report(Path(folder))


@_with_keywords_documented
def verify(
    folder: str | Path,
    model: Any,
    *,
    batch_size: int | None = None,
    output_name: str | None = None,
    weights: Any = None,
    model_args: Mapping[str, Any] | None = None,
    device: Any = None,
    goal: Goal | None = None,
) -> Recount:
    """Ask `model` about each example in a run folder, and check that each is within the threat. No attack runs.

    The preprocessing and the extra inputs come from the folder. Pass `goal` only for a run with a goal of your own
    that the folder cannot describe in full.
    """
    loading = load_options_from(locals())
    with own_autograd():
        runs = run_folders(Path(folder)).values() if is_scan(Path(folder)) else [Path(folder)]
        return sum(
            (verify_examples(run, model, batch_size, output_name, loading, goal) for run in runs), Recount([], [], [])
        )


def _search_options(keywords: Mapping[str, Any]) -> SearchOptions:
    return SearchOptions(
        effort=one_of("effort", keywords["effort"], EFFORTS),
        seed=whole_number("seed", keywords["seed"], 0),
        attacks=_further_attacks(keywords["attacks"]),
        surrogates=as_models(keywords["surrogate"]),
        prove=keywords["prove"],
    )


def _further_attacks(given: Any) -> list[Method]:
    """Return the methods. One that shares its name with a built-in stage is renamed, to tell them apart."""
    methods = [known_attacks.method(one) for one in (given if isinstance(given, list | tuple) else [given])]
    return [replace(one, name=f"further {one.name}") if one.name in OWN_NAMES else one for one in methods]


def _in_the_kind_of_x(result: Result, problem: Problem) -> Result:
    kind = None if problem.source.arrays else result.adversarial
    result = Result(**{name: like(kind, values) for name, values in vars(result).items()})
    return replace(result, adversarial=problem.domain.as_given(result.adversarial, problem.given))
