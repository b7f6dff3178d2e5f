"""A network is read from its forward pass exactly as it runs, or not at all."""

import cProfile
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.dlpack import from_dlpack, to_dlpack

from jostle.models.options import ModelOptions
from jostle.models.oracle import Oracle
from jostle.proofs.claims import NoProof
from jostle.proofs.networks.reading import read_network

pytestmark = pytest.mark.filterwarnings("ignore")
RANDOM = torch.Generator().manual_seed(0)
WEIGHTS, KERNEL = torch.randn(4, 4, generator=RANDOM), torch.randn(2, 1, 2, 2, generator=RANDOM)
ROWS = torch.rand(3, 4, generator=RANDOM) / 2
TABLE, SHAPE = np.arange(4, dtype=np.float32), torch.tensor([-1, 2, 2])


def hidden(x):
    """This is zero on the rows that are recorded, so it looks just like a constant."""
    return F.relu(x - 0.9) * 100


def read(forward):
    with torch.no_grad():
        return read_network(Oracle(forward, ROWS, ModelOptions()), ROWS)


def into_a_view(x):
    out = x.new_zeros(len(x), 6)
    out[:, 1:5].add_(hidden(x))
    return out


def under_an_earlier_view(x):
    out = torch.ones(len(x), 4)
    view = out.view(-1, 2, 2).transpose(1, 2)
    out[:, ::2] = hidden(x)[:, :2]
    return view.flatten(1)


def through_data(x):
    x.data.clamp_(max=0.9)
    return x


def with_data_replaced(x):
    x.data = hidden(x)
    return x


def into_out(x):
    out = torch.empty(len(x), 4)
    torch.add(x, hidden(x), alpha=2, out=out)
    return out


def with_a_changing_constant(x):
    scale = torch.ones(4)
    first = x * scale
    scale += 1
    return first + hidden(x) * scale


def in_inference_mode(x):
    with torch.inference_mode():
        return F.linear(hidden(x), WEIGHTS).reshape(len(x), 2, 2).flatten(1)


SCRATCH = torch.zeros(8, 4)


def with_scratch_memory(x):
    SCRATCH[: len(x)] = hidden(x)
    return x + SCRATCH[: len(x)]


def scripted(source):
    return torch.jit.CompilationUnit(f"def f(x):\n    {source}\n").f


def pictures(x):
    return F.conv2d(F.pad(x.view(-1, 1, 2, 2), (1, 2, 2, 1), value=0.5), KERNEL)


UNDERSTOOD = {
    "a write into a view": into_a_view,
    "a write under a view": under_an_earlier_view,
    "a write through data": through_data,
    "data that is replaced": with_data_replaced,
    "out=": into_out,
    "a constant that changes": with_a_changing_constant,
    "inference mode": in_inference_mode,
    "scratch memory": with_scratch_memory,
    "a TorchScript function": scripted("return x + torch.relu(x - 0.9) * 100"),
    "a traced module": torch.jit.trace(nn.Sequential(nn.Linear(4, 5), nn.ReLU6(), nn.Linear(5, 2)), ROWS),
    "DataParallel on one device": nn.DataParallel(nn.Linear(4, 3)).cpu() if not torch.cuda.is_available() else hidden,
    "a reshape across the batch": lambda x: (x.reshape(-1, 2) @ WEIGHTS[:2]).relu().reshape(len(x), -1),
    "the batch on another axis": lambda x: (x.T.contiguous() * 2).relu().T,
    "one row at a time": lambda x: torch.cat([hidden(row) @ WEIGHTS for row in x.split(1)]),
    "tokens that are not contiguous": lambda x: F.linear(x.view(-1, 2, 2).mT, WEIGHTS[:, :2], WEIGHTS[0]).flatten(1),
    "a product with a vector": lambda x: torch.stack([x @ WEIGHTS[0], x @ WEIGHTS[1]], 1),
    "constants from Python": lambda x: (x - torch.tensor([1.0, 2, 3, 4])) / torch.from_numpy(TABLE + 1),
    "a shape that is a weight": lambda x: x.reshape(SHAPE.tolist()).flip(1).flatten(1),
    "weights that are worked out": lambda x: x @ (WEIGHTS.tanh() / WEIGHTS.norm().item()),
    "a mean that is spread": lambda x: 1 - x.mean(1, keepdim=True) + x.sum(1)[:, None] * WEIGHTS[0] - x,
    "indices": lambda x: x[:, [3, 0, 0]].flip(1),
    "padding": lambda x: F.pad(x[:, None], (1, 2), mode="reflect")[:, 0],
    "max pooling": lambda x: F.max_pool2d(pictures(x), 3, 2, 1).flatten(1),
    "average pooling": lambda x: F.avg_pool1d(F.adaptive_avg_pool2d(pictures(x), 3).flatten(2), 2).flatten(1),
    "global pooling": lambda x: F.adaptive_avg_pool2d(pictures(x).relu(), 1).flatten(1),
    "several pictures in a row": lambda x: F.conv1d(x.view(-1, 1, 2), KERNEL[:, :, 0], padding=1).view(len(x), -1),
    "a step that is not used": lambda x: [x.tanh() + torch.rand_like(x), hidden(x)][1],
}


