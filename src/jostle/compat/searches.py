"""APGD, APGDT and Square run on jostle's engine. Each returns a verified example, or else the input as it came."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from jostle.arrays import as_inputs, spread_over
from jostle.attacks.gradient.apgd import CohortLoss, climb, climb_toward_each_rival, margin_ratio
from jostle.attacks.protocol import Cohort, Method, ScoreLoss, Search
from jostle.attacks.scores.spsa import margin
from jostle.attacks.scores.square import PUBLISHED_HORIZON, log_odds, square
from jostle.compat.attack import Attack
from jostle.compat.refusals import no_gradient, number_within, warn_of_unattacked_inputs
from jostle.errors import InputError, one_of, whole_number
from jostle.models.gradients.source import NoGradient
from jostle.models.session import own_autograd
from jostle.models.torch_settings import own_settings
from jostle.runs.single_attack import Result

_Run = Callable[[Cohort], Search]

_SQUARE_LOSSES: dict[str, ScoreLoss] = {"margin": margin, "ce": log_odds}
_APGD_LOSSES: dict[str, CohortLoss] = {"ce": Cohort.log_odds, "dlr": margin_ratio}


class _Watch:
    """Pass a search's points and replies along, and note what the result will not say."""

    def __init__(self, run: _Run, count: int) -> None:
        self._run = run
        with own_autograd():  # The engine writes to these, outside the caller's inference mode.
            self.differentiated = torch.zeros(count, dtype=torch.bool)
            self.sloped = torch.zeros(count, dtype=torch.bool)
        self.random = False

    def __call__(self, cohort: Cohort) -> Search:
        search, all_sloped = self._run(cohort), False
        with suppress(StopIteration):
            request = next(search)
            while True:
                reply = yield request
                self.random |= cohort.noisy
                if not all_sloped and reply.gradient.numel():
                    index = cohort.index.cpu()
                    self.differentiated[index] |= reply.valid.cpu()
                    self.sloped[index] |= (reply.gradient.flatten(1).abs().amax(1) > 0).cpu()
                    all_sloped = bool(self.sloped[index].all())
                request = search.send(reply)


class _Search(Attack):
    eps: Any
    norm: str
    n_restarts: int
    seed: int | None
    verbose: bool

    def _one_run(self) -> _Run:
        raise NotImplementedError

    def _search(self) -> _Run:
        run, restarts = self._one_run(), whole_number("n_restarts", self.n_restarts, 1)

        def restarted(cohort: Cohort) -> Search:
            for _ in range(restarts):
                yield from run(cohort)

        return restarted

    @own_settings()
    def forward(self, images: Tensor, labels: Any = None) -> Tensor:
        """Attack values in [0, 1], with the model's flags as they are."""
        x = as_inputs(images).to(self.device)
        threat = self._unit_threat(x, self.eps, one_of("norm", self.norm, ("linf", "l2")), self._levels)
        seed = None if self.seed is None else whole_number("seed", self.seed, 0)
        watch = _Watch(self._search(), len(x))
        method = Method(watch, name=self.attack, only_successes=True)
        try:
            result = self._run(method, x, self._labels_or_targets(x, labels), threat, seed=seed)
        except InputError as error:
            if isinstance(error.__cause__, NoGradient):
                raise no_gradient(self.attack, error.__cause__) from error.__cause__
            raise
        if (watch.differentiated & ~watch.sloped & ~result.success).any():
            if not watch.sloped.any():
                raise no_gradient(self.attack)
            warn_of_unattacked_inputs(self.attack)
        if self.verbose:
            print(self._summary(result))
        kept = result.success | watch.random  # A random model may be fooled often, if not reliably, at the best point.
        return torch.where(spread_over(kept, x).to(x.device), result.adversarial, x)

    def _summary(self, result: Result) -> str:
        fooled, already = int(result.success.sum()), int((result.success & (result.distance == 0)).sum())
        return (
            f"{self.attack} ({self.norm}): {fooled} of {len(result.success)} inputs fooled, {already} of them from the "
            f"start, in {int(result.queries.sum())} queries"
        )


class _AutoPGD(_Search):
    steps: int
    eot_iter: int
    thr_decr: float

    def _with_settings(self, search: Callable[..., Search]) -> _Run:
        return partial(
            search,
            steps=whole_number("steps", self.steps, 1),
            rho=number_within("rho", self.thr_decr, 0, 1),
            draws=whole_number("eot_iter", self.eot_iter, 1),
        )


