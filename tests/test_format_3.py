"""Results have a schema of their own, and a run goes on without the search's scratch state."""

import json
from dataclasses import replace

import pytest
import stored_cases
import torch
from helpers import Failing

import jostle
from jostle.runs.store import files
from jostle.runs.store.schema import ShardFacts


def rewrite(path, change):
    file = files.read_tensors(path)
    files.write_tensors(path, *change(file.tensors, files.decoded(path, file.facts, ShardFacts)))


def test_no_tuning_number_is_stored(tmp_path):
    model, data, keywords = stored_cases.images()
    jostle.evaluate(model, *data, **keywords, out=tmp_path)
    stored = json.loads((tmp_path / "run.json").read_text())
    assert stored["format_version"] == 3 and stored["inputs"]["name"] == "pictures"
    assert not stored.keys() & {"schedule", "thresholds"}


def test_a_stopped_run_keeps_its_work_without_its_scratch_state(tmp_path):
    model, data, keywords = stored_cases.stopped()
    whole, resumed = Failing(model), Failing(model)
    expected = jostle.evaluate(whole, *data, **keywords)
    with pytest.raises(jostle.ModelError):
        jostle.evaluate(Failing(model, whole.rows - 100), *data, **keywords, out=tmp_path)

    def from_another_version(tensors, facts):
        radii = [replace(radius, measured=radius.measured | {"NoLongerMeasured": {"a": 1}}) for radius in facts.radii]
        results = {name: values for name, values in tensors.items() if not name.startswith("scratch/")}
        assert len(results) < len(tensors)
        return results, replace(facts, radii=radii, scratch={"laid out": "otherwise"})

    for path in tmp_path.glob("shards/0*.safetensors"):
        rewrite(path, from_another_version)
    report = jostle.evaluate(resumed, *data, **keywords, out=tmp_path)
    assert torch.equal(report.robust, expected.robust) and report.verdict == expected.verdict
    assert resumed.rows < whole.rows / 4


def test_a_shard_without_a_result_is_damaged(tmp_path):
    model, data, keywords = stored_cases.images()
    jostle.evaluate(model, *data, **keywords, out=tmp_path)
    rewrite(
        tmp_path / "shards/000000.safetensors",
        lambda tensors, facts: ({k: v for k, v in tensors.items() if k != "status"}, facts),
    )
    with pytest.raises(jostle.InputError, match="no tensor status"):
        jostle.load(tmp_path)
