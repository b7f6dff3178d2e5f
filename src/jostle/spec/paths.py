"""Find the paths in a value from a file of options, and join them to that file's folder."""

import os
import re
from pathlib import Path


def file(folder: Path, text: str) -> str:
    return os.path.join(folder if folder.parts else "", os.path.expanduser(text))


def model(folder: Path, text: str) -> str:
    """Leave a URL, a name on a hub and `package.module:name` as they are."""
    scheme, colon, rest = text.partition(":")
    if scheme == "hf" and (folder / rest).is_dir():
        return f"hf:{file(folder, rest)}"
    return file(folder, text) if not colon or scheme.endswith(".py") else text


def named_files(folder: Path, text: str) -> str:
    pairs = [part.partition("=") for part in text.split(",")]
    return ",".join(f"{name}={file(folder, path.strip())}" if path else name for name, _, path in pairs)


def threat(folder: Path, text: str) -> str:
    return re.sub(r"(?<=\btable=)[^,{'\"][^,]*", lambda found: file(folder, found[0].strip()), text)


def names_or_file(folder: Path, text: str) -> str:
    return text if "," in text else file(folder, text)


def attacks(folder: Path, text: str) -> str:
    return ",".join(file(folder, name.strip()) if ".py:" in name else name for name in text.split(","))
