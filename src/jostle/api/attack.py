"""`jostle.attack`: one attack on some inputs."""

import warnings
from dataclasses import dataclass
from typing import Any

import torch

from jostle.api.posing import pose
from jostle.api.problem import Question
from jostle.api.table_posing import is_frame
from jostle.arrays import as_tensor, like
from jostle.attacks import METHODS
from jostle.engine import Engine, Ledger
from jostle.engine.blocks import blocks
from jostle.errors import InputError, one_of, whole_number
from jostle.models.borrowing import borrowed, own_autograd
from jostle.models.loading import as_models
from jostle.models.options import ModelOptions
from jostle.models.oracle import NoGradient, Oracle
from jostle.models.surrogates import Surrogates
from jostle.streams import digest
from jostle.threat.reach import require_resolution


@dataclass(frozen=True)
class Result:
    """One entry for each input, as tensors or arrays to match x.

    Attributes:
        adversarial: The verified example, or else the point that came closest. Always within the threat.
        success: Whether a fresh model call on `adversarial` was fooled. True for inputs wrong from the start.
        queries: Model rows spent, with the clean check and the final check.
        distance: From the input to `adversarial`, in the norm and the units of eps.
        errors: Queries answered with NaN or infinity. A failure with errors says nothing about robustness.
    """

    adversarial: Any
    success: Any
    queries: Any
    distance: Any
    errors: Any

    @property
    def curve(self) -> tuple[Any, Any]:
        """Query counts in rising order, and the share of all inputs that were fooled within each."""
        counts, found = as_tensor("queries", self.queries[self.success]).unique(return_counts=True)
        return like(self.queries, counts), like(self.queries, found.cumsum(0) / len(self.success))

    def __repr__(self) -> str:
        count = len(self.success)
        return f"Result({int(self.success.sum())} of {count} fooled, {int(self.queries.sum())} queries in all)"


def attack(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    eps: Any = None,
    norm: str = "linf",
    bounds: Any = None,
    mask: Any = None,
    target: Any = None,
    budget: int = 10_000,
    method: str = "auto",
    batch_size: int | None = None,
    seed: int = 0,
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
) -> Result:
    """Search near each input for a point that the model gets wrong.

    Args:
        model: A module, any function from a batch to logits, probabilities or labels, a scikit-learn estimator, or
            a name as on the command line.
        x: A tensor or array with inputs on the first axis, a Dataset, DataLoader or DataFrame, or a path.
        y: Class indices, or the model's own class values. Without them, the model's own predictions serve.
        eps: The radius: a number, or anything that broadcasts against x.
        norm: "linf" or "l2".
        bounds: The valid range, broadcastable. (0, 1) by default, or (0, 255) for uint8.
        mask: True where a value may change.
        target: The classes to reach. Without it, any wrong class will do.
        budget: The most model rows for one input, the clean check and the final check included.
        method: "auto", which needs no gradients, or "spsa", "square", "labels", "apgd", "pgd".
        batch_size: The most rows in one model call.
        seed: Fixes every draw.
        mean, std: The statistics that x was standardised with. eps and bounds stay in the original units.
        levels: Search only this many evenly spaced values between the bounds; 256 for 8-bit images.
        output: "logits", "probabilities" or "labels", if it should not be worked out from the replies.
        output_name: Which of several outputs holds the scores: its name, key or position.
        keep_mode: Leave a module in training mode, if that is how it is deployed.
        surrogate: One or more differentiable models that resemble `model`, to guide "auto". Their calls are free.
        features: For a table, what may change in each column: a TOML file, or a dict of the same form.
        label: The column of a table that holds the labels.
        class_names: The names of the classes in the model's order, if labels are given as names.

    Raises:
        InputError: An argument cannot be used.
        ModelError: The model raised, or gave no finite reply.
    """
    with own_autograd():
        options = ModelOptions(batch_size=batch_size, output=output, output_name=output_name, keep_mode=keep_mode)
        question = Question([eps], norm, bounds, mask, target, mean, std, levels, features, label, class_names, options)
        problem = pose(model, x, y, question)
        model, inputs, (threat,) = problem.model, problem.source.read(0, problem.source.count), problem.threats
        threat.check(inputs)
        threat.check_statistics_fit(inputs)
        require_resolution(threat, inputs)
        labels = problem.labels if target is None else problem.targets
        chosen = METHODS[one_of("method", method, METHODS)][threat.norm]
        budget, seed = whole_number("budget", budget, 1), whole_number("seed", seed, 0)
        oracle = Oracle(model, inputs, problem.options)

        if surrogate is not None and method.lower() != "auto":
            raise InputError(f"method={method!r} has no use for a surrogate. Use method='auto'.")
        surrogates = Surrogates(as_models(surrogate), inputs, oracle)

        adversarial, distance = inputs.clone(), torch.zeros(len(inputs), dtype=torch.float64)
        success = torch.zeros(len(inputs), dtype=torch.bool)
        queries, errors = torch.zeros(2, len(inputs), dtype=torch.long)
        with borrowed(model, surrogates.models, keep_mode, digest(seed), oracle.device):
            for block, ledger in blocks(oracle, threat, inputs, labels, target is not None, budget):
                engine = Engine(oracle, threat, ledger, seed=seed, budget=budget)
                engine.guide = surrogates.guide if surrogates.models else None
                _recheck_clean_mistakes(engine, ledger)
                try:
                    engine.run(chosen, ledger.survivors, method)
                except NoGradient as error:
                    raise InputError(
                        f"method={method!r} needs a gradient, and the model has none: {error}. Use method='auto'."
                    ) from error
                adversarial[block], success[block] = ledger.best, ledger.success
                queries[block], errors[block] = ledger.queries, ledger.errors
                distance[block] = threat.distance(ledger.best, ledger.x, ledger.index)
    if spoilt := int(((errors > 0) & ~success).sum()):
        warnings.warn(
            f"The model returned NaN or infinity for {spoilt} inputs that were not fooled. That is no sign of "
            "robustness: see result.errors.",
            stacklevel=2,
        )
    kind = None if problem.source.arrays else inputs
    found, *rest = (like(kind, part) for part in (adversarial, success, queries, distance, errors))
    return Result(problem.table.decode(found).set_axis(_row_names(x, len(found))) if problem.table else found, *rest)


def _row_names(x: Any, count: int) -> Any:
    return x.index if is_frame(x) else range(count)


def _recheck_clean_mistakes(engine: Engine, ledger: Ledger) -> None:
    """One second look shows whether the model is random, and so whether the other mistakes could be luck."""
    mistakes = ledger.success.nonzero()[:, 0]
    engine.verify(mistakes[:1])
    if engine.oracle.random:
        engine.verify(mistakes[1:])
