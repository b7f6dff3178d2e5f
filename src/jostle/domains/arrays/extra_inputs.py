"""Read the values of extra inputs: from arrays, from files of their own, or from beside the inputs in the data."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from jostle.arrays import as_tensor
from jostle.domains.arrays import datasets
from jostle.domains.arrays import files as array_files
from jostle.errors import InputError
from jostle.models.adapters.estimators.estimator import Estimator
from jostle.models.adapters.hub import PixelModel
from jostle.models.adapters.served.endpoint import Endpoint
from jostle.models.options import LoadedExtraInputs


def by_name(given: Any) -> dict[str, Any]:
    """Each name with its values or their file; or with None, if the data holds them under that name."""
    if given is None:
        return {}
    named = given if isinstance(given, Mapping | list | tuple) else [given]
    if not all(isinstance(name, str) for name in named):
        raise InputError("extra_inputs needs the names that the model takes them by, as in {'mask': masks}.")
    return dict(named) if isinstance(named, Mapping) else dict.fromkeys(named)


def read_extra_inputs(named: Mapping[str, Any], x: Any, count: int) -> dict[str, Tensor]:
    found = {name: as_tensor(name, _values(name, given, x)).cpu() for name, given in named.items()}
    for name, values in found.items():
        if values.shape[:1] != (count,):
            raise InputError(
                f"The extra input {name!r} has shape {tuple(values.shape)}. Give it {count} rows, one for each input."
            )
    return found


def _values(name: str, given: Any, x: Any) -> Any:
    if isinstance(given, str | Path):
        return array_files.read_array(Path(given), name)
    if given is not None:
        return given
    if isinstance(x, Dataset | DataLoader):
        return datasets.read_key(x, name)
    if isinstance(x, str | Path) and Path(x).suffix.lower() in (".npz", ".safetensors"):
        return array_files.read_array(Path(x), name)
    raise InputError(f"This data holds no named arrays. Give the values of {name!r}: --extra-inputs {name}=FILE.npy")


def extra_inputs_for(model: Any, x: Any, count: int, given: Any) -> LoadedExtraInputs | None:
    if not (named := by_name(given)):
        return None
    if isinstance(model, Estimator | Endpoint | PixelModel):
        raise InputError("This kind of model takes one input. Leave extra_inputs out, or call it in a function.")
    return LoadedExtraInputs(read_extra_inputs(named, x, count))
