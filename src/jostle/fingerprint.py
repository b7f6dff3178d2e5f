"""Tell whether a model, some data or a threat is the one that was seen before."""

import hashlib
from typing import Any

import torch
from torch import Tensor


class Fingerprint:
    """A fingerprint is a hash of tensors, text and bytes."""

    def __init__(self, *parts: Any) -> None:
        self._hash = hashlib.sha256()
        self.add(*parts)

    def add(self, *parts: Any) -> None:
        for part in parts:
            if isinstance(part, Tensor) and part.layout == torch.strided:
                values = part.int_repr() if part.is_quantized else part.detach()
                self._hash.update(values.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
            else:
                self._hash.update(part if isinstance(part, bytes) else repr(part).encode())

    def __str__(self) -> str:
        return self._hash.hexdigest()[:32]
