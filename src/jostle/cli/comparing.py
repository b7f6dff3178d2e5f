"""`jostle compare`."""

from argparse import Namespace

import jostle
from jostle.cli import outputs
from jostle.cli.arguments import STATUSES

_FILES = ("markdown", "latex", "html")


def compare(options: Namespace) -> int:
    paths = {name: getattr(options, name) for name in _FILES}
    outputs.reserve(paths, inputs=options.runs)
    names = None if options.names is None else [name.strip() for name in options.names.split(",")]
    comparison = jostle.compare(*options.runs, names=names)
    print(comparison)
    for name, path in paths.items():
        if path is not None:
            outputs.write(path, getattr(comparison, name)())
    return STATUSES[comparison.outcome]
