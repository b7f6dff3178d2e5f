"""A tree is sure of its answers on any scale, so their sureness does not show which scale it takes."""

import numpy as np
import pytest

import jostle


@pytest.fixture(scope="module")
def digits():
    x, y = pytest.importorskip("sklearn.datasets").load_digits(return_X_y=True)
    return (x * 15).astype(np.uint8), y


def tree_on(x, y):
    return pytest.importorskip("sklearn.tree").DecisionTreeClassifier(max_depth=8, random_state=0).fit(x[200:], y[200:])


@pytest.mark.parametrize("divisor", [1, 255])
def test_a_few_labels_settle_the_scale_of_a_tree(digits, divisor):
    x, y = digits
    tree = tree_on(x / divisor, y)
    report = jostle.evaluate(tree, x[:16], y[:16], eps=8, effort="quick", budget=10, prove=False)
    assert report.clean_accuracy == tree.score(x[:16] / divisor, y[:16])


def test_a_tree_that_works_on_both_scales_is_refused_without_labels(digits):
    x, y = digits
    with pytest.raises(jostle.InputError, match="do not settle"):
        jostle.evaluate(tree_on(x / 255, y), x[:16], eps=8, effort="quick", budget=10, prove=False)
