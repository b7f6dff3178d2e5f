"""Write a command's result files, such as junit.xml. Importing this module does not import torch."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from jostle.errors import InputError

_NO_RESULT = "jostle has no result: it is still running, was stopped, or refused its input. Its log says which.\n"


def reserve(paths: Mapping[str, str], inputs: Iterable[str]) -> None:
    """Refuse what cannot be written, and put a stand-in in each file, so that no older result passes for this one's.

    `paths` maps each option's name to its file. `inputs` may hold the paths of files and of run folders.
    """
    given = {option: Path(path) for option, path in paths.items()}
    taken = [Path(os.path.realpath(one)) for one in inputs]
    for option, path in given.items():
        target = Path(os.path.realpath(path))
        if path.is_dir() or paths[option].endswith(("/", os.sep)):
            raise InputError(f"--{option} is {paths[option]!r}, which is a folder. Name a file.")
        if any(target == other or _belongs_to_run(target, other) for other in taken):
            raise InputError(f"--{option} would overwrite {path}, which this command also uses. Name another file.")
        taken.append(target)
    for option, path in given.items():
        try:
            if path.is_file() or not path.exists():  # A pipe or a terminal keeps no older result.
                _put(path, stand_in(option))
        except OSError as error:
            raise InputError(f"--{option} {path} cannot be written: {error.strerror}. Name another file.") from None


def stand_in(option: str) -> str:
    """Return what the option's file says while there is no result."""
    if option != "junit":
        return _NO_RESULT
    from jostle.report import junit

    return junit.without_a_result(_NO_RESULT.strip())


def write(path: str | Path, content: str) -> None:
    """Write a result in the place of its stand-in."""
    if is_step_summary(path) and Path(path).is_file():
        before, _, after = Path(path).read_bytes().rpartition(f"\n{_NO_RESULT}".encode())
        Path(path).write_bytes(before + after)
    _put(Path(path), content)


def is_step_summary(path: str | Path) -> bool:
    """Return whether this is the file to which all the commands of a step of GitHub Actions add their summaries."""
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    return summary is not None and os.path.realpath(path) == os.path.realpath(summary)


def _put(path: Path, content: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if is_step_summary(path):
        with path.open("ab") as file:  # The line break keeps it out of the paragraph or table before it.
            file.write(f"\n{content}".encode(errors="replace"))
    else:
        path.write_text(content, encoding="utf-8", errors="replace")


def _belongs_to_run(target: Path, folder: Path) -> bool:
    from jostle.runs.store.folder import RUN_NAMES

    return any(target.is_relative_to(folder / name) for name in RUN_NAMES)
