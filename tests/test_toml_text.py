"""TOML that would overflow the stack is refused, wherever it is read."""

from pathlib import Path

import pandas as pd
import pytest

import jostle
from jostle.cli import main

TOO_MUCH = {
    "lists": ("rules = " + "[" * 5000 + "]" * 5000, "too deeply"),
    "tables": ("rules = " + "{a = " * 5000 + "1" + "}" * 5000, "too deeply"),
    "headings": ("[defaults.eps" + ".a" * 1500 + "]", "too deeply"),
    "digits": ("max_changed = " + "9" * 5000, "not valid TOML"),
}


@pytest.mark.parametrize(("text", "words"), TOO_MUCH.values(), ids=TOO_MUCH)
def test_it_is_refused_as_options_as_features_and_as_a_service(text, words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("deep.toml").write_text(text)
    assert main(["evaluate", "--config", "deep.toml"]) == 2 and words in capsys.readouterr().err
    with pytest.raises(jostle.InputError, match=words):
        jostle.evaluate(lambda rows: rows.to_numpy(), pd.DataFrame({"a": [0.0, 1.0]}), eps="10%", features="deep.toml")
    with pytest.raises(jostle.InputError, match=words):
        jostle.Endpoint("deep.toml")
