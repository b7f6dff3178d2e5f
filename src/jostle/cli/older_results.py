"""Take back the results of an earlier command, before this one can be refused and leave them standing."""

from contextlib import suppress
from pathlib import Path

from jostle.cli import outputs
from jostle.cli.parsing import paths_named

# Nothing has been checked yet, and a mistyped command may name its own data as an output. So a file is touched only
# if it holds the words by which that option's result is known.
_MARKS = {
    "junit": '<testsuite name="jostle',
    "markdown": "### Robustness ",
    "latex": "% Changes are in ",
    "html": '<span class="badge">Comparison ',
}
_MOST_CHARACTERS = 2**20
_ONLY_PRINT = {"-h", "--help", "--version"}


def withdraw(argv: list[str]) -> None:
    """Replace each older result that the command line names with a notice that there is no result."""
    if _ONLY_PRINT.intersection(argv):
        return
    named = [(option, path) for option in _MARKS for path in paths_named(argv, option)]
    older = [(option, path) for option, path in named if _holds_a_result(path, option)]
    # The notice for JUnit takes seconds of imports, in which the command may be killed. So all are emptied first.
    for _, path in older:
        with suppress(OSError):  # `outputs.reserve` reports a file that cannot be written.
            outputs.write(path, "")
    for option, path in older:
        with suppress(OSError):
            outputs.write(path, outputs.stand_in(option))


def _holds_a_result(path: str, option: str) -> bool:
    try:
        if not Path(path).is_file() or outputs.is_step_summary(path):
            return False
        with open(path, encoding="utf-8", errors="replace") as file:
            return _MARKS[option] in file.read(_MOST_CHARACTERS)
    except OSError:
        return False
