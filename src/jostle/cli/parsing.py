"""Read a command's arguments from the command line, and from its file of options."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import jostle
from jostle.cli.arguments import COMMANDS, arguments_of
from jostle.errors import InputError
from jostle.spec import paths
from jostle.spec.flags import Positional
from jostle.toml_text import MOST_BYTES, by_known_keys, is_same_key, parse_toml, read_text, without_version

FORMAT_VERSION = 1
_EPILOG = "The exit status is 0 if done, 1 if below a gate, worse or not confirmed, 2 for bad input, 3 if inconclusive."


def parse(argv: list[str]) -> tuple[str, dict[str, Any]]:
    """Return the command, and the values of the options that were given. The command line overrides the file."""
    typed = vars(_parser().parse_args(argv))
    command, files = typed["command"], typed.get("config", [])
    if len(set(files)) > 1:
        raise InputError(f"--config names both {files[0]} and {files[-1]}, and only one is read. Merge them.")
    arguments = arguments_of(command)
    given = _read_file(Path(files[0]), command) if files else {}
    for option, flag in arguments:
        if option.name in typed:
            value = flag.combine(typed[option.name])
            given[option.name] = flag.override(given[option.name], value) if option.name in given else value
    if missing := [one.name for one, flag in arguments if isinstance(flag, Positional) and one.name not in given]:
        where = f"on the command line or in {files[0]}" if files else f"as `jostle {command} --help` shows"
        raise InputError(f"Name the {' and the '.join(missing)}, {where}.")
    return command, given


def _parser() -> ArgumentParser:
    top = ArgumentParser(prog="jostle", description=jostle.__doc__, epilog=_EPILOG)
    top.add_argument("--version", action="version", version=f"jostle {jostle.__version__}")
    commands = top.add_subparsers(dest="command", required=True)
    for command, summary in COMMANDS.items():
        parser = commands.add_parser(command, help=summary, description=summary, epilog=_EPILOG)
        sections: dict[str | None, Any] = {None: parser}
        for option, flag in arguments_of(command):
            if option.heading not in sections:
                sections[option.heading] = parser.add_argument_group(option.heading)
            add_argument = partial(sections[option.heading].add_argument, dest=option.name, default=SUPPRESS)
            flag.add(add_argument, option.spelling, option.help.replace("%", "%%"))
    return top


def _read_file(path: Path, command: str) -> dict[str, Any]:
    arguments = {key: (one, flag) for one, flag in arguments_of(command) for key in flag.spellings(one.spelling)}
    del arguments["config"]
    text = read_text(path, "--config names a TOML file of options.", may_be_pipe=True)
    quoting = 'Text, fractions and percentages need quotes, as in eps = "8/255"; write a path\'s \\ as /.'
    contents = without_version(parse_toml(text, path, quoting), FORMAT_VERSION, path)
    advice = f"The keys are the options that `jostle {command} --help` lists, at the top of the file, under no heading."
    given = {}
    for key, value in by_known_keys(contents, arguments, path, advice).items():
        option, flag = arguments[key]
        if option.name in given:
            raise InputError(f"{path} gives {option.spelling} twice. Keep one.")
        try:
            if values := flag.from_file(key, value, path.parent):
                given[option.name] = flag.combine(values)
        except ArgumentTypeError as error:
            raise InputError(f"{path}, key {key!r}: {error}.") from None
    return given


def paths_named(argv: list[str], option: str) -> list[str]:
    """Return the paths that a command gives for one option, whatever else is wrong with the command or its file."""
    if typed := _values_typed(argv, option):
        return typed
    return [path for file in _values_typed(argv, "config") for path in _paths_in_file(Path(file), option)]


def _values_typed(argv: list[str], option: str) -> list[str]:
    finder = ArgumentParser(add_help=False)
    finder.add_argument(f"--{option}", action="append", nargs="?", default=[], dest="values")
    return [value for value in finder.parse_known_args(argv)[0].values if value is not None]


def _paths_in_file(path: Path, option: str) -> list[str]:
    text = ""
    with suppress(OSError):  # `parse` reports it.
        if path.is_file():  # A pipe can be read only once.
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                text = file.read(MOST_BYTES)
    entries: list[tuple[str, Any]] = []
    # A mistake elsewhere, such as a heading above the option, must not hide it. So each line is also read alone.
    for part in (text, *text.splitlines()):
        with suppress(InputError):
            entries += parse_toml(part, path).items()
    named = [value for key, value in entries if is_same_key(key, option) and isinstance(value, str)]
    return [paths.file(path.parent, value) for value in named]
