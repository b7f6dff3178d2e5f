"""The public functions. They hold the arguments, and leave the work to the layers below."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ParamSpec

from jostle import attacks as known_attacks
from jostle.arrays import like
from jostle.attacks.protocol import Method
from jostle.domains.build import build_problem, checked_in_memory
from jostle.errors import InputError, one_of, whole_number
from jostle.evaluation.schedule import EFFORTS
from jostle.evaluation.tally import OWN_NAMES
from jostle.goals import Goal
from jostle.models.loading import as_models
from jostle.models.options import LoadOptions, ModelOptions
from jostle.models.session import own_autograd
from jostle.problem.options import (
    GoalOptions,
    Options,
    PictureOptions,
    ThreatOptions,
    radii_by_norm,
    refuse_ambiguous_list,
)
from jostle.problem.problem import Problem
from jostle.problem.sample import sampled
from jostle.report import Report
from jostle.runs.cost import Cost, cost_of
from jostle.runs.evaluation import SearchOptions, demand_of, plan_evaluation, run_evaluation
from jostle.runs.funding import Demand, fund
from jostle.runs.progress import Progress
from jostle.runs.recount import Recount
from jostle.runs.single_attack import Result, run_attack
from jostle.runs.stored import load_report, verify_examples
from jostle.runs.union import run_in_turn

_Arguments = ParamSpec("_Arguments")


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
        eps: The radius: a number, or anything that broadcasts against x. Without it, the nearest example is sought.
        norm: "linf", "l2", "l1", or "l0", which counts values, and for images pixels.
        threat: For pictures, in place of eps and norm: {"rotate": 30}, or "rotate" to find the smallest angle.
        bounds: The valid range, broadcastable. (0, 1) by default, or (0, 255) for uint8.
        mask: True where a value may change.
        target: The classes to reach. Without it, any wrong class will do.
        reject: The class index, or label such as -1, that means "no answer". Reaching it is no success.
        top_k: Right means among the k highest.
        threshold: For two classes, or for tags: the probability above which the model says yes. With
            output="score", any number, with which the model's single output is compared as it is.
        multi_label: y is multi-hot, each score is its own yes or no, and one wrong tag is a success.
        goal: Any other `jostle.goals.Goal`.
        budget: The most model rows for one input, the clean check and the final check included.
        max_queries: The most model rows in all, with trials and retries. The budget is lowered to fit it.
        method: "auto", which needs no gradients; "spsa", "square", "labels", "descent", "apgd" or "pgd"; or a
            `jostle.method`.
        batch_size: The most rows in one model call.
        seed: Fixes every draw.
        mean, std: The statistics that float x was standardised with, or that 8-bit x is to be. eps and bounds stay
            in the original units.
        levels: Search only this many evenly spaced values between the bounds; 256 for 8-bit images. "off" searches
            8-bit data without its grid.
        output: "logits", "probabilities" or "labels", if it should not be worked out from the replies. "score" is
            one raw number for `threshold`: the labels show on which side yes lies, or "similarity" (above) and
            "distance" (below) say so. With a score for each class, "distance" means that the lowest wins.
        output_name: Which of several outputs holds the scores: its name, key or position.
        keep_mode: Leave a module in training mode, if that is how it is deployed.
        surrogate: One or more differentiable models that resemble `model`, to guide "auto". Their calls are free.
        features: For a table, what may change in each column: a TOML file, or a dict of the same form.
        label: The column of a table that holds the labels.
        class_names: The names of the classes in the model's order, if labels are given as names.
        weights: A state dict, or a file or checkpoint that holds one. `model` is then a module, or what builds one.
        model_args: Keyword arguments for the class or function that builds the model.
        device: Where a module or an ONNX file is to run, or where a function is to get its tensors.
        preprocess: "imagenet", for its usual resize, crop, mean and std.
        resize, crop: For image files: the shorter side and the central square, or a height and a width for either.
        interpolation: "bilinear", "bicubic", "nearest" or "lanczos".
        channel_order: The model's: "rgb" or "bgr".
        extra_inputs: The model's further arguments, which are not attacked: a dict from their names to arrays with a
            row for each input, or a list of their names in the data.

    Raises:
        InputError: An argument cannot be used.
        ModelError: The model raised, or gave no finite reply.
    """
    options = Options(
        threat=ThreatOptions(
            radii=[eps],
            norm=norm,
            bounds=bounds,
            mask=mask,
            mean=mean,
            std=std,
            levels=levels,
            features=features,
            threat=threat,
            keeps_dtype=True,
        ),
        goal=GoalOptions(
            target=target, reject=reject, top_k=top_k, threshold=threshold, multi_label=multi_label, goal=goal
        ),
        model=ModelOptions(batch_size=batch_size, output=output, output_name=output_name, keep_mode=keep_mode),
        loading=LoadOptions(weights=weights, model_args=model_args, device=device),
        pictures=PictureOptions(
            preprocess=preprocess, resize=resize, crop=crop, interpolation=interpolation, channel_order=channel_order
        ),
        extra_inputs=extra_inputs,
        label=label,
        class_names=class_names,
    )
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

    Keywords that are not listed here are as for `jostle.attack`.

    Args:
        eps: Without it, the report gives each input's distance to its nearest example, and the whole curve.
        norm: One, or several: the figure is then the worst case for each input, and eps is a dict by their names.
        radii: Several values of eps to evaluate in one run. The report's main figure is for the largest.
        effort: "quick", "standard" or "thorough".
        budget: The most model rows for one input, over all radii. By default it follows the effort.
        attacks: Further attacks to run on the survivors, each as for `method=`.
        candidates: Points that another tool found, one for each input; or a list of such sets.
        prove: True, or the seconds for each input, to prove what the attacks leave. Trees and linear models are
            proved unless it is False.
        out: A folder for the reports and the examples. The same call goes on from where a run there stopped.
        limit: Evaluate a sample of this many inputs, drawn by the seed, with each class in its share.
        name: What the report calls the model.
        ray: The address of a Ray cluster to spread the work over, or True if Ray is already connected.
        progress: Called now and then with a `Progress`.

    Raises:
        InputError: An argument cannot be used.
        ModelError: The model raised. If work had begun, the error's `report` holds it, as inconclusive.
    """
    by_norm = radii_by_norm(norm, eps, radii)
    options = Options(
        threat=ThreatOptions(
            radii=[],
            bounds=bounds,
            mask=mask,
            mean=mean,
            std=std,
            levels=levels,
            features=features,
            threat=threat,
        ),
        goal=GoalOptions(
            target=target, reject=reject, top_k=top_k, threshold=threshold, multi_label=multi_label, goal=goal
        ),
        model=ModelOptions(batch_size=batch_size, output=output, output_name=output_name, keep_mode=keep_mode),
        loading=LoadOptions(weights=weights, model_args=model_args, device=device),
        pictures=PictureOptions(
            preprocess=preprocess, resize=resize, crop=crop, interpolation=interpolation, channel_order=channel_order
        ),
        extra_inputs=extra_inputs,
        label=label,
        class_names=class_names,
        candidates=candidates,
    )
    effort, methods = one_of("effort", effort, EFFORTS), _further_attacks(attacks)
    budget = None if budget is None else whole_number("budget", budget, len(by_norm)) // len(by_norm)
    seed = whole_number("seed", seed, 0)

    folder = None if out is None else Path(out)

    def demand(norm: str) -> Demand:
        asked = replace(options.threat, norm=norm, radii=by_norm[norm])
        problem = sampled(build_problem(model, x, y, replace(options, threat=asked)), limit, seed)
        plan, _ = plan_evaluation(problem, search, budget)
        if len(by_norm) == 1:
            refuse_ambiguous_list(eps, problem.source.read(0, 1).shape)
        return demand_of(problem, plan, folder / norm if folder is not None and len(by_norm) > 1 else folder)

    began = time.monotonic()
    with own_autograd():
        search = SearchOptions(effort=effort, seed=seed, attacks=methods, surrogates=as_models(surrogate), prove=prove)
        funded = fund([partial(demand, one) for one in by_norm], model, max_queries)
        runs = {
            one: partial(run_evaluation, funds, search, name=name, ray=ray, progress=progress)
            for one, funds in zip(by_norm, funded)
        }
        report = run_in_turn(runs, folder) if len(runs) > 1 else runs.popitem()[1](folder)
    return replace(report, _seconds=time.monotonic() - began)


def dry_run(
    function: Callable[_Arguments, Report | Result], /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
) -> Cost:
    """Return the most that `function(*args, **kwargs)` can cost. The model is asked nothing, and no file is written.

    Args:
        function: `jostle.evaluate` or `jostle.attack`.

    Raises:
        InputError: An argument cannot be used, as far as that shows without a query.
    """
    run = partial(function, *args, **kwargs)
    if function not in (evaluate, attack):
        raise InputError("dry_run takes jostle.evaluate or jostle.attack first, and then that function's arguments.")
    return cost_of(run)


def load(folder: str | Path) -> Report:
    """The report of the run in a folder, with its examples."""
    with own_autograd():
        return load_report(Path(folder))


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

    The preprocessing and the extra inputs come from the folder. The keywords are as for `jostle.attack`. `goal` is
    for a run with a goal of your own that the folder cannot describe in full.
    """
    loading = LoadOptions(weights=weights, model_args=model_args, device=device)
    with own_autograd():
        return verify_examples(Path(folder), model, batch_size, output_name, loading, goal)


def _further_attacks(given: Any) -> list[Method]:
    """One that shares its name with a stage of jostle's own is told apart in the report."""
    methods = [known_attacks.method(one) for one in (given if isinstance(given, list | tuple) else [given])]
    return [replace(one, name=f"further {one.name}") if one.name in OWN_NAMES else one for one in methods]


def _in_the_kind_of_x(result: Result, problem: Problem) -> Result:
    kind = None if problem.source.arrays else result.adversarial
    result = Result(**{name: like(kind, values) for name, values in vars(result).items()})
    return replace(result, adversarial=problem.domain.as_given(result.adversarial, problem.given))
