"""Every kind of TOML file goes through one loader, and gets the same refusals."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jostle
from jostle.cli import main
from jostle.domains.tables.features import Feature, read_features

UNREADABLE = {
    "lists": ("rules = " + "[" * 5000 + "]" * 5000, "too deeply"),
    "tables": ("rules = " + "{a = " * 5000 + "1" + "}" * 5000, "too deeply"),
    "headings": ("[defaults.eps" + ".a" * 1500 + "]", "too deeply"),
    "digits": ("max_changed = " + "9" * 5000, "not valid TOML"),
    "size": ("#" * 5 * 2**20, "larger than the limit"),
    "encoding": ("\n# caf\xe9", "not UTF-8 text, in line 2"),
    "version": ("Format-Version = 2\nnew = 1", "upgrade jostle"),
    "key": ("zzz = 1", "unknown key 'zzz'"),
}


@pytest.mark.parametrize(("text", "words"), UNREADABLE.values(), ids=UNREADABLE)
def test_it_is_refused_as_options_as_features_and_as_a_service(text, words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("deep.toml").write_text(text, "latin-1")
    assert main(["evaluate", "--config", "deep.toml"]) == 2 and words in capsys.readouterr().err
    with pytest.raises(jostle.InputError, match=words):
        jostle.evaluate(lambda rows: rows.to_numpy(), pd.DataFrame({"a": [0.0, 1.0]}), eps="10%", features="deep.toml")
    with pytest.raises(jostle.InputError, match=words):
        jostle.Endpoint("deep.toml")


def test_a_dict_of_features_may_hold_numpy_scalars_and_tuples():
    entry = {"eps": np.float32(0.5), "bounds": (np.int64(0), 2**60 + 1), "Increase-Only": True}
    features = read_features({"max_changed": np.int8(2), "rules": None, "columns": {"a": entry}}, ["a"], ["a"])
    assert features.max_changed == 2 and features.rules == []
    assert features.columns["a"] == Feature(eps=0.5, bounds=[0, 2**60 + 1], increase_only=True)


@pytest.mark.parametrize(
    ("features", "words"),
    [
        ({"eps": 1}, r"Put it under \[defaults\]"),
        ({"defaults": {"eps": 1, "EPS": 2}}, "gives eps twice"),
        *(({"defaults": {"eps": eps}}, "a number from 0 up") for eps in (-1, np.nan, True)),
        *(({"defaults": {"bounds": ends}}, "lowest, highest") for ends in ([2, 1], [0, np.nan], [0], ["0", "1"])),
    ],
)
def test_features_that_break_their_schema_are_refused(features, words):
    with pytest.raises(jostle.InputError, match=words):
        read_features(features, ["a"], ["a"])
