"""The device decides onnxruntime's provider. Its CUDA provider is a mock here, which computes on the CPU."""

import pickle
from types import SimpleNamespace

import onnxruntime
import pandas as pd
import pytest
from onnx_helpers import built, node, noise

import jostle
from jostle.models.adapters.onnx.model import Onnx

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
X, QUICK = noise(3, 4), {"eps": 0.1, "budget": 5}


@pytest.fixture
def file(tmp_path):
    return built(tmp_path, [node("Tanh")], ["rows", 4])


@pytest.fixture
def runtime(monkeypatch):
    """`used` collects the first provider of each session that is run."""
    mock = SimpleNamespace(available=[CUDA, CPU], starts=True, used=[])

    class Session(onnxruntime.InferenceSession):
        def __init__(self, path, options, providers):
            super().__init__(path, options, [CPU])
            self.asked = providers

        def get_providers(self):
            return [one if isinstance(one, str) else one[0] for one in self.asked] if mock.starts else [CPU]

        def run(self, *arguments):
            mock.used.append(self.asked[0])
            return super().run(*arguments)

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: mock.available)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    return mock


@pytest.mark.parametrize(
    ("device", "provider"), [(None, CPU), ("cpu", CPU), ("cuda", CUDA), ("cuda:1", (CUDA, {"device_id": 1}))]
)
def test_the_provider_is_the_one_asked_for(file, runtime, tmp_path, device, provider):
    jostle.evaluate(file, X, eps=0.5, budget=20, effort="quick", device=device, out=tmp_path / "run")
    assert jostle.verify(tmp_path / "run", file, device=device).confirmed
    assert runtime.used == [provider] * len(runtime.used) != []


def test_a_table_goes_to_the_device_too(file, runtime):
    table = pd.DataFrame(X.numpy(), columns=list("abcd"))
    jostle.attack(file, table, X.argmax(1), device="cuda", **QUICK)
    assert set(runtime.used) == {CUDA}


def test_a_copy_for_a_worker_keeps_the_device(file, runtime):
    pickle.loads(pickle.dumps(Onnx(file).on("cuda")))(X.numpy())
    assert runtime.used == [CUDA]


@pytest.mark.parametrize(
    ("device", "state", "message"),
    [
        ("cuda", {"available": [CPU]}, "Install onnxruntime-gpu"),
        ("cuda", {"starts": False}, "could not start its CUDAExecutionProvider"),
        ("mps", {}, "Give cpu, cuda"),
        ("nowhere", {}, "Give cpu, cuda"),
    ],
)
def test_a_device_that_cannot_be_used_is_refused(file, runtime, device, state, message):
    vars(runtime).update(state)
    with pytest.raises(jostle.InputError, match=message):
        jostle.attack(file, X, device=device, **QUICK)
    assert not runtime.used
