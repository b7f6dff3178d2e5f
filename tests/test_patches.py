"""`threat={"patch": …}`, against a linear model whose best patch at every place is known."""

import csv
import json
import math
import shlex

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import Linear, Recorder, causes, sealed
from torch import nn

import jostle
from jostle.cli import main
from jostle.domains.pictures.patches.squares import largest_side, square_sums
from jostle.runs.store import files
from jostle.runs.store.schema import ShardFacts

SHAPE = 3, 9, 11
MODEL = Linear(SHAPE, classes=3)
X = (torch.rand(24, *SHAPE, generator=torch.Generator().manual_seed(1)) * 255).round() / 255
X = X + 0.12 * MODEL.weight[torch.arange(24) % 3].view_as(X).float() * torch.linspace(0, 1, 24).view(-1, 1, 1, 1)
X = (X.clamp(0, 1) * 255).round() / 255
Y = MODEL(X).argmax(1)


def can_be_broken(side, mask=None):
    """Try every place and every rival, each with the content that is best for a linear model."""
    slopes = (MODEL.weight - MODEL.weight[Y][:, None]).view(len(X), -1, *SHAPE)
    gains = torch.maximum(slopes * (1 - X[:, None]), -slopes * X[:, None]).sum(2)
    leads = MODEL(X) - MODEL(X).gather(1, Y[:, None])
    best = leads[..., None, None] + F.avg_pool2d(gains, side, 1) * side**2
    if mask is not None:
        best = best * (F.avg_pool2d(mask.float().expand(len(X), 1, *SHAPE[1:]), side, 1) == 1)
    return (best > 0).flatten(1).any(1)


def smallest_sides(mask=None):
    sides = torch.full((len(X),), math.inf).double()
    for side in range(9, 0, -1):
        sides[can_be_broken(side, mask)] = side
    return sides


def spans(points, clean=X):
    """Return the larger of the height and the width of each change."""
    found = [(point != one).any(0).nonzero() for point, one in zip(points, clean)]
    return torch.tensor([int((at.amax(0) - at.amin(0)).max()) + 1 if len(at) else 0 for at in found])


class Opaque(nn.Module):
    """The gradient is zero, and nothing inside can be seen."""

    def forward(self, x):
        return torch.from_numpy((x.detach().flatten(1).numpy() - 0.5) @ MODEL.weight.numpy().T) + 0 * x.sum()


def test_the_data_has_inputs_of_both_kinds():
    assert 5 <= can_be_broken(3).sum() <= 19 and len(smallest_sides().unique()) >= 4


def test_gradients_break_just_the_inputs_that_some_patch_does():
    report = jostle.evaluate(MODEL, X, Y, threat={"patch": 3})
    assert torch.equal(~report.robust, can_be_broken(3)) and not report.broken_by.get("scores")
    assert report.verdict == "consistent" and report.gate(0.1) == "passed"
    assert spans(report.adversarial).max() == 3 and "a patch of 3 by 3 pixels" in str(report)


def test_an_example_is_its_input_with_the_reported_rectangle_replaced():
    report = jostle.evaluate(MODEL, X, Y, threat={"patch": 3}, effort="quick")
    for index in (~report.robust).nonzero()[:, 0].tolist():
        top, left, height, width = report.parameters["patch"][index].tolist()
        again, where = X[index].clone(), (..., slice(top, top + height), slice(left, left + width))
        again[where] = report.adversarial[index][where]
        assert torch.equal(again, report.adversarial[index]) and MODEL(again[None]).argmax() != Y[index]
        assert report.changes[index] == f"a patch {height} high and {width} wide, at row {top} and column {left}"
        assert max(height, width) <= 3


def test_with_no_size_the_smallest_side_is_found():
    report = jostle.evaluate(MODEL, X, Y, threat="patch")
    assert torch.equal(report.distance, smallest_sides()) and torch.equal(spans(report.adversarial), report.distance)
    assert report.verdict == "consistent" and "smallest patch" in str(report)


