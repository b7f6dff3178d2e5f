"""Put inputs into the form that a service takes."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from jostle.errors import InputError
from jostle.models.adapters.served.described.description import BYTE_INPUTS, TABLE_INPUTS, RequestFormat

_CHANNELS = (1, 3)


def check_batch(batch: Any, request: RequestFormat, file: str) -> None:
    says = f'{file} has input = "{request.input}"'
    if request.input == "text":
        return
    if request.input in TABLE_INPUTS:
        if not hasattr(batch, "columns"):
            raise InputError(f'{says}, and the data is no table. Give a table, or set input to "png" or "numbers".')
    elif request.input in BYTE_INPUTS and batch.dtype != np.uint8:
        raise InputError(f'{says}, which is for 8-bit data. Give such data, or set input to "numbers" or "record".')
    if request.shape is not None and len(request.shape) != batch.ndim - 1:
        raise InputError(f"The shape in {file} cannot be given to a table's rows. Leave it out.")
    if request.input != "png":
        return
    if (pixels := _as_picture(batch[0])) is None:
        raise InputError(
            f"{says}, and inputs of shape {batch.shape[1:]} are not grey or RGB pictures. If they are flattened, give "
            "their shape under [request], as in shape = [28, 28]."
        )
    if request.size not in (None, size := pixels.shape[1::-1]):
        raise InputError(
            f"The inputs are {size[0]} by {size[1]} pixels, which is not the size in {file}. "
            "Only image files are brought to that size: resize these, or leave size out."
        )


def as_sent(rows: Any, kind: str) -> list[Any]:
    """Return each input as the bytes of a PNG file, or as a value to write as JSON."""
    if kind in TABLE_INPUTS:
        records = rows.to_dict("records")
        return list(records) if kind == "record" else [list(record.values()) for record in records]
    if kind == "text":
        return list(rows)
    if kind == "png":
        return [_png(row) for row in rows]
    return list(np.ascontiguousarray(rows, np.float32 if rows.dtype == np.float16 else None))


def _png(values: NDArray[Any]) -> bytes:
    file, pixels = io.BytesIO(), _as_picture(values)
    assert pixels is not None
    Image.fromarray(np.ascontiguousarray(pixels)).save(file, "PNG", compress_level=1)  # Noise hardly compresses.
    return file.getvalue()


def _as_picture(values: NDArray[Any]) -> NDArray[Any] | None:
    """Return the values as (height, width) if grey or as (height, width, 3), or None if they are no picture."""
    if values.ndim == 3 and len(values) in _CHANNELS:
        values = values.transpose(1, 2, 0)
    if values.ndim == 3 and values.shape[2] in _CHANNELS:
        return values[..., 0] if values.shape[2] == 1 else values
    return values if values.ndim == 2 else None
