"""What follows when a model's answer depends a little on its batch, and when older runs are taken up again."""

import pytest
import torch
from stored_cases import no_eps_8_bit

import jostle
from jostle.runs.store import files
from jostle.runs.store.schema import ShardFacts


def test_an_input_that_is_fooled_only_in_a_batch_is_not_robust(tmp_path):
    """The first four get over the boundary only by what a batch adds to their margin, and the last two never do."""
    x = torch.tensor([0.3999] * 4 + [0.45] * 2 + [0.2] * 2)[:, None].double()

    def model(batch):
        margin = batch - 0.5 + 2e-4 * (len(batch) > 1)
        return torch.cat([torch.ones_like(margin), 1 + margin], 1)

    jostle.evaluate(model, x, 0, radii=[0.01, 0.1], effort="quick", budget=300, out=tmp_path)
    report = jostle.load(tmp_path)
    assert report.robust.tolist() == [False] * 6 + [True] * 2
    assert report.by_radius[0]["robust_accuracy"] == 1
    assert [one.inputs for one in report.findings if one.cause == "fooled_in_some_batches"] == [[0, 1, 2, 3]]
    assert jostle.verify(tmp_path, model, batch_size=1).passed


def test_a_run_that_did_not_measure_rounding_resumes_in_other_batches(digits, tmp_path):
    net, x, y = digits

    def model(batch):
        if len(batch) <= 16:
            return net(batch).bfloat16()
        with torch.autocast("cpu", torch.bfloat16):
            return net(batch)

    settings = {"eps": 0.05, "effort": "quick", "budget": 200, "out": tmp_path}
    first = jostle.evaluate(model, x[:20], y[:20], **settings)
    path = tmp_path / "shards" / "000000.safetensors"
    stored = files.read_tensors(path)
    facts = files.decoded(path, stored.facts, ShardFacts)
    facts.model.score_size = facts.model.format_step = facts.model.batch_rounding = 0.0
    files.write_tensors(path, stored.tensors, facts)
    assert torch.equal(jostle.evaluate(model, x[:20], y[:20], batch_size=4, **settings).robust, first.robust)


def test_a_run_that_kept_to_the_grid_says_how_to_go_on(tmp_path):
    model, (x, y), settings = no_eps_8_bit()
    pictures, out = (x * 255).round().byte(), tmp_path / "run"
    first = jostle.evaluate(model, pictures, y, mean=0, std=1, budget=100, out=out, **settings)
    with pytest.raises(jostle.InputError, match="levels=256"):
        jostle.evaluate(model, pictures, y, mean=0, std=1, budget=100, out=out, effort="quick")
    again = jostle.evaluate(model, pictures, y, mean=0, std=1, budget=100, out=out, **settings)
    assert torch.equal(again.queries, first.queries)
