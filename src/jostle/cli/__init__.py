"""The command line. torch is imported only once the arguments are understood."""

import io
import sys
import traceback
from argparse import Namespace

from jostle.cli import older_results
from jostle.cli.arguments import BAD_INPUT, INCONCLUSIVE, INTERRUPTED
from jostle.cli.config import parse
from jostle.errors import InputError, ModelError, as_text


def main(argv: list[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class name must not stop the summary
        sys.stdout.reconfigure(errors="replace")
    argv = sys.argv[1:] if argv is None else argv
    again = ""
    try:
        older_results.withdraw(argv)
        options = parse(argv)
        again = " Finished work is kept: run the same command to go on." if getattr(options, "out", None) else ""
        return _run(options)
    except KeyboardInterrupt:
        print(f"jostle: stopped.{again}", file=sys.stderr)
        return INTERRUPTED
    except (InputError, ModelError, OSError) as error:
        begun = getattr(error, "report", None) is not None
        print(f"jostle: {as_text(error)}{again * (begun or getattr(error, 'errno', None) == 28)}", file=sys.stderr)
        return INCONCLUSIVE if begun else BAD_INPUT
    except Exception:  # Python's own status for a crash, 1, would read as a model below the gate
        traceback.print_exc()
        return INCONCLUSIVE


def _run(options: Namespace) -> int:
    from jostle.cli import commands

    try:
        return int(getattr(commands, options.command)(options))
    except SystemExit as stop:  # Its status, which is often 0, would be read as jostle's answer.
        raise InputError(
            f"The model's code called sys.exit({stop.code!r}), so there is no result. If its file is also a script, "
            'put that part under `if __name__ == "__main__":`.'
        ) from None
