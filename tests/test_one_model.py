"""A result belongs to one model: in a folder, in mid-run, and beside another thread."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import stored_cases
import torch
from helpers import Failing, Linear, causes, linear_case, sealed
from torch import nn

import jostle

MODEL, X, Y = linear_case(shape=(12,), count=24)
SETTINGS = {"eps": 0.03, "effort": "quick", "budget": 400}


def shifted(rows):
    """It gets every clean input right, as the model does."""
    return MODEL(rows) + 0.3 * (MODEL(rows).topk(2).values.diff().abs() < 0.02) * torch.arange(4)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda x: MODEL(x).argmax(1), lambda x: shifted(x).argmax(1)),
        (lambda x: MODEL(x + torch.randn_like(x) / 99), lambda x: Linear((12,), seed=1)(x + torch.randn_like(x) / 99)),
        (lambda x: MODEL(x + torch.randn_like(x) / 99), lambda x: MODEL(x + torch.randn_like(x) / 90)),
    ],
    ids=["labels", "random", "other noise"],
)
def test_another_model_is_refused_and_the_same_one_is_not(first, second, tmp_path):
    whole, again = Failing(first), Failing(first)
    report = jostle.evaluate(whole, X, Y, out=tmp_path, **SETTINGS)
    with pytest.raises(jostle.InputError, match="the model, whose answers differ"):
        jostle.evaluate(second, X, Y, out=tmp_path, **SETTINGS)
    assert jostle.evaluate(again, X, Y, out=tmp_path, **SETTINGS).json() == report.json()
    assert again.rows < whole.rows / 20


def test_a_model_that_cannot_be_recognised_starts_afresh(tmp_path):
    noise = torch.Generator()
    first, second = (
        jostle.evaluate(
            lambda x, m=m: m(x + torch.randn(x.shape, generator=noise) / 99), X, Y, out=tmp_path, **SETTINGS
        )
        for m in (MODEL, Linear((12,), seed=1))
    )
    assert second.robust_accuracy < first.robust_accuracy / 2 and "earlier-1" in str(second)
    assert jostle.load(tmp_path / "earlier-1").json() == first.json()


def zero_the_body(path):
    content = path.read_bytes()
    path.write_bytes(content[:-64] + bytes([1]) * 64)


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), zero_the_body, lambda path: path.write_bytes(b"")])
def test_damage_is_noticed(damage, tmp_path):
    jostle.evaluate(MODEL, X, Y, out=tmp_path, **SETTINGS)
    damage(tmp_path / "shards/000000.safetensors")
    for use in (lambda: jostle.verify(tmp_path, MODEL), lambda: jostle.load(tmp_path).adversarial):
        with pytest.raises(jostle.InputError, match="damaged"):
            use()


@pytest.mark.parametrize("after", [0.02, 0.3, 0.6])
@pytest.mark.parametrize("turn", ["constant", "rescaled", "replayed"])
def test_a_model_that_changes_in_mid_run(turn, after):
    model, x, y = linear_case(shape=(12,), count=140)
    whole, replies = Failing(sealed(model)), []
    jostle.evaluate(whole, x.numpy(), y, **SETTINGS)

    def turning(rows):
        if sum(map(len, replies)) < after * whole.rows:
            replies.append(sealed(model)(rows))
            return replies[-1]
        replayed = np.resize(replies[0][::-1], (len(rows), 4))
        return {"constant": replayed[:1].repeat(len(rows), 0), "rescaled": 3 * sealed(model)(rows)}.get(turn, replayed)

    report = jostle.evaluate(turning, x.numpy(), y, **SETTINGS)
    assert report.verdict == "inconclusive" and "model_changed" in causes(report)


def test_two_threads_on_one_model(digits):
    net, x, y = digits
    model, both_in = nn.Sequential(nn.Dropout(0.5), net).train(), threading.Barrier(2)
    seen = set()
    model[0].register_forward_hook(lambda module, *_: seen.add(module.training))

    def run(count):
        both_in.wait()
        return jostle.evaluate(model, x[:count], y[:count], eps=0.08, effort="quick").robust

    with ThreadPoolExecutor(2) as pool:
        short, long = pool.map(run, (10, 60))
    assert seen == {False} and model[0].training and torch.equal(short, long[:10])
    net.eval()


@pytest.mark.parametrize("folder", sorted(stored_cases.STORED.glob("*/*")), ids=lambda path: "/".join(path.parts[-2:]))
def test_stored_folders_load_and_verify(folder):
    model, _, _ = stored_cases.CASES[folder.name]()
    written, report = json.loads((folder / "report.json").read_text()), jostle.load(folder)
    now = json.loads(report.json())
    parts = [(now["by_norm"][norm], part) for norm, part in written.pop("by_norm", {}).items()]
    for loaded, stored in [(now, written), *parts]:
        assert all(loaded[field] == stored[field] for field in stored if field != "format_version")
    assert written["verdict"].capitalize() in report.html()
    recount = jostle.verify(folder, model)
    assert recount.passed and len(set(recount.confirmed)) == sum(written["broken_by"].values()) > 0


@pytest.mark.parametrize("name", ["stopped", "table", "images"])
def test_a_run_of_format_1_keeps_its_work_and_its_version(name, tmp_path):
    model, arguments, keywords = stored_cases.CASES[name]()
    shutil.copytree(stored_cases.STORED / "format-1" / name, tmp_path / "run")
    fresh, resumed = Failing(model), Failing(model)
    expected = jostle.evaluate(fresh, *arguments, **keywords)
    report = jostle.evaluate(model if name == "images" else resumed, *arguments, out=tmp_path / "run", **keywords)
    assert (report.robust == expected.robust).all() and resumed.rows < 0.5 * fresh.rows
    later = f" and {jostle.__version__}" * (name == "stopped")
    assert report.settings["versions"]["jostle"] == f"0.1.0{later}"
