"""Find a module's weights in a checkpoint, and load them strictly."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from jostle.errors import InputError
from jostle.models.checkpoints.files import read_checkpoint
from jostle.models.checkpoints.foreign_objects import holds_unread
from jostle.models.checkpoints.key_matching import KeyMatcher, is_counter
from jostle.models.checkpoints.state_dicts import (
    StateDict,
    joined,
    other_networks,
    prefixes,
    same_tensors,
    state_dicts,
    under,
)


@dataclass(frozen=True)
class Weights:
    name: str  # Messages use this name.
    content: Mapping[Any, Any]
    part: str | None = None  # This dotted path picks one of the networks in a checkpoint.

    @staticmethod
    def of(given: Any) -> "Weights":
        """Take a state dict, a checkpoint, or a file that is named as FILE or FILE:PART."""
        if isinstance(given, Mapping):
            return Weights("weights", given)
        if not isinstance(given, str | Path):
            raise InputError(f"weights is a {type(given).__name__}. Pass a file or a state dict.")
        file, _, part = str(given).rpartition(":")
        if Path(given).exists() or not Path(file).is_file():
            return Weights(str(given), read_checkpoint(Path(given)))
        return Weights(file, read_checkpoint(Path(file)), part.strip(".") if part else None)

    def saved_arguments(self, builder: Any, given: Collection[str]) -> dict[str, Any]:
        """Return those of Lightning's hyperparameters that `builder` takes, and that the user has not given."""
        saved = self.content.get("hyper_parameters", {})
        parameters = inspect.signature(builder).parameters
        named = [name for name, one in parameters.items() if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)]
        if not isinstance(saved, Mapping):  # It may be an OmegaConf.
            if named and not given:
                raise InputError(
                    f"{self.name} keeps its hyperparameters in a Python object, which weights_only does not load. Give "
                    "them with --model-args NAME=VALUE, or build the model in a function of no arguments."
                )
            return {}
        if (whole := self.content.get("hparams_name")) in named:  # The constructor took them as one object.
            saved = {whole: saved}
        takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
        takes_all = takes_any and hasattr(builder, "load_from_checkpoint")
        taken = [name for name in saved if name not in given and (name in named or takes_all)]
        taken = [name for name in taken if not name.startswith("_")]  # LightningCLI adds those for itself.
        if unread := [name for name in taken if holds_unread(saved[name])]:
            raise InputError(
                f"{self.name} keeps {_some(unread)} in a Python object, which weights_only does not load. Give "
                f"--model-args {unread[0]}=VALUE, or build the model in a function: file.py:name."
            )
        return {name: saved[name] for name in taken}

    def load_into(self, module: nn.Module) -> None:
        matcher, candidates = KeyMatcher(module), self._candidates()
        fitting = _fitting(candidates, matcher) or _fitting_by_prefix(candidates, matcher)
        if fitting:
            path = self._only_one(fitting)
            self._refuse_other_networks(path, candidates, module)
            self._load(fitting[path], matcher)
            return
        for path, state in candidates.items():
            if matcher.load_with_older_keys(state):
                self._refuse_other_networks(path, candidates, module)
                return
        raise self._misfit(candidates, matcher)

    def _candidates(self) -> dict[str, StateDict]:
        found = dict(state_dicts(self.content))
        candidates = found if self.part is None else _within(found, self.part)
        if not candidates:
            where = f" under {self.part}. It has: {_some(list(found))}" if self.part and found else ""
            raise InputError(f"{self.name} holds no tensors{where}. Give a state dict, or a checkpoint with one.")
        return candidates

    def _only_one(self, fitting: dict[str, StateDict]) -> str:
        """Return the path of the network to take. Copies with the same values are one network."""
        (path, first), *others = fitting.items()
        for _, other in others:
            if first.keys() != other.keys() or not all(same_tensors(first[key], other[key]) for key in first):
                raise InputError(
                    f"{self.name} holds several networks that fit: {_some(list(fitting))}. Say which is deployed, as "
                    f"in {self._option_for(path)}"
                )
        return path

    def _refuse_other_networks(self, path: str, candidates: dict[str, StateDict], module: nn.Module) -> None:
        holder = max((one for one in candidates if f"{path}.".startswith(f"{one}.") or not one), key=len)
        if self.part in (holder, path):
            return
        tensors: Sequence[Tensor] = [*module.parameters()] or [*module.buffers()]
        shapes = [one.shape for one in tensors if not isinstance(one, nn.UninitializedParameter)]
        others = list(other_networks(self.content, candidates[holder], shapes))
        if self.part:
            others = [other for other in others if other.startswith(f"{self.part}.")]
        if others:
            raise InputError(
                f"{self.name} holds a network that fits, and {_some(others)} may be another, such as its moving "
                f"average. If that one is deployed, save its state dict alone. If not, say so: {self._option_for(path)}"
            )

    def _load(self, named: StateDict, matcher: KeyMatcher) -> None:
        if tied := matcher.contradictions(named):
            raise InputError(
                f"{self.name} does not fit the model: it has different values for {' and '.join(tied)}, which the "
                "model ties together. Check the class and --model-args."
            )
        try:
            matcher.load(named)
        except RuntimeError as error:
            first = " ".join(str(error).splitlines()[1:2]).strip() or error
            raise InputError(f"{self.name} does not fit the model: {first} Check --model-args.") from error

    def _misfit(self, candidates: dict[str, StateDict], matcher: KeyMatcher) -> InputError:
        for path, state in candidates.items():
            if parts := _parts_that_fit(state, matcher):
                only = self._only_one({joined(path, prefix): named for prefix, named in parts.items()})
                return InputError(
                    f"{self.name} also holds {_some(_outside(state, parts))}, which the model lacks. If that plays no "
                    f"part in its answers, take the rest: {self._option_for(only)}"
                )
        lacking, spare = matcher.mismatch(list(candidates.values()))
        faults = []
        if lacking:
            faults.append(f"it lacks {_some(lacking)}")
        if spare:
            faults.append(f"the model has no {_some(spare)}")
        return InputError(f"{self.name} does not fit the model: {'; '.join(faults)}. Check the class and --model-args.")

    def _option_for(self, path: str) -> str:
        return f"--weights {self.name}:{path or '.'}"