@pytest.mark.parametrize("name", UNDERSTOOD)
def test_the_network_answers_as_the_model_does_far_from_the_recorded_rows(name):
    forward, points = UNDERSTOOD[name], 3 * torch.randn(8, 4, generator=torch.Generator().manual_seed(1))
    network = read(forward)
    with torch.no_grad():
        assert torch.allclose(network.values(points.double()).float(), forward(points.clone()), rtol=1e-4, atol=1e-3)


def in_a_new_thread(x):
    out = torch.zeros_like(x)
    thread = threading.Thread(target=lambda: out.copy_(hidden(x)))
    thread.start()
    thread.join()
    return x + out


def through_shared_memory(x):
    out = torch.zeros_like(x)
    array = out.numpy()
    out += hidden(x)
    return x + float(array.sum())


def through_a_capsule(x):
    from_dlpack(to_dlpack(x)).clamp_(max=0.9)
    return x


class Remembering(nn.Module):
    def __init__(self, remember):
        super().__init__()
        self.register_buffer("last", torch.zeros(4))
        self.remember = remember

    def forward(self, x):
        scores = x + self.last
        self.remember(self, hidden(x).sum(0))
        return scores


class Counting:
    calls = 0

    def __call__(self, x):
        self.calls += 1
        return x + 1e-6 * self.calls


NOT_UNDERSTOOD = {
    "is_nonzero": (lambda x: -x if hidden(x).sum().is_nonzero() else x, "decides by them"),
    "bool": (lambda x: -x if hidden(x).any() else x, "decides by them"),
    "item": (lambda x: x + hidden(x).sum().item(), "item"),
    "equal": (lambda x: x if torch.equal(hidden(x), 0 * x) else -x, "equal"),
    "tolist": (lambda x: x + torch.tensor(hidden(x).tolist()), "tolist"),
    "a list of tensors": (lambda x: x + torch.tensor([hidden(x).sum()]), "out of torch"),
    "text": (lambda x: x + len(str(hidden(x).sum())), "out of torch"),
    "a shape that values decide": (lambda x: x + len(x[x > 0.9]), "index"),
    "sizes that values decide": (lambda x: x + len(WEIGHTS.tensor_split(hidden(x).long()[0])[0]), "out of torch"),
    "numpy": (lambda x: x + torch.from_numpy(hidden(x).numpy()), "numpy"),
    "an array": (lambda x: x + torch.as_tensor(np.asarray(hidden(x))), "array"),
    "shared memory": (through_shared_memory, "shared"),
    "DLPack": (lambda x: x + torch.from_dlpack(hidden(x)), "dlpack"),
    "a DLPack capsule": (through_a_capsule, "dlpack"),
    "apply_": (lambda x: x.apply_(lambda value: min(value, 0.9)), "apply"),
    "a branch in TorchScript": (scripted("return -x if bool(x.max() > 0.9) else x"), "decides by them"),
    "tolist in TorchScript": (scripted("a: List[float] = x[0].tolist()\n    return x + float(a[0] > 0.9)"), "tolist"),
    "another thread": (in_a_new_thread, "threads"),
    "a tensor from nowhere": (lambda x: x + torch.frombuffer(bytearray(16), dtype=torch.float32), "unknown origin"),
    "a tensor that was not filled": (lambda x: x + 0 * torch.empty(4), "filled"),
    "state in place": (Remembering(lambda model, values: model.last.copy_(values)), "state"),
    "state that is replaced": (Remembering(lambda model, values: setattr(model, "last", values)), "unknown origin"),
    "state in Python": (Counting(), "from call to call"),
    "noise that is nearly always zero": (lambda x: x + (torch.rand(4) > 1 - 1e-9), "at random"),
    "a branch on the batch's size": (lambda x: x + hidden(x) if len(x) > 1 else x, "size of the batch"),
    "a weight that the batch's size sets": (lambda x: x + hidden(x) * len(x), "size of the batch"),
    "other rows": (lambda x: x + hidden(x).sum(0), "rest of the batch"),
    "a softmax in the middle": (lambda x: x.softmax(1) @ WEIGHTS, "last step"),
    "bits": (lambda x: x.view(torch.int32).float(), "another dtype"),
}


@pytest.mark.parametrize("name", NOT_UNDERSTOOD)
def test_an_incomplete_record_is_refused_with_its_reason(name):
    forward, reason = NOT_UNDERSTOOD[name]
    with pytest.raises(NoProof, match=reason):
        read(forward)


def test_a_thread_that_was_already_running_is_noticed():
    with ThreadPoolExecutor(1) as pool, pytest.raises(NoProof, match="threads"):
        read(lambda x: -x if pool.submit(lambda: bool(hidden(x).any())).result() else x)


def test_one_models_torchscript_does_not_count_against_another():
    NOT_UNDERSTOOD["tolist in TorchScript"][0](ROWS)
    read(hidden)


def test_a_profiler_is_left_running():
    with cProfile.Profile():
        before = sys.getprofile()
        read(hidden)
        assert sys.getprofile() is before
