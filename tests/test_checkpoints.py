"""Torch models as they are saved: each form gives the network that was saved, or one line that says what to do."""

import argparse
import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from torch import nn

import jostle
from jostle.cli import main
from jostle.cli.parsing import parse
from jostle.domains.pictures.files import open_folder
from jostle.models.loading import as_model, load_model
from jostle.models.options import LoadOptions

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

NETS = """
from torch import nn

class Net(nn.Module):
    def __init__(self, width=8, activation="ReLU"):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(6, width), nn.BatchNorm1d(width), getattr(nn, activation)())
        self.head = nn.Linear(width, 3)

    def forward(self, x):
        return self.head(self.body(x - 0.5))
"""
exec(NETS, _defined := {})
Net = _defined["Net"]
X = torch.rand(12, 6, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    Path("nets.py").write_text(NETS)
    return Net().eval()


def prefixed(prefix, module):
    return {prefix + name: value for name, value in module.state_dict().items()}


def loaded(model="nets.py:Net", weights="w.pt", **options):
    return load_model(model, LoadOptions(weights=weights, **options), None).model.eval()


class Touches:
    def __reduce__(self):
        return shutil.copy, ("nets.py", "touched")


SAVED = {
    "plain": lambda net: net.state_dict(),
    "data parallel": lambda net: prefixed("module.", net),
    "compiled inside": lambda net: {k.replace("body.", "body._orig_mod."): v for k, v in net.state_dict().items()},
    "without counters": lambda net: {k: v for k, v in net.state_dict().items() if "tracked" not in k},
    "a training loop's": lambda net: {
        "model": prefixed("module._orig_mod.", net),
        "best": torch.tensor(0.9),
        "optimizer": {"state": {0: {"step": torch.tensor(1)}}},
        "args": argparse.Namespace(data=Path("data"), rate=np.float64(0.1)),
    },
    "lightning's": lambda net: {"state_dict": prefixed("model.", net), "hyper_parameters": {"rate": 0.1}},
    "with code to run": lambda net: {"net": net.state_dict(), "hook": Touches()},
}


@pytest.mark.parametrize("form", SAVED)
def test_the_usual_wrappers_and_prefixes(net, form):
    torch.save(SAVED[form](net), "w.pt")
    safe = torch.serialization.get_safe_globals()
    assert torch.equal(loaded()(X), net(X))
    assert not Path("touched").exists() and set(torch.serialization.get_safe_globals()) == set(safe)


def test_safetensors_the_old_format_and_a_model_that_wraps_the_saved_one(net):
    safetensors.torch.save_file(net.state_dict(), "w.safetensors")
    torch.save(net.state_dict(), "old.pth", _use_new_zipfile_serialization=False)
    for weights in ("w.safetensors", "old.pth", net.state_dict()):
        assert torch.equal(loaded(weights=weights)(X), net(X))
    assert torch.equal(loaded(lambda: nn.Sequential(Net()), "old.pth")(X), net(X))


def test_a_part_is_asked_for_and_then_taken(net):
    averaged = Net().eval()
    torch.save({"model": net.state_dict(), "ema": averaged.state_dict()}, "two.pt")
    torch.save({"state_dict": prefixed("net.", net) | {"loss.weight": torch.ones(3)}}, "loss.ckpt")
    with pytest.raises(jostle.InputError, match="several networks that fit: model, ema"):
        loaded(weights="two.pt")
    with pytest.raises(jostle.InputError, match=r"also holds loss.weight.*--weights loss.ckpt:state_dict.net$"):
        loaded(weights="loss.ckpt")
    assert torch.equal(loaded(weights="two.pt:ema")(X), averaged(X))
    assert torch.equal(loaded(weights="loss.ckpt:state_dict.net")(X), net(X))


def test_saved_hyperparameters_build_the_model_unless_others_are_given():
    net = Net(5, "Tanh").eval()
    torch.save({"state_dict": net.state_dict(), "hyper_parameters": {"width": 5, "activation": "Tanh"}}, "w.pt")
    assert torch.equal(loaded()(X), net(X))
    assert isinstance(loaded(model_args={"activation": "ELU"}).body[2], nn.ELU)
    torch.save({"state_dict": net.state_dict(), "hyper_parameters": {"width": 5, "activation": nn.Tanh()}}, "w.pt")
    with pytest.raises(jostle.InputError, match="--model-args activation=VALUE"):
        loaded()
    torch.save({"state_dict": net.state_dict(), "hyper_parameters": argparse.Namespace(width=5)}, "w.pt")
    with pytest.raises(jostle.InputError, match="its hyperparameters"):
        loaded()
    torch.save({"state_dict": net.state_dict(), "hyper_parameters": {"activation": Path("a/Tanh")}}, "w.pt")
    assert torch.equal(loaded(lambda activation: Net(5, activation.name))(X), net(X))


def test_the_callers_module_and_generator_are_left_as_found(net):
    blank = Net()
    before, generator = blank.head.weight.clone(), torch.get_rng_state()
    expected = jostle.attack(net, X, eps=0.2, budget=20).adversarial
    for given in (blank, Net):
        assert torch.equal(jostle.attack(given, X, eps=0.2, budget=20, weights=net.state_dict()).adversarial, expected)
    assert torch.equal(blank.head.weight, before) and torch.equal(torch.get_rng_state(), generator)


def test_a_checkpoint_is_evaluated_verified_and_told_from_another(capsys):
    net = Net(5).eval()
    torch.save({"state_dict": prefixed("model.", net)}, "best.ckpt")
    torch.save(Net(5).state_dict(), "other.pt")
    np.savez("test.npz", x=X, y=net(X).argmax(1))
    model = "nets.py:Net --model-args width=5 --weights"
    evaluate = "test.npz --eps 0.4 --effort quick --out run"
    assert main(f"evaluate {model} best.ckpt {evaluate}".split()) == 0
    report = json.loads(Path("run/report.json").read_text())
    assert report["clean_accuracy"] == 1 > report["robust_accuracy"]
    assert main(f"verify run {model} best.ckpt".split()) == 0
    assert main(f"evaluate {model} other.pt {evaluate}".split()) == 2 and "the model" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("w.pt", "holds weights (a state dict) and no network"),
        ("w.safetensors", "--weights w.safetensors"),
        ("whole.pt", "whole pickled model"),
        ("cut.pt", "cut short"),
        ("pointer.onnx", "git lfs pull"),
        ("model.h5", "Keras"),
        ("test.npz", "The model comes first"),
        ("nets.py:Net --weights absent.pt", "no file absent.pt"),
        ("nets.py:Net --weights whole.pt", "whole pickled model"),
        ("nets.py:Net --weights refused.pt", "weights_only refuses"),
        ("nets.py:Net --weights short.pt", "it lacks head.bias"),
        ("nets.py:Net --weights long.pt", "the model has no mean"),
        ("nets.py:Net --weights w.pt:ema", "no tensors under ema"),
        ("nets.py:Net --weights w.pt --model-args width=4", "size mismatch for body.0.weight"),
        ("nets.py:Net --weights w.pt --model-args depth=4", "depth"),
        ("nets.py:Net --weights script.pt", "is a TorchScript file"),
        ("script.pt --weights w.pt", "has its own weights"),
        ("script.pt --device nowhere", "The device nowhere"),
    ],
)
def test_what_cannot_be_used_gets_one_line(net, capsys, arguments, words):
    state = net.state_dict()
    np.savez("test.npz", x=X)
    safetensors.torch.save_file(state, "w.safetensors")
    torch.save(state, "w.pt")
    torch.save(net.head, "whole.pt")
    torch.save({"net": state, "hook": os.getcwd}, "refused.pt", _use_new_zipfile_serialization=False)
    torch.save({name: value for name, value in state.items() if name != "head.bias"}, "short.pt")
    torch.save(state | {"mean": torch.ones(6)}, "long.pt")
    torch.jit.trace(net.head, torch.ones(1, 8)).save("script.pt")
    Path("cut.pt").write_bytes(Path("w.pt").read_bytes()[:900])
    Path("pointer.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    Path("model.h5").write_bytes(b"\x89HDF")
    assert main(f"evaluate {arguments} test.npz --eps 0.1".split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line and not Path("touched").exists()


def test_constructor_arguments_as_they_are_typed():
    typed = "n=10,layers=[2, 2], arch=res-net bias=false,size=(3,4),scale=1e-3"
    found = parse(["verify", "run", "m", "--model-args", typed])[1]["model_args"]
    assert found == {"n": 10, "layers": [2, 2], "arch": "res-net", "bias": False, "size": (3, 4), "scale": 0.001}


@pytest.mark.parametrize("form", ["scripted in training mode", "frozen"])
def test_torchscript_gives_the_modules_figure(net, form):
    module = nn.Sequential(net.body, nn.Dropout(), net.head)
    script = (
        torch.jit.script(module.train()) if "training" in form else torch.jit.freeze(torch.jit.script(module.eval()))
    )
    script.save("script.pt")
    expected = jostle.attack(module, X, eps=0.3, method="apgd", budget=20)
    found = jostle.attack(pickle.loads(pickle.dumps(as_model("script.pt"))), X, eps=0.3, method="apgd", budget=20)
    assert expected.success.any() and torch.equal(found.success, expected.success)


def test_a_function_gets_tensors_on_the_device(net):
    seen = []

    def function(batch):
        seen.append(batch.device.type)
        return net(batch)

    assert jostle.attack(function, X.numpy(), eps=0.4, budget=30, device="cpu").success.any()
    with pytest.raises(RuntimeError):  # meta stands in for a GPU, and holds no values
        jostle.attack(function, X, eps=0.4, budget=30, device="meta")
    assert seen[0] == "cpu" and seen[-1] == "meta"


def test_hub_architectures_take_weights_and_keep_their_preprocessing(monkeypatch):
    import timm
    import torchvision

    monkeypatch.setattr(torch.hub, "download_url_to_file", lambda *_, **__: pytest.fail("nothing is downloaded"))
    monkeypatch.setenv("TORCH_HOME", "home")
    Path("photos").mkdir()
    Path("home/hub/checkpoints").mkdir(parents=True)
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 71, 3), np.uint8))
    image.save("photos/a.png")
    net, published = torchvision.models.squeezenet1_1().eval(), torchvision.models.SqueezeNet1_1_Weights.DEFAULT
    torch.save(net.state_dict(), file := f"home/hub/checkpoints/{Path(published.url).name}")
    for model in (loaded("torchvision:squeezenet1_1", None), loaded("torchvision:SqueezeNet1_1.imagenet1k_v1", file)):
        pixels = open_folder(Path("photos"), model.card, None).read(0, 1)
        assert torch.allclose(model.cpu()(pixels), net(published.transforms()(image)[None]), atol=1e-5)
        assert (model.card.names[0], model.card.synsets[0]) == ("tench", "n01440764")
    tuned = timm.create_model("test_resnet", num_classes=2)
    model = loaded("timm:test_resnet", tuned.state_dict(), model_args={"num_classes": 2})
    assert torch.equal(model.net.fc.weight.cpu(), tuned.fc.weight) and not model.card.names