def _fitting(candidates: dict[str, StateDict], matcher: KeyMatcher) -> dict[str, StateDict]:
    """Return the states with the module's keys. One of other shapes is kept only if none fits, for its error."""
    with_keys = {path: named for path, state in candidates.items() if (named := matcher.renamed(state))}
    return {path: named for path, named in with_keys.items() if matcher.has_the_shapes(named)} or with_keys


def _fitting_by_prefix(candidates: dict[str, StateDict], matcher: KeyMatcher) -> dict[str, StateDict]:
    """Return the networks in each state dict that holds the module under several prefixes."""
    fitting = {}
    for path, state in candidates.items():
        parts = _parts_that_fit(state, matcher)
        if not _outside(state, parts):
            fitting.update({joined(path, prefix): named for prefix, named in parts.items()})
    return fitting


def _parts_that_fit(state: StateDict, matcher: KeyMatcher) -> dict[str, StateDict]:
    parts: dict[str, StateDict] = {}
    for prefix in prefixes(state):
        if any(prefix.startswith(f"{outer}.") for outer in parts):
            continue
        named = matcher.renamed(under(state, prefix))
        if named and matcher.has_the_shapes(named):
            parts[prefix] = named
    return parts


def _outside(state: StateDict, parts: Collection[str]) -> list[str]:
    starts = tuple(f"{prefix}." for prefix in parts)
    return [name for name in state if not name.startswith(starts) and not is_counter(name)]


def _within(found: dict[str, StateDict], part: str) -> dict[str, StateDict]:
    """`part` names a state dict, a prefix of the keys in one, or an entry that holds some."""
    if held := {path: state for path, state in found.items() if f"{path}.".startswith(f"{part}.")}:
        return held
    inner = (under(state, part.removeprefix(f"{path}.")) for path, state in found.items() if part.startswith(path))
    return next(({part: state} for state in inner if state), {})


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