class APGD(_AutoPGD):
    """Run Auto-PGD (Croce and Hein 2020), with the interface of `torchattacks.APGD`.

    Args:
        norm: "Linf" or "L2".
        steps: The number of steps in each run.
        n_restarts: The number of runs in all, each on the inputs that are left.
        seed: It fixes the starts. With None they are fresh on each call, and follow `torch.manual_seed`.
        loss: "ce" or "dlr".
        eot_iter: The number of calls that each gradient is averaged over, for a random model.
        rho: The step is halved unless more than this share of steps raised the loss. It is kept as `thr_decr`.
        verbose: Print a line for each call.
    """

    def __init__(
        self,
        model: Any,
        norm: str = "Linf",
        eps: Any = 8 / 255,
        steps: int = 10,
        n_restarts: int = 1,
        seed: int | None = 0,
        loss: str = "ce",
        eot_iter: int = 1,
        rho: float = 0.75,
        verbose: bool = False,
    ) -> None:
        super().__init__("APGD", model)
        self.eps, self.steps, self.norm, self.n_restarts, self.seed = eps, steps, norm, n_restarts, seed
        self.loss, self.eot_iter, self.thr_decr, self.verbose = loss, eot_iter, rho, verbose

    def _one_run(self) -> _Run:
        return self._with_settings(partial(climb, loss=_APGD_LOSSES[one_of("loss", self.loss, _APGD_LOSSES)]))


class APGDT(_AutoPGD):
    """Run Auto-PGD toward each rival class in turn, with the interface of `torchattacks.APGDT`. Any wrong class wins.

    It tries the `n_classes - 1` rivals that score highest, or all that the model has. The rest is as for `APGD`.
    """

    def __init__(
        self,
        model: Any,
        norm: str = "Linf",
        eps: Any = 8 / 255,
        steps: int = 10,
        n_restarts: int = 1,
        seed: int | None = 0,
        eot_iter: int = 1,
        rho: float = 0.75,
        verbose: bool = False,
        n_classes: int = 10,
    ) -> None:
        super().__init__("APGDT", model)
        self.eps, self.steps, self.norm, self.n_restarts, self.seed = eps, steps, norm, n_restarts, seed
        self.eot_iter, self.thr_decr, self.verbose = eot_iter, rho, verbose
        self.n_target_classes = whole_number("n_classes", n_classes, 2) - 1

    def _one_run(self) -> _Run:
        most = whole_number("n_target_classes", self.n_target_classes, 1)
        return self._with_settings(partial(climb_toward_each_rival, most=most))


class Square(_Search):
    """Square Attack (Andriushchenko et al. 2020) needs no gradient. It has the interface of `torchattacks.Square`.

    Args:
        n_queries: The number of steps in each run.
        p_init: The share of an input that the first windows cover.
        loss: "margin" or "ce".
        resc_schedule: Shrink the windows over `n_queries` steps, and not 10,000. It is kept as `rescale_schedule`.

    The rest is as for `APGD`.
    """

    def __init__(
        self,
        model: Any,
        norm: str = "Linf",
        eps: Any = 8 / 255,
        n_queries: int = 5000,
        n_restarts: int = 1,
        p_init: float = 0.8,
        loss: str = "margin",
        resc_schedule: bool = True,
        seed: int | None = 0,
        verbose: bool = False,
    ) -> None:
        super().__init__("Square", model)
        self.norm, self.n_queries, self.eps, self.p_init, self.n_restarts = norm, n_queries, eps, p_init, n_restarts
        self.seed, self.verbose, self.loss, self.rescale_schedule = seed, verbose, loss, resc_schedule
        self.supported_mode = ["default", "targeted"]

    def _one_run(self) -> _Run:
        steps = whole_number("n_queries", self.n_queries, 1)
        return partial(
            square,
            p_init=number_within("p_init", self.p_init, 0, 1),
            _steps=steps,
            _horizon=steps if self.rescale_schedule else PUBLISHED_HORIZON,
            _objective=_SQUARE_LOSSES[one_of("loss", self.loss, _SQUARE_LOSSES)],
        )
