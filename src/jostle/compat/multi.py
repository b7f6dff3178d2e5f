"""Run several attacks in turn, each on the inputs that are still classified correctly."""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from jostle.arrays import as_inputs, like
from jostle.compat.attack import Attack
from jostle.compat.held import is_attack
from jostle.errors import InputError
from jostle.models.torch_settings import callers_settings, own_settings


class MultiAttack(Attack):
    """Members are jostle's attacks, torchattacks', or any callable on (inputs, labels) that has a `.model`."""

    def __init__(self, attacks: list[Any], verbose: bool = False) -> None:
        super().__init__("MultiAttack", attacks[0].model if attacks else None)
        self.attacks, self.verbose = attacks, verbose
        self._counts: list[int] = []  # It counts all inputs, and then those that each member was first to fool.
        self._saving = False
        self.check_validity()

    def check_validity(self) -> None:
        if len(self.attacks) < 2:
            raise InputError(f"MultiAttack needs two attacks or more, and was given {len(self.attacks)}.")
        if any(member.model is not self.attacks[0].model for member in self.attacks):
            raise InputError("The attacks are on different models. Build them all on the same model object.")

    @own_settings()
    def __call__(self, inputs: Any, labels: Any = None) -> Any:
        # Each member undoes any normalisation for itself.
        found = self._in_turn(as_inputs(inputs).to(self.device), labels)
        return found if isinstance(inputs, Tensor) else like(inputs, found)

    def forward(self, images: Tensor, labels: Any = None) -> Tensor:
        with self._standardising():
            found: Tensor = self(images, labels)
        return found

    @callers_settings()
    def _run_member(self, member: Any, inputs: Tensor, labels: Tensor) -> Any:
        # A plain callable cannot be told of the unit range, so it gets the usual scale.
        if self._in_unit_range and not is_attack(member):
            return self.inverse_normalize(member(self.normalize(inputs), labels))
        return member(inputs, labels)

    def _in_turn(self, inputs: Tensor, labels: Any) -> Tensor:
        if any(getattr(member, "targeted", False) for member in self.attacks):
            raise InputError("MultiAttack is untargeted, but a member is targeted. Call set_mode_default() on it.")
        found, counts = inputs.clone(), [len(inputs)] + [0] * len(self.attacks)
        if not len(inputs):
            return found
        labels = self._scores_and_labels(inputs, labels)[1]
        remaining = torch.arange(len(inputs), device=inputs.device)
        for number, member in enumerate(self.attacks, 1):
            with self._attack_time_flags():  # Members from torchattacks do not restore the flags themselves.
                tried = self._run_member(member, inputs[remaining], labels[remaining]).detach().to(found)
            scores = self._scores(inputs[remaining], labels[remaining], tried)
            fooled = (scores.argmax(1) != labels[remaining]) & ~scores[:, 0].isnan()
            found[remaining[fooled]], counts[number] = tried[fooled], int(fooled.sum())
            remaining = remaining[~fooled]
            if not len(remaining):
                break
        self._counts = [old + new for old, new in zip(self._counts, counts)] if self._saving else counts
        if self.verbose and not self._saving:
            self._print_rates()
        return found

    def _rates(self) -> list[float]:
        return [100 * fooled / self._counts[0] for fooled in accumulate(self._counts[1:])]

    def _print_rates(self) -> None:
        print("Fooled after each attack: " + " | ".join(f"{rate:.2f}%" for rate in self._rates()))

    def save(  # type: ignore[override]
        self,
        data_loader: Any,
        save_path: Any = None,
        verbose: bool = True,
        return_verbose: bool = False,
        save_predictions: bool = False,
        save_clean_images: bool = False,
    ) -> Any:
        """Do as `Attack.save` does. The second figure returned lists the percent fooled after each member."""
        self._counts, self._saving = [0] * (len(self.attacks) + 1), True
        try:
            accuracy, l2, seconds = super().save(
                data_loader, save_path, verbose, True, save_predictions, save_clean_images
            )
        finally:
            self._saving = False
        if verbose:
            self._print_rates()
        return (accuracy, self._rates(), l2, seconds) if return_verbose else None
