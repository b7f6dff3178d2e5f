"""A maximum whose gradient takes in every term that matters."""

from torch import Tensor

from jostle.goals.answers import with_gradient_of

_SOFTNESS = 2.0  # as a share of the margin that is left. Below 3.6, the bias cannot hide a success


def smooth_maximum(terms: Tensor, against: Tensor) -> Tensor:
    """The highest of each row's terms, which must fall below `against`.

    A step that lowered only the highest would raise the next, and the search would zigzag between them.
    """
    highest = terms.amax(1, keepdim=True)
    if not terms.requires_grad:
        return highest
    temperature = _SOFTNESS * (highest - against).detach().abs() + 1e-9
    weights = (terms.detach() / temperature).softmax(1)
    return with_gradient_of(highest, (weights * terms).sum(1, keepdim=True))
