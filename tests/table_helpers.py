"""Small tables and pipelines."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import jostle
from jostle.domains.build import build_problem
from jostle.domains.tables.columns.limits import ColumnLimits
from jostle.problem.options import Options
from jostle.spec.keywords import ThreatOptions

ROWS = 24
WAVE = np.sin(np.arange(ROWS) * 2.3).round(3)
ODD = np.arange(ROWS) % 2


def cycled(*values, dtype=None):
    return pd.Series([values[row % len(values)] for row in range(ROWS)], dtype=dtype)


def encoding_pipeline(*encoded, unknown="error"):
    encode = make_column_transformer((OneHotEncoder(handle_unknown=unknown), list(encoded)), remainder="passthrough")
    return make_pipeline(encode, LogisticRegression(C=100, max_iter=500))


def fit(model, table):
    return model.fit(table.drop(columns="y"), table.y)


def score(model, table):
    return model.score(table.drop(columns="y"), table.y)


def evaluate(model, data, **keywords):
    return jostle.evaluate(model, data, **{"label": "y", "effort": "quick", "budget": 40} | keywords)


def limits(table, *radii, features=None, model=lambda rows: np.zeros((len(rows), 2))):
    """By name, at the last of the radii."""
    options = Options(threat=ThreatOptions(radii=list(radii) or [None], features=features))
    columns = build_problem(model, table, None, options).searched[-1]["columns"]
    ends = [None if one["bounds"] is None else tuple(one["bounds"]) for one in columns]
    return {one["name"]: ColumnLimits(**one | {"bounds": bounds}) for one, bounds in zip(columns, ends)}
