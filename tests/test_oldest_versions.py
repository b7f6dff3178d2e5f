"""What Python 3.10 and torch 2.4 lack is not relied on. `make test-oldest` runs these with the real ones."""

from types import SimpleNamespace

import msgspec
import pytest
import torch
import torch.nn.functional as F
from helpers import linear_case
from torch.overrides import TorchFunctionMode

import jostle
from jostle.domains.tables.rules.terms import Term
from jostle.models.adapters.onnx.in_torch.attention import OPERATORS
from jostle.spaces.rounding import next_after


class OldCuda(TorchFunctionMode):
    """Refuses what torch 2.4 refuses on CUDA."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords = keywords or {}
        if "nextafter" in getattr(function, "__name__", "") and arguments[0].dtype == torch.float16:
            raise RuntimeError("\"nextafter_cuda\" not implemented for 'Half'")
        if "enable_gqa" in keywords:
            raise TypeError("scaled_dot_product_attention() got an unexpected keyword argument 'enable_gqa'")
        return function(*arguments, **keywords)


def test_a_rule_is_read_back_from_json():
    rule = Term("<=", (Term("column", column=0), Term("number", values=(1.0,))))
    assert msgspec.json.decode(msgspec.json.encode(rule), type=Term) == rule


@pytest.mark.parametrize("toward", [-torch.inf, -1.0, 0.0, 0.3, torch.inf, torch.nan])
def test_every_float16_has_the_right_neighbour(toward):
    values = torch.arange(-(2**15), 2**15).short().view(torch.float16)
    target = torch.full_like(values, toward)
    with OldCuda():
        found = next_after(values, target)
    torch.testing.assert_close(found, values.nextafter(target), rtol=0, atol=0, equal_nan=True)


def test_float16_inputs_are_searched_without_nextafter():
    model, x, y = linear_case(shape=(8,), count=20)
    with OldCuda():
        result = jostle.attack(model, x.half(), y, eps=0.1, budget=20)
        with pytest.raises(jostle.InputError, match="could not move"):
            jostle.evaluate(model, x.half(), y, eps=1e-4)
    assert 0.09 < (result.adversarial.double() - x.half().double()).abs().max() <= 0.1


def test_heads_share_their_keys_without_enable_gqa():
    generator = torch.Generator().manual_seed(0)
    query, key, value = (torch.randn(2, heads, 3, 5, generator=generator) for heads in (4, 2, 2))
    with OldCuda():
        found = OPERATORS["Attention"](SimpleNamespace(get={}.get), query, key, value)
    for head in range(4):
        expected = F.scaled_dot_product_attention(query[:, head], key[:, head // 2], value[:, head // 2])
        torch.testing.assert_close(found[:, head], expected)
