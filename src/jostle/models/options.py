"""How the user wants a model to be called and read."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from jostle.goals.answers import ReplyForm


@dataclass(frozen=True)
class Standardisation:
    """Applied on the way to the model, for data that is stored as plain pixels. Both are on the data's scale."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    shape: tuple[int, ...]  # in which they broadcast against a batch

    @staticmethod
    def of(mean: Tensor, std: Tensor) -> "Standardisation":
        mean, std = torch.broadcast_tensors(mean, std)
        return Standardisation(tuple(mean.flatten().tolist()), tuple(std.flatten().tolist()), tuple(mean.shape))

    def __call__(self, batch: Tensor) -> Tensor:
        mean, std = (batch.new_tensor(values).view(self.shape) for values in (self.mean, self.std))
        return (batch - mean) / std


@dataclass(frozen=True)
class ModelOptions:
    arrays: bool = False  # a plain function is given numpy arrays
    batch_size: int | None = None
    output: str | None = None  # the kind: logits, probabilities or labels
    output_name: str | None = None  # the key or position of the scores, in a reply with several parts
    class_names: tuple[str, ...] = ()
    standardise: Standardisation | None = None
    form: ReplyForm = field(default_factory=ReplyForm)
    keep_mode: bool = False  # a module is not put in eval mode
