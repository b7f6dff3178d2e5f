"""Run the command line. Torch is imported only once the arguments are understood."""

import errno
import io
import sys
import traceback
from typing import Any

from jostle.cli import older_results
from jostle.cli.arguments import BAD_INPUT, INCONCLUSIVE, INTERRUPTED
from jostle.cli.parsing import parse
from jostle.errors import InputError, ModelError, as_text


def main(argv: list[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A class name that cannot be printed must not stop the summary.
        sys.stdout.reconfigure(errors="replace")
    argv = sys.argv[1:] if argv is None else argv
    how_to_resume = ""
    try:
        older_results.withdraw(argv)
        command, given = parse(argv)
        if given.get("out"):
            how_to_resume = " Finished work is kept: run the same command to go on."
        return _run(command, given)
    except KeyboardInterrupt:
        print(f"jostle: stopped.{how_to_resume}", file=sys.stderr)
        return INTERRUPTED
    except (InputError, ModelError, OSError) as error:
        had_begun = isinstance(error, ModelError) and error.report is not None
        disk_is_full = isinstance(error, OSError) and error.errno == errno.ENOSPC
        advice = how_to_resume if had_begun or disk_is_full else ""
        print(f"jostle: {as_text(error)}{advice}", file=sys.stderr)
        return INCONCLUSIVE if had_begun else BAD_INPUT
    except Exception:  # Python's own status for a crash is 1, which would read as a model below the gate.
        traceback.print_exc()
        return INCONCLUSIVE


def _run(command: str, given: dict[str, Any]) -> int:
    from jostle.cli import commands

    try:
        return int(getattr(commands, command)(given))
    except SystemExit as stop:  # Its status, which is often 0, would be read as jostle's answer.
        raise InputError(
            f"The model's code called sys.exit({stop.code!r}), so there is no result. If its file is also a script, "
            'put that part under `if __name__ == "__main__":`.'
        ) from None
