"""Find out how robust a classifier really is, even when it hides its gradients."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jostle.errors import InputError, ModelError

if TYPE_CHECKING:
    from jostle.compat import SPSA, Attack, MarginalLoss, MultiAttack
    from jostle.evaluation import Report, evaluate
    from jostle.single import Result, attack

__version__ = "0.1.0"
__all__ = [
    "SPSA",
    "Attack",
    "InputError",
    "MarginalLoss",
    "ModelError",
    "MultiAttack",
    "Report",
    "Result",
    "attack",
    "evaluate",
]

# Imported on first use, so that `jostle --help` need not wait for torch.
_HOMES = {
    "compat": ("SPSA", "Attack", "MarginalLoss", "MultiAttack"),
    "evaluation": ("Report", "evaluate"),
    "single": ("Result", "attack"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"jostle.{home}"), name)
    raise AttributeError(f"module 'jostle' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
