import math
import pickle
import sys
from itertools import pairwise
from pathlib import Path

import pytest
import ray_cluster
import torch
from conftest import USUAL_SIZES
from helpers import linear_case
from mock_server import serving
from ray import cloudpickle
from ray_mock import MockRay
from text_helpers import KINDS, TEXTS, spam_filter
from torch import nn

import jostle
from jostle import sizes
from jostle.runs.cluster import Cluster


@pytest.mark.skipif(not ray_cluster.available(), reason="needs `unshare` and `ip`, to keep Ray on loopback")
def test_a_cluster_gives_the_same_result_though_a_worker_is_killed(tmp_path, monkeypatch):
    ray_cluster.run_isolated(Path(__file__).with_name("ray_program.py"), tmp_path)
    monkeypatch.setattr(sizes, "_CPU", USUAL_SIZES)
    model, x, y = linear_case(count=400)
    assert (tmp_path / "killed").exists() and len(list(tmp_path.glob("worker-*"))) >= 3
    for name, as_given in (("python", model.forward), ("command", model)):
        spread, alone = jostle.load(tmp_path / name), jostle.evaluate(as_given, x, y, eps=0.02, effort="quick")
        assert torch.equal(spread.robust, alone.robust) and torch.equal(spread.adversarial, alone.adversarial)


@pytest.mark.parametrize("address", ["local", True, "", "plugin://new"])
def test_no_cluster_is_ever_started(address, monkeypatch):
    monkeypatch.setattr("ray.init", lambda *args, **kwargs: pytest.fail("ray.init was called"))
    with pytest.raises(jostle.InputError, match="never starts"):
        jostle.evaluate(*linear_case(), eps=0.02, ray=address)


@pytest.mark.parametrize("variable", ["local", " local ", "plugin://new"])
def test_auto_starts_no_cluster_either(variable, monkeypatch):
    monkeypatch.setattr("ray.init", lambda *args, **kwargs: pytest.fail("ray.init was called"))
    monkeypatch.setenv("RAY_ADDRESS", variable)
    with pytest.raises(jostle.InputError, match="never starts"):
        jostle.evaluate(*linear_case(), eps=0.02, ray="auto")


@pytest.fixture
def ray(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", MockRay(CPU=2))
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    return sys.modules["ray"]


def test_proofs_are_made_on_the_workers(ray):
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 3)), torch.randn(20, 4).sigmoid()
    there, here = (jostle.evaluate(model, x, eps=0.1, effort="quick", prove=True, ray=on) for on in (True, False))
    assert there.proved.any() and torch.equal(there.proved, here.proved)


def test_patches_are_found_on_the_workers_as_they_are_here(ray):
    model, x, y = linear_case()
    here, there = (jostle.evaluate(model, x, y, threat={"patch": 1}, effort="quick", ray=on) for on in (False, True))
    assert torch.equal(here.adversarial, there.adversarial) and not there.robust.all()


def test_a_lost_node_stops_a_run_that_resumes(ray, tmp_path):
    case, settings = linear_case(count=300), {"eps": 0.02, "effort": "quick"}
    ray.replies_left = 3  # two actors load the model, and one shard is finished
    with pytest.raises(jostle.ModelError, match=r"node .* was lost"):
        jostle.evaluate(*case, ray=True, out=tmp_path, **settings)
    assert jostle.load(tmp_path).verdict == "inconclusive"
    ray.replies_left = math.inf
    resumed = jostle.evaluate(*case, ray=True, out=tmp_path, **settings)
    assert torch.equal(resumed.adversarial, jostle.evaluate(*case, **settings).adversarial)


@pytest.mark.parametrize(
    ("resources", "count", "size"),
    [({"CPU": 8}, 4000, 16), ({"CPU": 8, "GPU": 2}, 4000, 445), ({"CPU": 8, "GPU": 8}, 400, 50)],
)
def test_shards_are_sized_for_the_workers(resources, count, size):
    starts = Cluster(MockRay(**resources)).shard_starts(nn.Linear(1, 2), count, values=3 * 224 * 224)
    assert max(stop - start for start, stop in pairwise(starts)) == size and starts[-1] == count


@pytest.mark.parametrize("spoil", [nn.utils.parametrizations.spectral_norm, torch.jit.script])
def test_a_module_that_cannot_be_pickled_is_named(ray, spoil):
    ray.cloudpickle = cloudpickle
    with pytest.raises(jostle.InputError, match=r"(?s)cannot be pickled.*torch\.export"):
        jostle.evaluate(spoil(nn.Linear(4, 2)), torch.rand(8, 4), eps=0.02, ray=True)


def test_a_worker_without_the_token_is_found_before_any_query(ray, monkeypatch):
    monkeypatch.setenv("JOSTLE_TOKEN", "s3cret")
    ray.on_worker = lambda: monkeypatch.delenv("JOSTLE_TOKEN", raising=False)
    with serving(model=None) as server, pytest.raises(jostle.InputError, match="worker has no JOSTLE_TOKEN"):
        jostle.evaluate(server.url, torch.rand(8, 4), eps=0.02, ray=True)
    assert not server.seen and b"s3cret" not in pickle.dumps(ray.stored)


def test_texts_are_searched_on_the_workers(ray):
    there, here = (jostle.evaluate(spam_filter(), TEXTS, KINDS, threat={"typos": 1}, ray=on) for on in (True, False))
    assert there.proved.any() and there.adversarial == here.adversarial != TEXTS
