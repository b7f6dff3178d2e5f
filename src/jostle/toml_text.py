"""Read TOML, with the same refusals wherever it is used."""

import sys
from typing import Any

from jostle.errors import InputError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_MOST_LEVELS = 100


def parse_toml(text: str, source: object, advice: str = "Correct it there.") -> dict[str, Any]:
    """Return the contents of `text`. Errors name its `source`, and a mistake of syntax also gets the `advice`."""
    too_deep = InputError(f"{source} nests its values too deeply. Flatten them.")
    try:
        contents = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:  # TOMLDecodeError is one, and so is a number with too many digits.
        raise InputError(f"{source} is not valid TOML: {error}. {advice}") from None
    # Dotted keys nest without any recursion in the parser, and would overflow the stack of whatever reads them next.
    if _count_levels(contents) > _MOST_LEVELS:
        raise too_deep
    return contents


def _count_levels(contents: dict[str, Any]) -> int:
    levels = 0
    containers: list[Any] = [contents]
    while containers:
        levels += 1
        values = [value for one in containers for value in (one.values() if isinstance(one, dict) else one)]
        containers = [value for value in values if isinstance(value, dict | list)]
    return levels
