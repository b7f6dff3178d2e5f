"""What each command does. It returns the exit status."""

import sys
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import jostle
from jostle.cli import gating
from jostle.cli.arguments import BELOW_GATE, DONE, INCONCLUSIVE
from jostle.cli.comparing import compare as compare
from jostle.cli.inputs import input_keywords, model_from, verify_keywords
from jostle.cli.progress_bar import progress_bar
from jostle.domains.tables.features import starting_file
from jostle.domains.tables.files.reading import read_table
from jostle.domains.tables.problem import split_label
from jostle.errors import InputError
from jostle.models.adapters.served.address import is_address
from jostle.models.loading import find_in_python
from jostle.report.results import NO_GATE_WITHOUT_EPS
from jostle.runs.cost import Cost, telling

_PASSED_ON = (
    *("norm", "threat", "bounds", "levels", "features"),
    *("target", "reject", "top_k", "threshold", "multi_label"),
    *("effort", "budget", "max_queries", "seed", "surrogate", "candidates", "output", "keep_mode", "ray", "out"),
)


def demo(options: Namespace) -> int:
    from jostle.demo import EPS, defended_classifier

    print("Training a small network on digits, and hiding it behind a defence that rounds its inputs.\n")
    with progress_bar() as progress:
        report = jostle.evaluate(*defended_classifier(), eps=EPS, budget=5000, out=options.out, progress=progress)
    return _show(report, options.out)


def evaluate(options: Namespace) -> int:
    if options.dry_run:
        return _dry_run(options)
    with gating.reporting(options):
        keywords = _evaluate_keywords(options)
        stating_cost = telling(_state) if is_address(options.model) else nullcontext()
        with progress_bar(options.verbose) as progress, stating_cost:
            report = jostle.evaluate(**keywords, progress=progress)
    _show(report, options.out)
    return gating.conclude(report, options)


def _dry_run(options: Namespace) -> int:
    print(jostle.dry_run(jostle.evaluate, **_evaluate_keywords(options)))
    if not gating.limits(options):
        return DONE
    print("A dry run measures nothing, so its gates are inconclusive.")  # A forgotten flag must not pass a build.
    return INCONCLUSIVE


def _state(cost: Cost) -> None:
    print(cost, file=sys.stderr)


def _evaluate_keywords(options: Namespace) -> dict[str, Any]:
    if (
        options.eps is None
        and options.features is None
        and not isinstance(options.threat, dict)
        and gating.limits(options)
    ):
        raise InputError(NO_GATE_WITHOUT_EPS)
    if not Path(options.data).exists():
        raise InputError(f"There is no file or folder {options.data}.")
    model = model_from(options)
    keywords = {name: getattr(options, name) for name in _PASSED_ON}
    keywords |= input_keywords(options, model)
    keywords |= {"eps" if "," in options.norm else "radii": options.eps}
    keywords |= {"attacks": _attacks(options.attacks), "prove": _prove(options)}
    return keywords | {"model": model, "x": options.data, "y": options.labels}


def _prove(options: Namespace) -> bool | float | None:
    prove: bool | float | None = options.prove
    if options.min_proved_accuracy is None:
        return prove
    if prove is False:
        raise InputError("--min-proved-accuracy needs proofs. Leave out --no-prove.")
    return True if prove is None else prove


def verify(options: Namespace) -> int:
    model = model_from(options)
    recount = jostle.verify(options.folder, model, **verify_keywords(options, model))
    print(recount)
    return DONE if recount.passed else BELOW_GATE


def features(options: Namespace) -> int:
    frame, _ = split_label(read_table(Path(options.data)), options.label)
    if Path(options.file).exists():
        raise InputError(f"{options.file} exists, and may hold your edits. Remove it, or name another with --out.")
    Path(options.file).write_text(starting_file(frame), encoding="utf-8")
    print(f"Wrote {options.file}, with {len(frame.columns)} columns. Edit it to say what an attacker may change.")
    return DONE


def _attacks(given: str | None) -> list[Any]:
    names = [] if given is None else [name.strip() for name in given.split(",")]
    return [find_in_python(*name.rsplit(":", 1)) if ":" in name else name for name in names]


def _show(report: jostle.Report, out: str | None) -> int:
    print(report)
    if out is not None:
        print(f"\nReport: {Path(out, 'report.html')}")
    if out is not None and report.examples:
        print(f"Examples: {report.examples['written']} in {Path(out, report.examples['path'])}")
    return INCONCLUSIVE if report.verdict == "inconclusive" else DONE
