"""The model under test, and the ways to its gradient."""

from functools import cached_property

from torch import Tensor

from jostle.models.gradients.bpda import BPDA, View
from jostle.models.gradients.own import OwnGradient
from jostle.models.gradients.source import Gradients, GradientSource, LossRequest, NoGradient
from jostle.models.gradients.surrogates import Surrogates
from jostle.models.gradients.twin import ThroughTwin, twin_of
from jostle.models.oracle import Oracle
from jostle.proofs.claims import Prover


class Subject:
    def __init__(self, oracle: Oracle, surrogates: Surrogates, example: Tensor) -> None:
        self.oracle, self.surrogates, self._example = oracle, surrogates, example[:1]
        self.prover: Prover | None = None  # The prover is kept once the model has been read.

    @cached_property
    def inside(self) -> Oracle | str:
        """This is the model as torch runs it, or the reason why there is no such thing."""
        try:
            return twin_of(self.oracle, self._example) if self.oracle.arrays else self.oracle
        except NoGradient as error:
            return str(error)

    @property
    def has_twin(self) -> bool:
        return self.oracle.arrays and isinstance(self.inside, Oracle)

    def own_gradient(self, rows: Tensor, objective: LossRequest) -> Gradients:
        return self._own(rows, objective)

    def new_bpda(self) -> BPDA:
        return BPDA(self.inside if isinstance(self.inside, Oracle) else self.oracle)

    def bpda_gradient(self, bpda: BPDA, view: View) -> GradientSource:
        return self._judged_by_the_model(bpda.source(view))

    @cached_property
    def _own(self) -> GradientSource:
        if isinstance(inside := self.inside, Oracle):
            return self._judged_by_the_model(OwnGradient(inside))

        def refuse(rows: Tensor, objective: LossRequest) -> Gradients:
            raise NoGradient(inside)

        return refuse

    def _judged_by_the_model(self, source: GradientSource) -> GradientSource:
        return (
            ThroughTwin(self.oracle, self.inside, source)
            if self.has_twin and isinstance(self.inside, Oracle)
            else source
        )
