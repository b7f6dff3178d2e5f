"""Strings travel through the engine as rows of code points, padded with zeros."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor


def encode(texts: Sequence[str], least_width: int = 1) -> Tensor:
    width = max(least_width, max(map(len, texts), default=0))
    return torch.from_numpy(np.array(texts, dtype=f"U{width}").view(np.int32).reshape(len(texts), width))


def decode(rows: Any) -> list[str]:
    """`rows` is a tensor or an array."""
    codes = np.ascontiguousarray(rows.cpu() if isinstance(rows, Tensor) else rows, dtype=np.int32)
    return list(codes.view(f"U{codes.shape[1]}")[:, 0].tolist())
