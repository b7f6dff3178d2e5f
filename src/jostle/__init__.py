"""Find out how robust a classifier really is, even when it hides its gradients."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jostle.errors import InputError, ModelError

if TYPE_CHECKING:
    from jostle.api.attack import Result, attack
    from jostle.api.evaluate import evaluate
    from jostle.api.stored import load, verify
    from jostle.compat import SPSA, Attack, MarginalLoss, MultiAttack
    from jostle.evaluation.findings import Finding
    from jostle.evaluation.progress import Progress
    from jostle.models.served.endpoint import Endpoint
    from jostle.report import Report

__version__ = "0.2.0"
__all__ = [
    "SPSA",
    "Attack",
    "Endpoint",
    "Finding",
    "InputError",
    "MarginalLoss",
    "ModelError",
    "MultiAttack",
    "Progress",
    "Report",
    "Result",
    "attack",
    "evaluate",
    "load",
    "verify",
]

# Imported on first use, so that `jostle --help` need not wait for torch.
_HOMES = {
    "api.attack": ("Result", "attack"),
    "api.evaluate": ("evaluate",),
    "api.stored": ("load", "verify"),
    "compat": ("SPSA", "Attack", "MarginalLoss", "MultiAttack"),
    "evaluation.findings": ("Finding",),
    "evaluation.progress": ("Progress",),
    "models.served.endpoint": ("Endpoint",),
    "report": ("Report",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"jostle.{home}"), name)
    raise AttributeError(f"module 'jostle' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
