"""Checkpoints as training scripts really write them: the right network is loaded, or the user is asked which."""

import argparse
import collections
import json
import shutil
import warnings
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel

import jostle
from jostle.models.loading import load_model
from jostle.models.options import LoadOptions

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

X = torch.rand(5, 4, generator=torch.Generator().manual_seed(0))


def build():
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 4)).eval()


@pytest.fixture(autouse=True)
def net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    return build()


def answers(weights="w.pt", builder=build):
    return load_model(builder, LoadOptions(weights=weights), None).model.eval()(X)


def prefixed(prefix, module):
    return {prefix + name: value for name, value in module.state_dict().items()}


class Config(dict):
    def __init__(self, **values):
        super().__init__(values)
        self.frozen = True


class History(list):
    pass


class Average:
    def __init__(self, module):
        self.shadow = [parameter.detach() for parameter in module.parameters()]


class CopiesAFile:
    def __reduce__(self):
        return shutil.copy, ("w.pt", "copied")


def adam_after_a_step(module):
    optimizer = torch.optim.Adam(module.parameters(), lr=0)
    module(X).sum().backward()
    optimizer.step()
    return optimizer


ONE_NETWORK = {
    "in a list": lambda net: {"state_dict": [net.state_dict()], "epoch": 3},
    "in a tuple, as the whole file": lambda net: (net.state_dict(), adam_after_a_step(net).state_dict(), 3),
    "beside an optimizer object": lambda net: {"net": net.state_dict(), "optimizer": adam_after_a_step(net)},
    "under two prefixes": lambda net: prefixed("module.model.", net) | prefixed("module.attacker.model.", net),
    "with one part parallel": lambda net: {k.replace("0.", "0.module."): v for k, v in net.state_dict().items()},
    "saved twice": lambda net: {"last": net.state_dict(), "best": prefixed("module.", net)},
    "beside another kind": lambda net: {"a": nn.Linear(4, 9).state_dict(), "b": net.state_dict()},
    "averaged": lambda net: AveragedModel(net).state_dict(),
    "in a dict subclass": lambda net: Config(model=net.state_dict(), rate=0.1),
    "beside other objects": lambda net: {
        "model": net.state_dict(),
        "args": argparse.Namespace(config=Config(depth=2, inner=Config(width=3)), hook=CopiesAFile()),
        "losses": collections.defaultdict(list, train=[1.0]),
        "recent": collections.deque([1, 2], maxlen=5),
        "history": History([0.5, 0.4]),
        "empty": Config(),
    },
}


@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "before torch 1.6"])
@pytest.mark.parametrize("form", ONE_NETWORK)
def test_the_one_network_is_found(net, form, zipped):
    torch.save(ONE_NETWORK[form](net), "w.pt", _use_new_zipfile_serialization=zipped)
    assert torch.equal(answers(), net(X))
    assert not Path("copied").exists()


AVERAGES = {
    "AveragedModel": lambda other: AveragedModel(other).state_dict(),
    "with a spare key": lambda other: other.state_dict() | {"decay": torch.tensor(0.99)},
    "under a prefix": lambda other: prefixed("ema_model.", other) | {"step": torch.tensor(9)},
    "parameters alone": lambda other: dict(other.named_parameters()),
    "the head alone": lambda other: dict(other[3].named_parameters()),
    "a list": lambda other: {"decay": 0.99, "shadow_params": list(other.parameters())},
    "an object": Average,
}


@pytest.mark.parametrize("form", AVERAGES)
def test_a_moving_average_in_any_form_is_asked_about(net, form):
    torch.save({"model": net.state_dict(), "model_ema": AVERAGES[form](build())}, "w.pt")
    with pytest.raises(jostle.InputError, match=r"model_ema.*--weights w.pt:model$"):
        answers()
    assert torch.equal(answers("w.pt:model"), net(X))


