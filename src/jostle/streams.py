"""A random stream for each input, the same whatever else is in the batch.

The generator is SplitMix64 used as a counter: word j of a stream is a hash of the stream's key and j.
"""

import copy
import hashlib
import math
from functools import cache

import torch
from torch import Tensor

_GOLDEN = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1))


def _scramble_(words: Tensor) -> Tensor:
    for shift, factor in _ROUNDS:
        words ^= (words >> shift).bitwise_and_(2 ** (64 - shift) - 1)  # A shift of an int64 carries the sign in.
        if factor != 1:
            words *= factor
    return words


def digest(*parts: object) -> int:
    """A 63-bit number that depends on all the parts."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "little") >> 1


@cache
def _sign_table(device: torch.device) -> Tensor:
    """Return each byte's bits as eight signs, packed into one word so that one look-up copies them all."""
    bits = (torch.arange(256, device=device)[:, None] >> torch.arange(8, device=device)) & 1
    return (2 * bits - 1).to(torch.int8).view(torch.int64).flatten()


class Streams:
    """Every draw has one row per input, followed by the shape that was asked for."""

    def __init__(self, seed: int, stage: str, index: Tensor, lane: Tensor) -> None:
        self._keys = _scramble_(_scramble_(index * _GOLDEN + digest(seed, stage)) + lane * _GOLDEN)
        self._position = 0

    def keep(self, rows: Tensor) -> None:
        self._keys = self._keys[rows]

    def for_rows(self, rows: Tensor | slice, purpose: int) -> "Streams":
        """New streams for some of the inputs. Drawing from them leaves the others' draws as they are."""
        child = copy.copy(self)
        child._keys, child._position = self._keys[rows] ^ digest(self._position, purpose), 0
        return child

    def _words(self, count: int) -> Tensor:
        start, self._position = self._position, self._position + count
        counter = torch.arange(start, self._position, device=self._keys.device)
        return _scramble_(torch.add(self._keys[:, None], counter, alpha=_GOLDEN))

    def uniform(self, *shape: int) -> Tensor:
        """Draw numbers from 0 up to, but not including, 1."""
        size = math.prod(shape)
        halves = self._words(-(-size // 2)).view(torch.int32)[:, :size]
        return (halves & (2**24 - 1)).float().mul_(2.0**-24).view(-1, *shape)

    def uniform_rows(self, count: int, size: int) -> Tensor:
        """Draw at once what `count` calls of `uniform(size)` would."""
        return self.uniform(count, size + size % 2)[..., :size]

    def signs(self, count: int, *shape: int) -> Tensor:
        """`count` patterns of +1 and -1. They come out the same if drawn a few at a time."""
        size = math.prod(shape)
        octets = self._words(count * -(-size // 64)).view(torch.uint8)
        signs = _sign_table(octets.device).index_select(0, octets.flatten().int()).view(torch.int8)
        return signs.float().view(len(octets), count, -1)[..., :size].view(len(octets), count, *shape)

    def normal(self, *shape: int) -> Tensor:
        return self.uniform(*shape).mul_(2).sub_(1 - 2.0**-24).erfinv_().mul_(math.sqrt(2))
