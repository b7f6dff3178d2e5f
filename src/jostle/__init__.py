"""Find out how robust a classifier really is, even when it hides its gradients."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jostle.errors import InputError, ModelError

if TYPE_CHECKING:
    from jostle.api import attack, dry_run, evaluate, load, scan, verify
    from jostle.attacks import method
    from jostle.attacks.protocol import Candidate, Cohort, Method, Probe, Reply
    from jostle.comparison import Comparison, ScanComparison, compare
    from jostle.compat import APGD, APGDT, BIM, FGSM, PGD, PGDL2, SPSA, Attack, MarginalLoss, MultiAttack, Square
    from jostle.evaluation.findings import Finding
    from jostle.models.adapters.served.endpoint import Endpoint
    from jostle.models.replies.labels import Decided
    from jostle.report import Report
    from jostle.report.scan import Scan
    from jostle.runs.cost import Cost
    from jostle.runs.progress import Progress
    from jostle.runs.single_attack import Result

__version__ = "0.3.0"
__all__ = [
    "APGD",
    "APGDT",
    "BIM",
    "FGSM",
    "PGD",
    "PGDL2",
    "SPSA",
    "Attack",
    "Candidate",
    "Cohort",
    "Comparison",
    "Cost",
    "Decided",
    "Endpoint",
    "Finding",
    "InputError",
    "MarginalLoss",
    "Method",
    "ModelError",
    "MultiAttack",
    "Probe",
    "Progress",
    "Reply",
    "Report",
    "Result",
    "Scan",
    "ScanComparison",
    "Square",
    "attack",
    "compare",
    "dry_run",
    "evaluate",
    "load",
    "method",
    "scan",
    "verify",
]

# Imported on first use, so that `jostle --help` need not wait for torch.
_HOMES = {
    "api": ("attack", "dry_run", "evaluate", "load", "scan", "verify"),
    "attacks": ("method",),
    "attacks.protocol": ("Candidate", "Cohort", "Method", "Probe", "Reply"),
    "comparison": ("Comparison", "ScanComparison", "compare"),
    "compat": ("Attack", "MarginalLoss", "MultiAttack", "SPSA"),
    "compat.fixed_steps": ("BIM", "FGSM", "PGD", "PGDL2"),
    "compat.searches": ("APGD", "APGDT", "Square"),
    "evaluation.findings": ("Finding",),
    "models.adapters.served.endpoint": ("Endpoint",),
    "models.replies.labels": ("Decided",),
    "report": ("Report",),
    "report.scan": ("Scan",),
    "runs.cost": ("Cost",),
    "runs.progress": ("Progress",),
    "runs.single_attack": ("Result",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"jostle.{home}"), name)
    raise AttributeError(f"module 'jostle' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
