"""Match the keys of a saved state dict with those of a module."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from itertools import product
from typing import Any

from torch import Tensor, nn

from jostle.models.checkpoints.state_dicts import StateDict, same_tensors

_COMPILED = "_orig_mod"  # `torch.compile` puts this into the keys of whichever part it wraps.
_PARALLEL = "module"  # `DataParallel` does the same.
_BATCH_COUNTER = "num_batches_tracked"  # Older files lack it, and no answer depends on it.
_AVERAGE_COUNTER = "n_averaged"  # AveragedModel saves it beside the network that it wraps.

_LAZY = (nn.UninitializedParameter, nn.parameter.UninitializedBuffer)  # These take the shape that they are given.

_View = dict[str, str]  # It maps what is left of each key to the whole key.


class KeyMatcher:
    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._own = module.state_dict()
        self._own_views = list(_views(self._own))
        self._sharing = _keys_that_share_memory(self._own)

    def renamed(self, state: StateDict) -> StateDict:
        """Return the state under the module's keys, or nothing unless every key on both sides has its match."""
        for saved, wanted in product(_views(state), self._own_views):
            if saved and saved.keys() <= wanted.keys():
                named = {wanted[key]: state[name] for key, name in saved.items()}
                if all(self._is_covered(name, named) for name in wanted.values()):
                    return named
        return {}

    def has_the_shapes(self, named: StateDict) -> bool:
        pairs = [(value, self._own[name]) for name, value in named.items() if isinstance(value, Tensor)]
        return all(isinstance(own, _LAZY) or value.shape == getattr(own, "shape", None) for value, own in pairs)

    def contradictions(self, named: StateDict) -> list[str]:
        """Return two keys that are one tensor in the module and differ in the state, if there are any."""
        for name, value in named.items():
            for other in self._sharing.get(name, ()):
                is_tied = other in named and self._own[name].is_set_to(self._own[other])
                if is_tied and not same_tensors(value, named[other]):
                    return [name, other]
        return []

    def load(self, named: StateDict) -> None:
        """A counter or a tied weight that the state leaves out is loaded from the module itself."""
        state: Any = OrderedDict({**self._own, **named})
        state._metadata = getattr(self._own, "_metadata", None)  # The keys are those of the layers' present versions.
        self._module.load_state_dict(state, strict=True)

    def load_with_older_keys(self, state: StateDict) -> bool:
        """Let the layers rename the keys of their older versions. Return true if that set every parameter."""
        own_prefixes = dict.fromkeys(_prefix_of(view) for view in self._own_views)
        for saved, prefix in product(_views(state), own_prefixes):
            writes = [(parameter, parameter._version) for parameter in self._module.parameters()]
            try:
                self._module.load_state_dict({prefix + key: state[name] for key, name in saved.items()}, strict=True)
            except Exception:  # A layer's own hook may raise anything at keys that it does not expect.
                continue
            # A module may override load_state_dict to let keys be missing, which would leave random weights.
            if writes and all(parameter._version > before for parameter, before in writes):
                return True
        return False

    def mismatch(self, states: list[StateDict]) -> tuple[list[str], list[str]]:
        """Return the keys that the nearest of the states lacks, and those that it has to spare."""
        pairs = [pair for state in states for pair in product(_views(state), self._own_views)]
        saved, wanted = max(pairs, key=lambda pair: len(pair[0].keys() & pair[1].keys()))
        lacking = [name for key, name in wanted.items() if key not in saved]
        return lacking, [name for key, name in saved.items() if key not in wanted]

    def _is_covered(self, name: str, named: StateDict) -> bool:
        """Return true if loading `named` sets this key. safetensors saves tensors that share memory only once."""
        if name in named:
            return True
        sharing = [self._own[other] for other in self._sharing.get(name, ()) if other in named]
        return any(one.is_set_to(self._own[name]) or one.nbytes == one.untyped_storage().nbytes() for one in sharing)


def is_counter(name: str) -> bool:
    return name.rpartition(".")[2] in (_BATCH_COUNTER, _AVERAGE_COUNTER)


def _keys_that_share_memory(state: StateDict) -> dict[str, list[str]]:
    by_address = defaultdict(list)
    for name, value in state.items():
        is_dense = type(value) is Tensor and not value.is_sparse and not value.is_meta
        if is_dense and value.numel():
            by_address[value.device, value.untyped_storage().data_ptr()].append(name)
    return {name: [other for other in names if other != name] for names in by_address.values() for name in names}


def _views(state: StateDict) -> Iterator[_View]:
    """Yield the keys without the marks of wrappers, and again as each prefix that they all share is taken off."""
    names = [name for name in state if not is_counter(name)]
    for marks in ({_COMPILED}, {_COMPILED, _PARALLEL}):
        view = {".".join(part for part in name.split(".") if part not in marks): name for name in names}
        if len(view) < len(names):  # Two keys differ only in such a mark.
            continue
        yield view
        while len({key.partition(".")[0] for key in view}) == 1 and all("." in key for key in view):
            view = {key.partition(".")[2]: name for key, name in view.items()}
            yield view


def _prefix_of(view: _View) -> str:
    return next((name.removesuffix(key) for key, name in view.items() if name.endswith(key)), "")
