"""The command line."""

import argparse
import sys
from fractions import Fraction
from typing import Any

import jostle


def _number(text: str) -> float:
    try:
        return float(Fraction(text)) if "/" in text else float(text)
    except (ValueError, ZeroDivisionError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number such as 0.03 or 8/255") from None


def _evaluate(model: Any, x: Any, y: Any, **keywords: Any) -> None:
    from rich.console import Console
    from rich.progress import Progress
    from rich.table import Table

    with Progress(transient=True, disable=not sys.stdout.isatty()) as bars:
        bar = bars.add_task("Attacking", total=None)
        report = jostle.evaluate(
            model, x, y, progress=lambda n, of: bars.update(bar, completed=n, total=of), **keywords
        )
    table = Table(show_header=False)
    table.add_row("Clean accuracy", f"{report.clean_accuracy:.1%}")
    table.add_row(
        "Robust accuracy", f"{report.robust_accuracy:.1%} ({report.interval[0]:.1%} to {report.interval[1]:.1%})"
    )
    for name, count in report.broken_by.items():
        table.add_row(f"Broken by {name}", str(count))
    Console().print(table)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="jostle", description=jostle.__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="break a model that plain PGD calls robust")
    evaluate = commands.add_parser("evaluate", help="measure robust accuracy")
    evaluate.add_argument("model", help="file.py:name, package.module:name, or a torch.export file")
    evaluate.add_argument("data", help="an .npz file with x and y")
    evaluate.add_argument("--eps", type=_number, required=True)
    evaluate.add_argument("--out")
    options = parser.parse_args(argv)

    import numpy as np
    import torch

    from jostle import demo
    from jostle.models.loading import load_model

    try:
        if options.command == "demo":
            model, x, y = demo.defended_classifier()
            fooled = jostle.attack(model, x, y, eps=demo.EPS, method="pgd").success.float().mean()
            print(f"Plain PGD claims a robust accuracy of {1 - fooled:.1%}.")
            _evaluate(model, x, y, eps=demo.EPS, budget=3000)
        else:
            with np.load(options.data) as data:
                x, y = torch.from_numpy(data["x"]), data["y"]
            _evaluate(load_model(options.model), x, y, eps=options.eps, out=options.out)
    except (jostle.InputError, jostle.ModelError, OSError) as error:
        print(f"jostle: {error}", file=sys.stderr)
        return 2
    return 0
