"""An embedding is not taken for class scores, and class scores are not taken for an embedding."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import jostle

GENERATOR = torch.Generator().manual_seed(0)
X, WEIGHTS = torch.rand(8, 3, 8, 8, generator=GENERATOR), torch.randn(192, 1024, generator=GENERATOR)
SETTINGS = {"eps": 0.01, "budget": 10}


def wide(columns):
    return lambda x: (x.flatten(1) - 0.5) @ WEIGHTS[:, :columns] / 4


def confident(x):
    """Each input is of a class of its own, among 1,024."""
    return wide(1024)(x) + F.pad((x.flatten(1) - 0.5) @ (X.flatten(1) - 0.5).T, (0, 1016))


@pytest.mark.parametrize("y", [None, [0, 1] * 4])
@pytest.mark.parametrize(
    ("model", "sign"),
    [
        (wide(1024), "1,024 outputs .* usual width"),
        (lambda x: wide(768)(x) + 30 * (torch.arange(768) == 5), "usual width"),
        (lambda x: F.normalize(wide(128)(x)), "length of 1"),
        (lambda x: wide(100)(x).relu(), "ReLU"),
        (lambda x: {"image_embeds": wide(50)(x)}, "named 'image_embeds'"),
    ],
)
def test_an_embedding_is_refused_unless_it_is_asked_for(model, sign, y, tmp_path):
    with pytest.raises(jostle.InputError, match=f"{sign}.*output='logits'"):
        jostle.evaluate(model, X, y, out=tmp_path, **SETTINGS)
    assert len(jostle.evaluate(model, X, y, output="logits", out=tmp_path, **SETTINGS).robust) == len(X)


@pytest.mark.parametrize(
    ("model", "keywords"),
    [
        (wide(1000), {}),
        (wide(256), {}),
        (confident, {}),
        (wide(1024), {"y": wide(1024)(X).argmax(1)}),
        (wide(512), {"class_names": [f"class {n}" for n in range(512)]}),
        (lambda x: wide(512)(x).softmax(1), {}),
        (lambda x: 100 * (4 * wide(200)(x)).double().softmax(1).round(decimals=4), {}),
        (lambda x: wide(10)(x).relu(), {}),
        (lambda x: {"embedding": wide(512)(x), "logits": wide(5)(x)}, {}),
        (wide(512), {"multi_label": True}),
    ],
)
def test_a_classifier_is_evaluated(model, keywords):
    assert jostle.evaluate(model, X, **SETTINGS | keywords).clean_accuracy == 1


def test_a_timm_network_needs_a_head_of_its_own_or_another():
    timm = pytest.importorskip("timm")
    body, x = timm.create_model("test_resnet", num_classes=0), F.interpolate(X, 32)
    with pytest.raises(jostle.InputError, match="no classification head"):
        jostle.evaluate(nn.Sequential(body), x, **SETTINGS)
    assert jostle.evaluate(nn.Sequential(body, nn.Linear(body.num_features, 7)), x, **SETTINGS).clean_accuracy == 1
