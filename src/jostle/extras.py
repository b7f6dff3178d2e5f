"""Optional dependencies."""

from importlib import import_module
from typing import Any

from jostle.errors import InputError


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module}, which could not be imported ({error}). It comes with the extra '{extra}': "
            f"in a clone of jostle, run  pip install '.[{extra}]'  or else  pip install 'jostle[{extra}] @ git+URL'"
        ) from error
