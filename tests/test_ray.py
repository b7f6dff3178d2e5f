from pathlib import Path

import pytest
import ray_cluster
import torch
from helpers import linear_case

import jostle


@pytest.mark.skipif(not ray_cluster.available(), reason="needs `unshare` and `ip`, to keep Ray on loopback")
def test_a_cluster_gives_the_same_result_though_a_worker_is_killed(tmp_path):
    ray_cluster.run_isolated(Path(__file__).with_name("ray_program.py"), tmp_path)
    alone = jostle.evaluate(*linear_case(count=400), eps=0.02, effort="quick")
    assert (tmp_path / "killed").exists() and len(list(tmp_path.glob("worker-*"))) >= 3
    for name in ("python", "command"):
        spread = jostle.load(tmp_path / name)
        assert torch.equal(spread.robust, alone.robust) and torch.equal(spread.adversarial, alone.adversarial)


@pytest.mark.parametrize("address", ["local", True])
def test_no_cluster_is_ever_started(address, monkeypatch):
    monkeypatch.setattr("ray.init", lambda *args, **kwargs: pytest.fail("ray.init was called"))
    with pytest.raises(jostle.InputError, match="never starts"):
        jostle.evaluate(*linear_case(), eps=0.02, ray=address)
