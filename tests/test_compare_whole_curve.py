"""A comparison fails a model that is worse in any figure, and equal models no more often than it states."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import jostle
from jostle.comparison.comparison import compare_runs
from jostle.comparison.difference import significant_losses
from jostle.comparison.reading import read_run

X = torch.linspace(0, 1, 100)[:, None]
RADII = {"one radius": [0.3], "several radii": [0.05, 0.1, 0.2, 0.3], "no eps": None}
SPREAD = np.linspace(0.01, 1, 100)


def evaluate(threshold, **keywords):
    def model(x):
        return (x - threshold) * x.new_tensor([-10.0, 10.0])

    return jostle.evaluate(model, X, (X[:, 0] > 0.5).long(), effort="quick", **keywords)


@pytest.fixture(scope="module")
def run():
    return read_run(evaluate(0.5, eps=0.1, budget=200), "old")


def with_distances(run, name, distances, radii):
    """Return the run of a model whose nearest examples lie at these distances."""
    clean = (distances > 0).astype(float).tolist()
    if radii is None:
        return replace(run, name=name, clean=clean, distances=distances.tolist())
    robust = {str(eps): (distances > eps).astype(float).tolist() for eps in radii}
    return replace(run, name=name, clean=clean, robust=robust, eps=radii)


def compare(run, before, after, radii):
    return compare_runs([with_distances(run, "old", before, radii), with_distances(run, "new", after, radii)])


@pytest.mark.parametrize(
    "threat", [{}, {"eps": 0.3}, {"eps": [0.03, 0.3]}, {"norm": ["linf", "l2"], "eps": [0.3, 0.1]}], ids=str
)
def test_a_moved_boundary_fails_on_clean_inputs(threat):
    comparison = jostle.compare(evaluate(0.5, **threat), evaluate(0.7, **threat))
    assert comparison.outcome == "failed" and "on clean inputs" in comparison.conclusion
    assert comparison.difference.lost == list(range(50, 70)) and not comparison.differences[-1].worse
    assert "Lost (20; clean)" in comparison.html() and "Lost (20; clean)" in comparison.markdown()


@pytest.mark.parametrize("radii", ["several radii", "no eps"])
def test_a_loss_at_small_radii_is_not_made_up_for_at_large_ones(run, radii):
    after = np.where(SPREAD < 0.25, SPREAD / 10, SPREAD * 1.5)
    comparison = compare(run, SPREAD, after, RADII[radii])
    assert comparison.outcome == "failed" and comparison.differences[-1].change > 0
    assert comparison.worse_in == [comparison.difference] and comparison.difference in comparison.differences
    assert 19 <= comparison.difference.losses <= 24 and " at 0.0" in comparison.conclusion
    assert comparison.difference.figure in comparison.markdown()


def test_a_loss_at_the_far_end_of_the_curve_fails(run):
    assert compare(run, SPREAD, np.minimum(SPREAD * 1.1, 0.85), None).outcome == "failed"


def test_the_points_of_a_curve_are_not_counted_as_separate_tests(run):
    """Nine losses give p = 0.004, which would not survive being multiplied by the number of points."""
    after = np.where(SPREAD > 0.915, 0.9, SPREAD * np.where(SPREAD < 0.1, 1.02, 1))
    comparison = compare(run, SPREAD, after, None)
    assert comparison.outcome == "failed" and comparison.difference.losses >= 7


def test_distances_within_the_precision_of_a_search_tie_along_the_curve(run):
    assert compare(run, np.full(100, 0.5), np.full(100, 0.499), None).passed


def test_a_loss_that_the_number_of_figures_explains_is_noted(run):
    comparison = compare(run, SPREAD, np.where(SPREAD < 0.065, 0, SPREAD), [0.1, 0.3])
    assert comparison.passed and "looks worse on clean inputs" in comparison.notes[0]


def test_a_weaker_search_cannot_hide_a_loss_at_a_smaller_radius(run):
    old = replace(with_distances(run, "old", SPREAD, [0.1, 2]), in_doubt_elsewhere=[0])
    assert compare_runs([old, replace(old, name="new", in_doubt_elsewhere=[20])]).outcome == "inconclusive"
    assert compare_runs([old, replace(old, name="new", in_doubt_elsewhere=[3])]).passed


@pytest.mark.parametrize("radii", RADII.values(), ids=RADII)
def test_equal_models_fail_at_about_the_stated_rate_or_less(run, radii):
    generator = np.random.default_rng(0)
    failed = 0
    for _ in range(200):
        margins = generator.normal(0.25, 0.2, 100)
        old, new = (
            with_distances(run, name, (margins + generator.normal(0, 0.1, 100)).clip(0), radii) for name in "ab"
        )
        failed += bool(significant_losses(old, new, range(100)))
    assert 1 <= failed <= 14  # At 5%, 200 comparisons give more than 14 failures less than once in ten.