def test_a_quick_look_is_frugal_and_conclusive():
    report = jostle.evaluate(MODEL, X, Y, threat="patch", effort="quick")
    assert report.verdict == "consistent" and report.queries.float().mean() < 110
    assert (report.distance - smallest_sides()).mean() < 0.3


@pytest.mark.parametrize("model", [sealed(MODEL), Opaque()])
def test_without_a_gradient_scores_break_it_and_no_gate_passes(model):
    report = jostle.evaluate(
        model, X if isinstance(model, nn.Module) else X.numpy(), Y, threat={"patch": 3}, budget=2000
    )
    broken = ~torch.as_tensor(report.robust)
    assert broken.sum() >= can_be_broken(3).sum() - 1 and not (broken & ~can_be_broken(3)).any()
    assert "calls_alone" in causes(report) and report.gate(0.1) == "inconclusive" and report.gate(0.99) == "failed"
    assert (report.verdict == "masked") == isinstance(model, Opaque)


def test_a_gradient_is_borrowed_from_past_a_rounding():
    report = jostle.evaluate(lambda x: MODEL((x * 255).round() / 255), X, Y, threat={"patch": 3}, effort="quick")
    assert torch.equal(~report.robust, can_be_broken(3)) and report.verdict == "masked" and report.broken_by["through"]


def test_a_random_model_is_judged_on_many_draws():
    def noisy(x):
        return MODEL(x) + 0.05 * torch.randn(len(x), 3)

    report = jostle.evaluate(noisy, X, Y, threat={"patch": 3}, effort="quick")
    assert "random_outputs" in causes(report)
    assert report.robust_accuracy == pytest.approx(1 - can_be_broken(3).float().mean().item(), abs=0.1)


def test_scores_that_hide_the_boundary_are_noticed():
    def shaped(x):
        scores = MODEL(x)
        return scores + 50 * F.one_hot(scores.argmax(1), 3)

    assert "shaped_scores" in causes(jostle.evaluate(shaped, X, Y, threat={"patch": 3}, budget=400, output="logits"))


@pytest.mark.parametrize(("model", "slack"), [(MODEL, 0.4), (lambda x: MODEL(x).argmax(1), 1.5)])
def test_scores_and_labels_find_small_sides(model, slack):
    result = jostle.attack(model, X, Y, threat="patch", budget=600)
    assert torch.equal(spans(result.adversarial), result.distance) and (MODEL(result.adversarial).argmax(1) != Y).all()
    assert 0 <= (result.distance - smallest_sides()).mean() < slack


def test_a_surrogate_guides_the_search_by_scores():
    alone, guided = (jostle.attack(MODEL, X, Y, threat={"patch": 4}, budget=14, surrogate=one) for one in (None, MODEL))
    assert guided.success.sum() > alone.success.sum() + 2


@pytest.mark.parametrize("method", ["auto", "labels", "descent", "pgd", "apgd"])
def test_no_query_leaves_the_square_the_mask_or_the_grid(method):
    mask, model = torch.zeros(SHAPE[1:], dtype=torch.bool), Recorder(MODEL)
    mask[1:5, 2:9] = mask[7:] = True  # The second part is too narrow for the square.
    result = jostle.attack(model, X[-1:], Y[-1:], threat={"patch": 3}, mask=mask, levels=256, method=method, budget=80)
    asked = torch.cat(model.batches)
    changed = (asked != X[-1]).any(1).any(0)
    assert spans(asked, X[-1:].expand_as(asked)).max() == 3 and result.queries.max() <= 80
    assert not changed[5:].any() and not (changed & ~mask).any()
    assert asked.min() >= 0 and asked.max() <= 1 and torch.allclose(asked * 255, (asked * 255).round(), atol=1e-4)


@pytest.mark.parametrize("threat", [{"patch": 3}, "patch"])
def test_each_input_has_its_own_mask(threat):
    mask = torch.zeros(len(X), 1, *SHAPE[1:], dtype=torch.bool)
    mask[::2, :, :3, :5] = mask[1::2, :, 4:, 6:] = True
    report = jostle.evaluate(MODEL, X, Y, threat=threat, mask=mask, budget=600)
    assert not ((report.adversarial != X) & ~mask).any()
    if threat == "patch":
        assert torch.equal(report.distance, smallest_sides(mask)) and report.distance.isinf().any()
    else:
        assert torch.equal(~report.robust, can_be_broken(3, mask))


