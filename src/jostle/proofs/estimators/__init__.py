"""Find exact verdicts for tree ensembles and linear models, also behind the usual pipeline steps."""

from typing import Any

import numpy as np
import torch

from jostle.goals import Goal
from jostle.goals.threshold import Threshold
from jostle.proofs.claims import NoProof, Prover
from jostle.proofs.estimators.ensemble import log_odds_base
from jostle.proofs.estimators.features import PipelineFeatures
from jostle.proofs.estimators.inputs import Array, inputs_of
from jostle.proofs.estimators.linear_prover import LinearProver
from jostle.proofs.estimators.pipelines import kind_of, unwrap
from jostle.proofs.estimators.read_lightgbm import read_lightgbm
from jostle.proofs.estimators.read_linear import LINEAR_KINDS, read_linear
from jostle.proofs.estimators.read_sklearn import SKLEARN_READERS
from jostle.proofs.estimators.read_xgboost import read_xgboost
from jostle.proofs.estimators.tree_prover import TreeProver, require_box
from jostle.spaces import Ball

_TREE_READERS = SKLEARN_READERS | {
    "XGBClassifier": read_xgboost,
    "XGBRFClassifier": read_xgboost,
    "LGBMClassifier": read_lightgbm,
}


def estimator_prover(model: Any, goal: Goal, space: type[Ball]) -> Prover:
    """Return a prover for the model that a `Problem` holds, or raise NoProof."""
    if type(goal) not in (Goal, Threshold):
        raise NoProof(f"the goal {type(goal).__name__} is not covered")
    inputs = inputs_of(model)
    parts = unwrap(inputs.estimator)
    probability = goal.probability if isinstance(goal, Threshold) else parts.probability
    kind = kind_of(parts.classifier)
    if kind not in _TREE_READERS and kind not in LINEAR_KINDS:
        raise NoProof(f"{type(parts.classifier).__name__} is not among the tree ensembles and linear models covered")
    if kind not in LINEAR_KINDS:
        require_box(space, kind)
    if probability is not None and (len(parts.classifier.classes_) != 2 or not 0 < probability < 1):
        raise NoProof("a threshold needs two classes, and a probability between 0 and 1")
    features = PipelineFeatures(inputs, parts.steps)
    if kind in LINEAR_KINDS:
        return LinearProver(read_linear(parts.classifier, probability), features, goal.aim)
    ensemble = _TREE_READERS[kind](parts.classifier, features.sample, probability)
    prover = TreeProver(ensemble, features, goal.aim)
    if ensemble.probabilities is not None:
        scores = prover.scores(features.sample_input) - log_odds_base(np.zeros(len(ensemble.base)), probability)
        _require_same_probabilities(scores, features.answer_of(ensemble.probabilities))
    return prover


def _require_same_probabilities(scores: Array, probabilities: Array) -> None:
    """Every tree adds to every row, so one row shows a wrong number of rounds, a wrong base or a wrong link."""
    read = torch.from_numpy(scores).softmax(1).numpy()
    if read.shape != np.shape(probabilities) or not np.allclose(read, probabilities, rtol=2e-3, atol=1e-6):
        raise NoProof("the trees that were read do not give the model's own probabilities")
