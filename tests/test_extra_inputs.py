"""Each row reaches the model with its own input's extra values, on every path."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import jostle
from jostle.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

COUNT = 10
X = torch.full((COUNT, 4), 0.5)  # the inputs are alike, so only the extra ones tell them apart
LEAD = torch.linspace(0.05, 0.95, COUNT)
MASK = torch.ones(COUNT, 4, dtype=torch.long)
MASK[0] = 0
EXTRA, Y = {"lead": LEAD, "mask": MASK}, torch.zeros(COUNT, dtype=torch.long)
ROBUST = ((0.125 * MASK.sum(1)) < LEAD).tolist()


class Model(nn.Module):
    def forward(self, x, lead, mask):
        return torch.stack([lead, ((x - 0.5) * mask).sum(1)], 1)


class Hiding(Model):
    def forward(self, x, lead, mask):
        return super().forward((x * 16).round() / 16, lead, mask)


def sealed(x, mask, lead):
    return np.stack([lead, ((x - 0.5) * mask).sum(1)], 1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("model", "x", "more"),
    [(Model(), X, {}), (Hiding(), X, {}), (sealed, X.numpy(), {}), (sealed, X.numpy(), {"surrogate": Model()})],
    ids=["gradient", "bpda", "scores", "surrogate"],
)
def test_exactly_the_weak_inputs_are_broken(model, x, more):
    report = jostle.evaluate(model, x, Y, eps=0.125, extra_inputs=EXTRA, budget=300, batch_size=7, out="run", **more)
    assert report.robust.tolist() == ROBUST
    assert jostle.verify("run", model).confirmed == [1, 2, 3, 4]


@pytest.mark.parametrize("file", ["fixed.onnx", "free.onnx", "m.pt2", "script.pt"])
def test_saved_models_keep_their_gradient(file):
    example, names = (X[:3], LEAD[:3], MASK[:3]), ["x", "lead", "mask"]
    if file.endswith(".onnx"):
        axes = {name: {0: "n"} for name in names if "free" in file}
        torch.onnx.export(Model(), example, file, input_names=names, dynamic_axes=axes, dynamo=False)
    elif file.endswith(".pt2"):
        torch.export.save(torch.export.export(Model(), example[:2], {"mask": example[2]}), file)
    else:
        torch.jit.trace(Model(), example).save(file)
    np.savez("test.npz", x=X, y=Y, mask=MASK)
    np.save("lead.npy", LEAD.double())
    options = "--extra-inputs mask,lead=lead.npy --eps 0.125 --budget 300 --out run"
    assert main(f"evaluate {file} test.npz {options}".split()) == 0
    report = jostle.load("run")
    assert report.robust.tolist() == ROBUST and report.pgd_accuracy == pytest.approx(0.6)
    assert main(["verify", "run", file]) == 0


def test_they_follow_a_dataset_its_shards_and_a_sample(monkeypatch):
    class Items(torch.utils.data.Dataset):
        def __len__(self):
            return COUNT

        def __getitem__(self, n):
            return {"x": X[n], "y": 0, "lead": LEAD[n], "mask": MASK[n]}

    names = ["lead", "mask"]
    assert (~jostle.attack(Model(), Items(), eps=0.125, extra_inputs=names, budget=60).success).tolist() == ROBUST
    monkeypatch.setattr("jostle.runs.evaluation.shard_starts", lambda model, count, *_: [0, 2, count])
    report = jostle.evaluate(Model(), Items(), eps=0.125, extra_inputs=names, limit=7, budget=300, prove=True)
    assert report.robust.tolist() == [ROBUST[place] for place in report.settings["sample"]]
    assert report.proved_accuracy is None  # no prover covers them


def test_other_values_and_a_lost_copy_are_noticed():
    jostle.evaluate(Model(), X, Y, eps=0, extra_inputs=EXTRA, out="run")
    jostle.evaluate(Model(), X, Y, eps=0, extra_inputs=dict(reversed(EXTRA.items())), out="run")
    with pytest.raises(jostle.InputError, match="What changed: the extra inputs"):
        jostle.evaluate(Model(), X, Y, eps=0, extra_inputs=EXTRA | {"mask": 1 - MASK}, out="run")
    Path("run/shards/extra-inputs.safetensors").unlink()
    with pytest.raises(jostle.InputError, match="missing"):
        jostle.verify("run", Model())


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        (EXTRA | {"lead": LEAD[1:]}, "10 rows"),
        ([LEAD], "names"),
        (["lead"], "no named arrays"),
        (None, "--extra-inputs"),
    ],
)
def test_bad_ones_are_refused(extra, words):
    with pytest.raises((jostle.InputError, jostle.ModelError), match=words):
        jostle.attack(Model(), X, eps=0.1, extra_inputs=extra)
