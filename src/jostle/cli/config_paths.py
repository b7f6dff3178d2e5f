"""Which values in a file of options are paths. The metavar in the help says so."""

import os
from argparse import Action
from pathlib import Path

_PATHS = ("DIR", "FILE", "PATH", "TOML", "NPY", "DATA")


def relative_to(folder: Path, word: str, action: Action) -> str:
    kind = str(action.metavar or action.dest).upper()
    if kind in _PATHS or action.type is Path:
        return joined(folder, word)
    if kind == "MODEL":
        return _model(folder, word)
    if "=FILE" in kind:
        pairs = [part.partition("=") for part in word.split(",")]
        return ",".join(f"{name}={joined(folder, file.strip())}" if file else name for name, _, file in pairs)
    if kind != "NAMES":
        return word
    if "," not in word and ":" not in word and (Path(word).suffix or (folder / word).is_file()):  # a file of names
        return joined(folder, word)
    return ",".join(joined(folder, name.strip()) if ".py:" in name else name for name in word.split(","))


def _model(folder: Path, word: str) -> str:
    """A URL, a name on a hub and `package.module:name` are no paths."""
    scheme, colon, rest = word.partition(":")
    if scheme == "hf" and (folder / rest).is_dir():
        return f"hf:{joined(folder, rest)}"
    return joined(folder, word) if not colon or scheme.endswith(".py") else word


def joined(folder: Path, path: str) -> str:
    return os.path.join(folder if folder.parts else "", os.path.expanduser(path))