def test_the_network_that_is_named_is_taken(net):
    other = build()
    for saved, part in [
        ({"model": net.state_dict(), "ema": AveragedModel(other).state_dict()}, "ema"),
        ({"nets": [net.state_dict(), other.state_dict()]}, "nets.1"),
        ({"old": [net.state_dict()], "new": [other.state_dict()]}, "new"),
        ({"state_dict": prefixed("model.", net) | prefixed("twin.module.", other)}, "state_dict.twin"),
        (other.state_dict(), "."),
    ]:
        torch.save(saved, "w.pt")
        assert torch.equal(answers(f"w.pt:{part}"), other(X))
        if part != ".":
            with pytest.raises(jostle.InputError, match="several networks"):
                answers()


def test_a_network_of_another_name_and_form_is_asked_about(net):
    torch.save({"run": {"model": net.state_dict(), "best": list(build().parameters())}}, "w.pt")
    for weights in ("w.pt", "w.pt:run"):
        with pytest.raises(jostle.InputError, match=r"run\.best may be another"):
            answers(weights)


def test_a_normaliser_beside_the_network_is_not_dropped_in_silence(net):
    copies = prefixed("module.model.", net) | prefixed("module.attacker.model.", net)
    torch.save({"model": copies | {"module.normalizer.mean": torch.ones(4)}}, "w.pt")
    with pytest.raises(jostle.InputError, match=r"also holds module.normalizer.mean.*w.pt:model.module.model$"):
        answers()
    assert torch.equal(answers("w.pt:model.module.model"), net(X))


@pytest.mark.parametrize(("suffix", "save"), [("safetensors", safetensors.torch.save_file), ("bin", torch.save)])
def test_shards(net, suffix, save):
    state, index = net.state_dict(), f"model.{suffix}.index.json"
    files = {key: f"model-{key[0]}.{suffix}" for key in state}
    for file in set(files.values()):
        save({key: state[key] for key in state if files[key] == file}, file)
    Path(index).write_text(json.dumps({"weight_map": files}))
    assert torch.equal(answers(index), net(X))
    with pytest.raises(jostle.InputError, match="and no network"):
        load_model(index, LoadOptions(), None)
    Path(f"model-3.{suffix}").unlink()
    with pytest.raises(jostle.InputError, match=f"the shard model-3.{suffix}, which is not beside it"):
        answers(index)


def test_tied_weights(net):
    def tied():
        module = build()
        module[3].weight = module[0].weight
        return module

    saved = tied()
    safetensors.torch.save_model(saved, "w.safetensors")
    assert torch.equal(answers("w.safetensors", tied), saved(X))
    with pytest.raises(jostle.InputError, match="it lacks"):
        answers("w.safetensors")
    with pytest.raises(jostle.InputError, match=r"0\.weight and 3\.weight, which the model ties"):
        answers(net.state_dict(), tied)


def test_keys_that_a_layer_renames_as_it_loads():
    def normalised(norm=nn.utils.parametrizations.weight_norm):
        return nn.Sequential(norm(nn.Linear(4, 3)), nn.BatchNorm1d(3)).eval()

    old, other = normalised(nn.utils.weight_norm), normalised(nn.utils.weight_norm)
    assert torch.allclose(answers({"net": prefixed("module.", old)}, normalised), old(X))
    with pytest.raises(jostle.InputError, match="b may be another"):
        answers({"a": old.state_dict(), "b": other.state_dict()}, normalised)


def test_a_module_that_lets_keys_be_missing_is_not_left_with_random_weights(net):
    class Lenient(nn.Sequential):
        def load_state_dict(self, state, strict=True):
            return super().load_state_dict(state, strict=False)

    short = {key: value for key, value in net.state_dict().items() if key != "3.bias"}
    with pytest.raises(jostle.InputError, match=r"it lacks 3\.bias"):
        answers(short, lambda: Lenient(*build()))


def test_a_frozen_torchscript_file_takes_its_weights_to_the_device():
    """The meta device stands in for a GPU."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.jit.freeze(torch.jit.script(nn.Linear(4, 3, bias=False).eval())).save("frozen.pt")
    model = load_model("frozen.pt", LoadOptions(device="meta"), None).model
    constants = model.script.code_with_constants[1].const_mapping.values()
    assert {one.device.type for one in constants if isinstance(one, torch.Tensor)} == {"meta"}
