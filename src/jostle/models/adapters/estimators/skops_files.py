"""Load a .skops file without running any code that it brings."""

import io
import json
import pydoc
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from jostle.errors import InputError
from jostle.extras import require

# A .skops file names the types it needs. These packages hold models; anything else could run any code.
_MODEL_PACKAGES = (
    "sklearn.",
    "xgboost.core.Booster",
    "xgboost.sklearn.",
    "lightgbm.basic.Booster",
    "lightgbm.sklearn.",
)
_PLAIN_TYPES = (
    *(f"builtins.{name}" for name in ("object", "bool", "int", "float", "str")),
    *(f"numpy.{name}" for name in ("dtype", "number", "integer", "floating", "object_", "asarray")),
    "collections.OrderedDict",
    "collections.defaultdict",
    "functools.partial",  # The function inside it is judged by itself.
    "pandas.CategoricalDtype",
    "pandas.core.dtypes.dtypes.CategoricalDtype",
    "scipy._lib.array_api_compat.numpy._aliases.asarray",
    "scipy.interpolate._bsplines.BSpline",
    "sklearn.utils.validation.check_array",
)
_SCHEMA = "schema.json"


def load_skops(path: Path) -> Any:
    skops, content = require("skops.io", "tables"), _without_distributions(path)
    needed = skops.get_untrusted_types(data=content)
    if unknown := [name for name in needed if not _belongs_in_a_model(name)]:
        raise InputError(
            f"{path} needs {', '.join(unknown)}, which could run any code. If you trust the file, load it with "
            "skops.io.load in a Python file, and name that as file.py:name."
        )
    return skops.loads(content, trusted=needed)


def _belongs_in_a_model(name: str) -> bool:
    """Judge a type by where it was defined, since a module also holds whatever it imports."""
    if name in _PLAIN_TYPES or not name.startswith(_MODEL_PACKAGES):
        return name in _PLAIN_TYPES
    found = pydoc.locate(name)
    homes = _MODEL_PACKAGES if isinstance(found, type) else ("sklearn.feature_selection.", "sklearn.metrics.")
    return f"{getattr(found, '__module__', '')}.{getattr(found, '__name__', '')}".startswith(homes)


def _without_distributions(path: Path) -> bytes:
    """A scipy distribution runs source code from its state as it loads. A fitted search has no more use for one."""
    with ZipFile(io.BytesIO(require("skops.io", "tables").dumps(None))) as archive:
        none = json.loads(archive.read(_SCHEMA))

    def kept(node: dict[str, Any]) -> dict[str, Any]:
        return none if node.get("__module__") == "scipy.stats._distn_infrastructure" else node

    copy = io.BytesIO()
    with ZipFile(path) as original, ZipFile(copy, "w") as archive:
        for name in original.namelist():
            content = original.read(name)
            archive.writestr(name, json.dumps(json.loads(content, object_hook=kept)) if name == _SCHEMA else content)
    return copy.getvalue()
