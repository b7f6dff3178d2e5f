"""These options say how the user wants a model to be loaded, called and read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from jostle.errors import ModelError
from jostle.fingerprint import Fingerprint
from jostle.goals.answers import ReplyForm
from jostle.models.resizing import Resize


@dataclass
class ExtraInputs:
    """Extra inputs are further arguments of the model, such as a mask, which are never attacked.

    This class holds only what run.json says of them.
    """

    names: tuple[str, ...]
    fingerprint: str

    @property
    def values(self) -> dict[str, Tensor]:
        raise NotImplementedError("These extra inputs are known by name alone.")

    def of(self, index: Tensor | None, batch: Tensor) -> dict[str, Tensor]:
        """Return copies of the values for a batch whose rows belong to the inputs at `index` in the data."""
        if index is None:
            raise ModelError("the model takes extra inputs")
        floats = batch.dtype if batch.is_floating_point() else torch.float32
        chosen = {name: values[index.cpu()] for name, values in self.values.items()}
        return {name: one.to(batch.device, floats if one.is_floating_point() else None) for name, one in chosen.items()}


class LoadedExtraInputs(ExtraInputs):
    """These extra inputs have a row of values for each input, on the CPU."""

    def __init__(self, values: dict[str, Tensor]) -> None:
        parts = [part for name in sorted(values) for part in (name, values[name].shape, values[name])]
        super().__init__(tuple(values), str(Fingerprint(*parts)))
        self._values = values

    @property
    def values(self) -> dict[str, Tensor]:
        return self._values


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
    """This standardises plain pixels on their way to the model. The mean and std are on the data's scale."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    shape: tuple[int, ...]  # They broadcast against a batch in this shape.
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
    arrays: bool = False  # A plain function is given numpy arrays.
    batch_size: int | None = None
    output: str | None = None  # It is one of `output_kinds.KINDS`.
    output_name: str | None = None  # This is the key or position of the scores in a reply with several parts.
    class_names: tuple[str, ...] = ()
    standardise: Standardisation | None = None
    form: ReplyForm = field(default_factory=ReplyForm)
    keep_mode: bool = False  # A module is not put in eval mode.
    device: str | None = None  # The inputs go here, if the model has no weights that show its device.
    resize: Resize | None = None  # Image files were read with this, if not with the model's own.
    reversed_axis: int | None = None  # The channels are flipped along it for a BGR model, before `standardise`.
    extra_inputs: ExtraInputs | None = None
    scale: float | None = None  # A trial may settle this factor for 8-bit data on its way to a model of arrays.
