"""How the user wants a model to be called and read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from jostle.goals.answers import ReplyForm
from jostle.models.extra_inputs import ExtraInputs
from jostle.models.resizing import Resize


@dataclass(frozen=True, kw_only=True)
class LoadOptions:
    weights: Any = None
    model_args: Mapping[str, Any] | None = None
    device: Any = None

    @property
    def builds(self) -> bool:
        return self.weights is not None or self.model_args is not None


@dataclass(frozen=True)
class Standardisation:
    """Applied on the way to the model, for data that is stored as plain pixels. Both are on the data's scale."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    shape: tuple[int, ...]  # in which they broadcast against a batch
    factor: float = 1.0  # It is applied first. Dividing by a std of 1/255 would not give whole numbers back.

    @staticmethod
    def of(mean: Tensor, std: Tensor) -> "Standardisation":
        mean, std = torch.broadcast_tensors(mean, std)
        return Standardisation(tuple(mean.flatten().tolist()), tuple(std.flatten().tolist()), tuple(mean.shape))

    def __call__(self, batch: Tensor) -> Tensor:
        mean, std = (batch.new_tensor(values).view(self.shape) for values in (self.mean, self.std))
        return (batch * self.factor - mean) / std


@dataclass(frozen=True)
class ModelOptions:
    arrays: bool = False  # a plain function is given numpy arrays
    batch_size: int | None = None
    output: str | None = None  # one of the KINDS in output_kinds.py
    output_name: str | None = None  # the key or position of the scores, in a reply with several parts
    class_names: tuple[str, ...] = ()
    standardise: Standardisation | None = None
    form: ReplyForm = field(default_factory=ReplyForm)
    keep_mode: bool = False  # a module is not put in eval mode
    device: str | None = None  # of the inputs, for a model with no weights that would show it
    resize: Resize | None = None  # that image files were read with, where it is not the model's own
    reversed_axis: int | None = None  # of the channels, for a model that takes BGR. It comes before `standardise`
    extra_inputs: ExtraInputs | None = None
    scale: float | None = None  # the factor for 8-bit data on its way to a model of arrays, where a trial settled it