@pytest.mark.parametrize(
    ("to_data", "to_planes", "keywords"),
    [
        (lambda x: (x * 255).round().byte(), lambda x: x / 255, {"bounds": (0, 255)}),
        (lambda x: x.permute(0, 2, 3, 1).contiguous(), lambda x: x.permute(0, 3, 1, 2), {}),
        (lambda x: (x - 0.5) / 0.25, lambda x: x * 0.25 + 0.5, {"mean": 0.5, "std": 0.25}),
        (lambda x: x.half(), lambda x: x.float(), {}),
        (lambda x: x.double() * 2 - 1, lambda x: (x + 1) / 2, {"bounds": (-1, 1)}),
    ],
)
def test_any_layout_and_scale_gives_the_same_answer(to_data, to_planes, keywords):
    x = to_data(X)
    report = jostle.evaluate(lambda x: MODEL(to_planes(x)), x, Y, threat={"patch": 3}, effort="quick", **keywords)
    assert torch.equal(~report.robust, can_be_broken(3)) and report.adversarial.dtype == x.dtype
    assert spans(to_planes(report.adversarial), to_planes(x)).max() == 3


@pytest.mark.parametrize("shape", [(9, 11), (1, 9, 11), (9, 11, 1)])
def test_one_weak_spot_of_a_grey_picture_is_found(shape):
    def bright_spot(x):
        return x.view(-1, 9, 11)[:, 6:8, 2:4].sum((1, 2)) - 3.5

    report = jostle.evaluate(bright_spot, torch.zeros(2, *shape), [0, 0], threat="patch", output="logits")
    assert report.parameters["patch"].tolist() == [[6, 2, 2, 2]] * 2


def test_a_target_is_reached():
    report = jostle.evaluate(MODEL, X, Y, threat={"patch": 5}, target=1, effort="quick")
    broken = ~report.robust & (Y != 1)
    assert broken.sum() > 5 and (MODEL(report.adversarial[broken]).argmax(1) == 1).all()


@pytest.mark.parametrize(("size", "side"), [("10%", 3), (0.1, 3), (9 / 99, 3), (0.09, 2), (1, 1), (4.0, 4)])
def test_a_share_gives_the_largest_square_within_it(size, side):
    result = jostle.attack(MODEL, X, Y, threat={"patch": size}, budget=10)
    assert spans(result.adversarial).max() == side


def test_candidates_count_only_if_they_are_one_small_square():
    found = jostle.attack(MODEL, X, Y, threat={"patch": 3}, method="descent")
    spoilt = found.adversarial.clone()
    spoilt[:, :, 0, 0], spoilt[:, :, -1, -1] = 1 - X[:, :, 0, 0].round(), 1 - X[:, :, -1, -1].round()
    good, bad = (
        jostle.evaluate(sealed(MODEL), X.numpy(), Y, threat={"patch": 3}, candidates=one, budget=12)
        for one in (found.adversarial, spoilt)
    )
    assert good.broken_by["candidates"] == found.success.sum() > 0
    assert not bad.broken_by.get("candidates") and "candidates_outside" in causes(bad)


