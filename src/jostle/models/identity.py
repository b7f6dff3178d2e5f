"""A model's name for people, and a fingerprint of its weights."""

from typing import Any

from torch import Tensor, nn

from jostle.fingerprint import Fingerprint
from jostle.models.card import card_of, unwrapped


def name_of(model: Any) -> str:
    model = unwrapped(model)
    return card_of(model).name or str(getattr(model, "__name__", type(model).__name__))


def identity_of(model: Any) -> str:
    """Empty for a model that can only be called. A resumed run also compares the model's answers."""
    model = unwrapped(model)
    if not isinstance(model, nn.Module):
        return card_of(model).identity
    weights = [value for value in model.state_dict().values() if isinstance(value, Tensor)]
    return str(Fingerprint([type(part).__name__ for part in model.modules()], *weights))
