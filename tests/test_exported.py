"""torch.export files: several outputs, and other devices. `meta` stands in for a GPU."""

import pickle

import pytest
import torch
from torch import nn

from jostle.cli import main
from jostle.models.adapters.torch_files import Exported
from jostle.models.oracle import device_of

X = torch.linspace(0, 1, 28).view(7, 4)


class Net(nn.Module):
    def __init__(self, reply):
        super().__init__()
        self.layer, self.reply = nn.Linear(4, 3), reply

    def forward(self, x):
        return self.reply(x, self.layer(x) + torch.arange(3, device=x.device))


def exported(net, folder, batch=3):
    torch.export.save(torch.export.export(net, (X[:batch].clone(),)), folder / "net.pt2")
    return Exported(folder / "net.pt2")


@pytest.mark.parametrize("batch", [1, 3, 7])
@pytest.mark.parametrize("reply", [lambda x, z: (2 * x, z), lambda x, z: {"features": 2 * x, "scores": z}])
def test_every_output_is_handed_on(tmp_path, reply, batch):
    net = Net(reply)
    torch.testing.assert_close(exported(net, tmp_path, batch)(X), net(X))


def test_a_loss_stays_a_scalar(tmp_path):
    loss, scores = exported(Net(lambda x, z: (z.sum(), z)), tmp_path)(X)
    assert (loss.shape, scores.shape) == ((), (7, 3))


def test_a_squeezed_batch_axis_is_put_back(tmp_path):
    net = Net(lambda x, z: z.squeeze())
    torch.testing.assert_close(exported(net, tmp_path, 1)(X), net(X))


@pytest.mark.parametrize("pickled", [False, True])
def test_devices_written_into_the_graph_move_too(tmp_path, pickled):
    model = exported(Net(lambda x, z: z), tmp_path)
    model = pickle.loads(pickle.dumps(model)) if pickled else model
    nn.Sequential(model).to("meta")
    assert device_of(model).type == model(X.to("meta")).device.type == "meta"


def test_mps_is_refused(tmp_path, capsys):
    exported(Net(lambda x, z: z), tmp_path)
    assert main(["evaluate", str(tmp_path / "net.pt2"), str(tmp_path), "--eps", "0.1", "--device", "mps"]) == 2
    assert "float64" in capsys.readouterr().err
