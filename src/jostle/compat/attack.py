"""The base class of the drop-ins handles modes, normalisation and training flags."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from jostle.arrays import as_inputs, as_labels, like, work_dtype
from jostle.attacks.protocol import Method
from jostle.compat import storage
from jostle.compat.held import given_unit_range, held_by
from jostle.data.source import in_memory
from jostle.domains.arrays.domain import Arrays
from jostle.engine.engine import UNLIMITED
from jostle.errors import InputError, whole_number
from jostle.goals import Goal
from jostle.models.options import ModelOptions, Standardisation
from jostle.models.oracle import Oracle, device_of
from jostle.models.session import in_eval_mode, own_autograd
from jostle.models.torch_settings import callers_settings, own_settings
from jostle.problem.problem import Problem
from jostle.runs.single_attack import Result, run_attack
from jostle.threats import BallThreat
from jostle.threats.from_keywords import ball_threat, per_channel, require_fitting_statistics

_ROUNDING = 1e-6
_remembered_threat = lru_cache(ball_threat)  # A training loop asks for the same threat with every batch.


class Attack:
    """Subclass it with a name and a `forward(images, labels)` that works on values in [0, 1]."""

    _levels: int | None = None  # `save` sets this when results are to be stored as 8-bit values.

    def __init__(self, name: str, model: Any) -> None:
        self.attack = name
        self.model, self.model_name = model, type(model).__name__
        self.device: Any = device_of(model)
        self.attack_mode = "default"
        self.supported_mode = ["default"]
        self.targeted = False
        self.normalization_used: dict[str, Tensor] | None = None
        self._target_map_function: Callable[..., Any] | None = None
        self._kth_min = 1
        self._training = (False, False, False)
        self._in_unit_range = False  # It is true while its `forward`, or its holder's, works on inputs in [0, 1].
        self._adopt_statistics()

    def forward(self, inputs: Tensor, labels: Any = None, *args: Any, **kwargs: Any) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define forward(images, labels).")

    @own_settings()
    def __call__(self, inputs: Any, labels: Any = None, *args: Any, **kwargs: Any) -> Any:
        given = as_inputs(inputs) if not isinstance(inputs, Tensor) else inputs
        with self._attack_time_flags():
            if self.normalization_used is None or self._in_unit_range:
                with callers_settings():  # A subclass's forward is the caller's code.
                    found = self.forward(given, labels, *args, **kwargs)
            else:
                threat = ball_threat(given.shape, given.dtype, 0, **self._statistics(given))
                unit = self.inverse_normalize(given)
                if not _plainly_in_unit_range(unit):
                    threat.require_valid(given)
                require_fitting_statistics(threat, given)
                unit = unit.clamp(0, 1)
                with self._standardising(), callers_settings():
                    moved = self.forward(unit, labels, *args, **kwargs)
                found = torch.where(
                    moved == unit.to(moved.device), given.detach().to(moved.device), self.normalize(moved)
                )
        return found if isinstance(inputs, Tensor) else like(inputs, found)

    def __repr__(self) -> str:
        shown = {name: value for name, value in self._settings().items() if not name.startswith("_")}
        shown["normalization_used"] = self.normalization_used is not None
        hidden = ("model", "attack", "supported_mode")
        return f"{self.attack}({', '.join(f'{name}={value}' for name, value in shown.items() if name not in hidden)})"

    def _settings(self) -> dict[str, Any]:
        return dict(vars(self))

    def _pass_on(self, setter: str, *args: Any) -> None:
        """Repeat a setter on the attacks held in attributes, be they jostle's or torchattacks'."""
        for member in held_by(self):
            getattr(member, setter)(*args)

    def set_model(self, model: Any) -> None:
        self.model, self.model_name = model, type(model).__name__
        self._pass_on("set_model", model)

    def set_device(self, device: Any) -> None:
        self.device = device
        self._pass_on("set_device", device)

    def set_model_training_mode(
        self, model_training: bool = False, batchnorm_training: bool = False, dropout_training: bool = False
    ) -> None:
        self._training = (model_training, batchnorm_training, dropout_training)
        self._pass_on("set_model_training_mode", *self._training)

    @contextmanager
    def _attack_time_flags(self) -> Iterator[None]:
        training, batchnorm, dropout = self._training
        with in_eval_mode(self.model), ExitStack() as stack:
            for part in self.model.modules() if training and isinstance(self.model, nn.Module) else ():
                kind = type(part).__name__
                part.training = batchnorm if "BatchNorm" in kind else dropout if "Dropout" in kind else True
                # It learns on copies. Writing old values back would break a backward pass that the caller has pending.
                for name, buffer in list(part.named_buffers(recurse=False)):
                    stack.callback(setattr, part, name, buffer)
                    with own_autograd():
                        setattr(part, name, buffer.clone())
            yield

    def get_logits(self, inputs: Tensor, labels: Any = None, *args: Any, **kwargs: Any) -> Any:
        batch = self.normalize(inputs) if self._in_unit_range else inputs
        with callers_settings():
            return self.model(batch)

    def get_output_with_eval_nograd(self, inputs: Tensor) -> Any:
        with in_eval_mode(self.model), torch.no_grad():
            return self.get_logits(inputs)

    @own_settings()
    def _scores(self, inputs: Tensor, labels: Tensor | None = None, instead: Tensor | None = None) -> Tensor:
        """Return class scores in eval mode, for the inputs or for points near them, whatever form the output has."""
        asked = (inputs if instead is None else instead).to(self.device)
        standardise = self._standardisation(asked) if self._in_unit_range else None
        options = ModelOptions(batch_size=getattr(self, "max_batch_size", None), standardise=standardise)
        with in_eval_mode(self.model), torch.no_grad():
            oracle = Oracle(self.model, asked, options)
            outputs = oracle.outputs(asked)
            if len(outputs) > 1:  # Labels show which part holds the scores, but only on clean inputs.
                oracle.reader.scores_in(outputs if instead is None else oracle.outputs(inputs.to(self.device)), labels)
            return oracle.reader.read(outputs).scores

    def _unit_threat(self, x: Tensor, eps: Any, norm: str = "linf", levels: int | None = None) -> BallThreat:
        if x.dtype == torch.uint8:
            raise InputError(f"{self.attack} takes floats in [0, 1], and these inputs are uint8. Pass inputs / 255.")
        build = _remembered_threat if isinstance(eps, float) else ball_threat
        threat = build(x.shape, x.dtype, eps, norm, levels=levels)
        if _plainly_in_unit_range(x):
            return threat
        try:
            threat.require_valid(x)
        except InputError as error:
            raise InputError(
                f"{str(error).partition('. ')[0]}. {self.attack} works on [0, 1]. For standardised inputs, call "
                "set_normalization_used(mean, std) and then the attack itself, not forward(). For another range, use "
                "jostle.attack(..., bounds=...)."
            ) from None
        return threat

    def _run(
        self,
        method: Method,
        x: Tensor,
        y: Any,
        threat: BallThreat,
        batch_size: int | None = None,
        early_stop: bool = True,
        seed: int | None = None,
    ) -> Result:
        """Attack values in [0, 1], with the model's flags as they are. In a targeted mode, `y` holds the targets."""
        x = as_inputs(x).to(self.device)
        labels = None if y is None else as_labels("labels", y, len(x))
        options = ModelOptions(
            batch_size=None if batch_size is None else whole_number("max_batch_size", batch_size, 1),
            standardise=None if self.normalization_used is None else self._standardisation(x),
            keep_mode=True,
        )
        problem = Problem(
            model=self.model,
            source=in_memory(x),
            domain=Arrays(),
            threats=(threat,),
            options=options,
            goal=Goal(targeted=self.targeted),
            labels=None if self.targeted else labels,
            targets=labels if self.targeted else None,
        )
        if seed is None:
            seed = int(torch.randint(2**62, ()))  # This lets torch.manual_seed govern the attack.
        with own_autograd():
            return run_attack(problem, method, surrogates=[], budget=UNLIMITED, seed=seed, early_stop=early_stop)

    @own_settings()
    def set_normalization_used(self, mean: Any, std: Any) -> None:
        """Declare that inputs are already standardised, as the model expects. eps stays in [0, 1] units."""
        given = {"mean": mean, "std": std}
        flat = {name: torch.as_tensor(value).detach().cpu().flatten() for name, value in given.items()}
        self.normalization_used = {
            name: per_channel(name, value, (1, len(value), 1, 1)).to(work_dtype(value.dtype))
            for name, value in flat.items()
        }
        channels = max(len(value) for value in flat.values())
        self._pass_on("set_normalization_used", *(value.expand(channels).tolist() for value in flat.values()))

    @own_settings()
    def _adopt_statistics(self) -> None:
        if self.model_name == "RobModel":  # This wrapper is known to torchattacks by its name.
            mean, std = (torch.as_tensor(getattr(self.model, name, plain)) for name, plain in (("mean", 0), ("std", 1)))
            if (mean != 0).any() or (std != 1).any():
                self.set_normalization_used(mean, std)

    @own_settings()
    def _statistics(self, inputs: Tensor) -> dict[str, Any]:
        if self.normalization_used is None:
            raise InputError("No normalisation is declared. Call set_normalization_used(mean, std) first.")
        return {
            name: per_channel(name, value.flatten(), inputs.shape).to(inputs.device, work_dtype(inputs.dtype))
            for name, value in self.normalization_used.items()
        }

    def _standardisation(self, inputs: Tensor) -> Standardisation:
        return Standardisation.of(**self._statistics(inputs))

    def normalize(self, inputs: Tensor) -> Tensor:
        mean, std = self._statistics(inputs).values()
        standardised: Tensor = (inputs - mean) / std
        return standardised.to(inputs.dtype)

    def inverse_normalize(self, inputs: Tensor) -> Tensor:
        mean, std = self._statistics(inputs).values()
        unit: Tensor = inputs * std + mean
        return unit.to(inputs.dtype)

    @contextmanager
    def _standardising(self) -> Iterator[None]:
        """Inputs are in [0, 1] for now, both here and in every attack that this one holds."""
        with ExitStack() as stack:
            if self.normalization_used is not None:
                for attack in (self, *held_by(self, nested=True)):
                    stack.enter_context(given_unit_range(attack, self.normalization_used))
            yield

    def get_mode(self) -> str:
        return self.attack_mode

    def set_mode_default(self) -> None:
        self.attack_mode, self.targeted = "default", False
        print("The attack is now in 'default' mode.")
        self._pass_on("set_mode_default")

    def _aim(self, mode: str, quiet: bool) -> None:
        if "targeted" not in self.supported_mode:
            raise InputError(f"{self.attack} has no targeted mode. Use an attack that has one, such as PGD or SPSA.")
        self.attack_mode, self.targeted = f"targeted({mode})", True
        if not quiet:
            print(f"The attack is now in '{self.attack_mode}' mode.")

    def set_mode_targeted_by_function(self, target_map_function: Callable[..., Any], quiet: bool = False) -> None:
        self._aim("custom", quiet)
        self._target_map_function = target_map_function
        self._pass_on("set_mode_targeted_by_function", target_map_function, True)

    def set_mode_targeted_random(self, quiet: bool = False) -> None:
        self._aim("random", quiet)
        self._target_map_function = self.get_random_target_label
        self._pass_on("set_mode_targeted_random", True)

    def set_mode_targeted_least_likely(self, kth_min: int = 1, quiet: bool = False) -> None:
        if kth_min <= 0:
            raise AssertionError(f"kth_min is {kth_min}. Pass 1 for the least likely class, 2 for the next, and so on.")
        self._aim("least-likely", quiet)
        self._kth_min, self._target_map_function = kth_min, self.get_least_likely_label
        self._pass_on("set_mode_targeted_least_likely", kth_min, True)

    def set_mode_targeted_by_label(self, quiet: bool = False) -> None:
        self._aim("label", quiet)
        self._target_map_function = _labels_as_targets
        self._pass_on("set_mode_targeted_by_label", True)

    def get_target_label(self, inputs: Tensor, labels: Any = None) -> Any:
        if self._target_map_function is None:
            raise InputError(
                "There is no target. Call a set_mode_targeted_... method first, with a function if need be."
            )
        with callers_settings():
            return self._target_map_function(inputs, labels)

    def _labels_or_targets(self, images: Tensor, labels: Any) -> Any:
        """Return the classes to leave or, in a targeted mode, to reach. `images` are in [0, 1]."""
        if not (self.targeted and len(images)):
            return labels
        if labels is not None:
            labels = as_labels("labels", labels, len(images)).to(images.device)
        with self._standardising():
            return self.get_target_label(images, labels)

    @own_settings()
    def get_least_likely_label(self, inputs: Tensor, labels: Any = None) -> Tensor:
        scores, labels = self._scores_and_labels(inputs, labels)
        if self._kth_min >= scores.shape[1]:
            raise InputError(f"kth_min is {self._kth_min}, but there are only {scores.shape[1] - 1} other classes.")
        return scores.scatter(1, labels[:, None], math.inf).kthvalue(self._kth_min, 1).indices

    @own_settings()
    def get_random_target_label(self, inputs: Tensor, labels: Any = None) -> Tensor:
        scores, labels = self._scores_and_labels(inputs, labels)
        offsets = torch.randint(1, scores.shape[1], labels.shape).to(labels.device)
        return torch.remainder(labels + offsets, scores.shape[1])

    def _scores_and_labels(self, inputs: Tensor, labels: Any) -> tuple[Tensor, Tensor]:
        labels = None if labels is None else as_labels("labels", labels, len(inputs))
        scores = self._scores(inputs, labels)
        labels = scores.argmax(1) if labels is None else labels.to(scores.device)
        if (labels >= scores.shape[1]).any():
            raise InputError(f"labels holds class {int(labels.max())}, but the model has {scores.shape[1]} classes.")
        return scores, labels

    @own_settings()
    def save(
        self,
        data_loader: Any,
        save_path: Any = None,
        verbose: bool = True,
        return_verbose: bool = False,
        save_predictions: bool = False,
        save_clean_inputs: bool = False,
        save_type: str = "float",
    ) -> Any:
        """Attack every batch. `return_verbose` gives the accuracy, the mean L2, and the last batch's seconds."""
        figures = storage.save(self, data_loader, save_path, verbose, save_predictions, save_clean_inputs, save_type)
        return figures if return_verbose else None

    @staticmethod
    def load(
        load_path: Any,
        batch_size: int = 128,
        shuffle: bool = False,
        normalize: dict[str, Any] | None = None,
        load_predictions: bool = False,
        load_clean_inputs: bool = False,
    ) -> DataLoader[Any]:
        """Return batches of adversarial inputs and labels, and then predictions and clean inputs if asked for."""
        return storage.load(load_path, batch_size, shuffle, normalize, load_predictions, load_clean_inputs)

    to_type = staticmethod(storage.to_type)


def _plainly_in_unit_range(x: Tensor) -> bool:
    """This is far quicker than a threat's own check, which would slow a training loop."""
    return not x.numel() or (x.amin().item() >= -_ROUNDING and x.amax().item() <= 1 + _ROUNDING)


def _labels_as_targets(inputs: Tensor, labels: Any) -> Any:
    if labels is None:
        raise InputError("In by-label mode the labels are the targets. Pass them: attack(inputs, targets).")
    return labels