def test_from_the_command_line_to_verify_and_compare(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", x=(X * 255).round().byte(), y=Y)
    (tmp_path / "net.py").write_text("from test_patches import MODEL\n")
    command = shlex.split(
        "evaluate net.py:MODEL data.npz --bounds 0,1 --effort quick --min-robust-accuracy 0.1 --threat"
    )
    assert [main([*command, "patch=10%", "--out", folder]) for folder in ("run", "run", "again")] == [0] * 3
    assert json.loads((tmp_path / "run/report.json").read_text())["examples"]["written"] == can_be_broken(3).sum()
    assert "a patch 3 high and 3 wide" in (tmp_path / "run/report.html").read_text()
    assert main(["verify", "run", "net.py:MODEL"]) == main(["compare", "run", "again"]) == 0
    assert main([*command, "patch=2", "--out", "run"]) == 2
    assert main([*command, "patch=2", "--out", "smaller"]) == 0 and main(["compare", "run", "smaller"]) == 2


def test_a_run_s_folder_lists_the_places_and_serves_as_candidates(tmp_path):
    report = jostle.evaluate(MODEL, X, Y, threat={"patch": 3}, levels=256, effort="quick", out=tmp_path)
    with (tmp_path / "examples/labels.csv").open() as file:
        listed = {int(row["input"]): list(map(int, row["patch"].split())) for row in csv.DictReader(file)}
    assert listed == {index: report.parameters["patch"][index].tolist() for index in report.changes}
    again = jostle.evaluate(sealed(MODEL), X.numpy(), Y, threat={"patch": 3}, candidates=tmp_path, budget=12)
    assert again.broken_by["candidates"] == len(listed) > 0


def test_a_run_in_l0_is_not_resumed_with_another_count_either(tmp_path):
    jostle.evaluate(MODEL, X, Y, eps=3, norm="l0", budget=10, out=tmp_path)
    with pytest.raises(jostle.InputError, match="other settings"):
        jostle.evaluate(MODEL, X, Y, eps=2, norm="l0", budget=10, out=tmp_path)


def test_verify_refuses_an_example_with_a_pixel_outside_its_square(tmp_path):
    report = jostle.evaluate(MODEL, X, Y, threat={"patch": 3}, effort="quick", out=tmp_path)
    first, path = int((~report.robust).nonzero()[0]), tmp_path / "shards/000000.safetensors"
    file = files.read_tensors(path)
    file.tensors["best"][first, :, ::8, ::10] = 0.123
    files.write_tensors(path, file.tensors, files.decoded(path, file.facts, ShardFacts))
    assert jostle.verify(tmp_path, MODEL).outside_threat == [first]


def test_the_sums_and_sides_of_squares_match_enumeration():
    generator = torch.Generator().manual_seed(0)
    values, sides = torch.rand(5, 7, 6, generator=generator), torch.arange(1, 6)
    for one, side, sums in zip(values, sides.tolist(), square_sums(values, sides)):
        assert torch.allclose(sums[: 8 - side, : 7 - side], F.avg_pool2d(one[None], side, 1)[0] * side**2, atol=1e-5)
    masks = torch.rand(30, 7, 6, generator=generator) < torch.linspace(0, 1, 30)[:, None, None]
    fitting = sum((F.avg_pool2d(masks.float(), side, 1) == 1).flatten(1).any(1).long() for side in range(1, 7))
    assert torch.equal(largest_side(masks), fitting)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"eps": 0.1}, "eps is for a norm ball"),
        ({"norm": "l2"}, "norm is for a norm ball"),
        ({"prove": True}, "Leave prove out"),
        ({"attacks": ["square"]}, "not patch"),
        ({"bounds": (0, math.inf)}, "finite bounds"),
        ({"mask": torch.arange(11) < 2}, "No square of 3 by 3 pixels lies wholly inside the mask"),
        ({"threat": "patch", "mask": torch.arange(24).view(-1, 1, 1, 1) != 7}, "the mask of input 7"),
        ({"threat": {"patch": 3, "rotate": 10}}, "does not combine"),
        ({"threat": {"patch": 10}}, "at most 9"),
        ({"threat": {"patch": "0.5%"}}, "under one pixel"),
        *(({"threat": {"patch": size}}, "whole number of pixels") for size in (0, -1, 2.5, "big", True, math.nan)),
        ({"x": X.flatten(1)}, "for pictures"),
        ({"x": (X.flatten(1) * 255).byte(), "bounds": (0, 255)}, "for pictures"),
    ],
)
def test_what_cannot_take_effect_is_refused(keywords, words):
    with pytest.raises(jostle.InputError, match=words):
        jostle.evaluate(**{"model": MODEL, "x": X, "y": Y, "threat": {"patch": 3}} | keywords)
