"""The options of `evaluate` from a TOML file. Its keys, and how each is read, come from the parser."""

import argparse
import difflib
from argparse import Action, ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

from jostle.cli.arguments import parser
from jostle.cli.config_paths import joined, relative_to
from jostle.cli.gate_options import stricter_gates
from jostle.data.delimited import plain, read_text
from jostle.errors import InputError
from jostle.toml_text import parse_toml

FORMAT_VERSION = 1
_MOST_BYTES = 2**20


def parse(argv: list[str]) -> Namespace:
    """Return the options of the command line, over those of its file, over the defaults. The gates of both apply."""
    files = values_given(argv, "config")
    if len(set(files)) > 1:
        raise InputError(f"--config names both {files[0]} and {files[-1]}, and only one is read. Merge them.")
    if not files:
        return parser().parse_args(argv)
    top = parser()
    command = _evaluate_command(top)
    positionals = [action for action in command._actions if not action.option_strings]
    for action in positionals:
        action.required = False
    defaults = top.parse_args(argv)
    if getattr(defaults, "config", None) is None:  # the word was a value
        return parser().parse_args(argv)
    for action in command._actions:
        action.default = argparse.SUPPRESS
    typed = vars(top.parse_args(argv))
    in_file = read(Path(defaults.config), command)
    options = Namespace(**vars(defaults) | in_file | typed | stricter_gates(in_file, typed))
    if missing := [action.dest for action in positionals if getattr(options, action.dest) is None]:
        raise InputError(f"Name the {' and the '.join(missing)}, on the command line or in {defaults.config}.")
    return options


def values_given(argv: list[str], option: str) -> list[str]:
    """Return each value that the command line gives for one option, whatever else is wrong with it."""
    finder = ArgumentParser(add_help=False)
    finder.add_argument(f"--{option}", action="append", nargs="?", default=[], dest="values")
    return [value for value in finder.parse_known_args(argv)[0].values if value is not None]


def paths_in_file(path: Path, option: str) -> list[str]:
    """Return each path that a file of options gives for one option, whatever else is wrong with the file."""
    text = ""
    with suppress(OSError):  # `read` reports it.
        if path.is_file():  # A pipe can be read only once.
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                text = file.read(_MOST_BYTES)
    try:
        entries = list(parse_toml(text, path).items())
    except InputError:
        entries = []
    # A mistake elsewhere, such as a heading above the option, must not hide it. So each line is also read alone.
    for line in text.splitlines():
        with suppress(InputError):
            entries += parse_toml(line, path).items()
    return [joined(path.parent, value) for key, value in entries if plain(key) == option and isinstance(value, str)]


def _evaluate_command(top: ArgumentParser) -> ArgumentParser:
    commands = next(action for action in top._actions if isinstance(action, argparse._SubParsersAction))
    command: ArgumentParser = commands.choices["evaluate"]
    return command


def read(path: Path, command: ArgumentParser) -> dict[str, Any]:
    """The values that the file sets. `command` must require nothing, and have no defaults."""
    actions = {
        name.lstrip("-"): action
        for action in command._actions
        for name in action.option_strings or [action.dest]
        if action.dest not in ("help", "config")
    }
    names = {plain(name): name for name in actions}
    command.exit_on_error = False
    values: dict[str, Any] = {}
    keys: dict[str, str] = {}
    for key, value in _contents(path).items():
        if (name := names.get(plain(key))) is None:
            raise InputError(f"{path} has the unknown key {key!r}. {_advice(key, value, list(actions))}")
        if value is False and actions[name].nargs != 0 and f"no-{name}" in actions:
            name, value = f"no-{name}", True
        action = actions[name]
        if keys.setdefault(action.dest, key) != key:
            raise InputError(f"{path} sets one option twice, as {keys[action.dest]!r} and {key!r}. Remove one.")
        try:
            values |= _parsed(command, action, name, value, path.parent)
        except argparse.ArgumentError as error:
            raise InputError(f"{path}, key {key!r}: {error.message}.") from None
    return values


def _contents(path: Path) -> dict[str, Any]:
    if not path.exists() or path.is_dir():
        raise InputError(f"There is no file {path}. --config names a TOML file of options.")
    quoting = 'Text, fractions and percentages need quotes, as in eps = "8/255"; write a path\'s \\ as /.'
    contents = parse_toml(read_text(path, _MOST_BYTES), path, quoting)
    for key in [key for key in contents if plain(key) == "formatversion"]:
        if (version := contents.pop(key)) not in (FORMAT_VERSION, str(FORMAT_VERSION)):
            raise InputError(f"{path} has {key} {version!r}, not {FORMAT_VERSION}. Correct it, or upgrade jostle.")
    return contents


def _advice(key: str, value: Any, names: list[str]) -> str:
    if close := difflib.get_close_matches(key.lower().replace("_", "-"), names, 1):
        return f"Did you mean {close[0]!r}?"
    if isinstance(value, dict):
        return "Put the options at the top of the file, under no heading."
    return "The keys are the options that `jostle evaluate --help` lists."


def _parsed(command: ArgumentParser, action: Action, name: str, value: Any, folder: Path) -> dict[str, Any]:
    if action.nargs == 0 and not isinstance(value, bool):
        raise argparse.ArgumentError(action, f"{value!r} is not true or false, which have no quotes")
    if isinstance(value, bool) and action.nargs in (0, "?"):
        return vars(command.parse_args([f"--{name}"])) if value else {}
    words = [relative_to(folder, word, action) for word in _words(action, value)]
    if not action.option_strings:
        return {action.dest: words[0]}
    if action.nargs not in (None, "?"):
        return vars(command.parse_args([f"--{name}", *words]))
    return vars(command.parse_args([f"--{name}={word}" for word in words]))


def _words(action: Action, value: Any) -> list[str]:
    """As they would be typed. A list repeats an option that may be repeated, and is otherwise joined by commas."""
    several = isinstance(action, argparse._AppendAction) or action.nargs not in (None, "?")
    if isinstance(value, dict) and several and value:
        return [f"{key}={entry}" for key, entry in value.items()]
    entries = value if isinstance(value, list) else [value]
    if not entries or "" in entries or not all(type(entry) in (str, int, float) for entry in entries):
        raise argparse.ArgumentError(action, f"it is {value!r:.80}, and needs text, a number, or a list of those")
    words = [str(entry) for entry in entries]
    if several or not isinstance(value, list):
        return words
    if any("," in word for word in words):
        raise argparse.ArgumentError(action, "an entry of the list holds a comma, which would split it in two")
    return [",".join(words)]
