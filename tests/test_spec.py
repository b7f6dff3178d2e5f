"""Each option is declared once, and its keyword, flag, file key and help all follow from that."""

import inspect
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import jostle
from jostle.spec.keywords import KEYWORDS
from jostle.spec.option import options_of


@pytest.mark.parametrize("name", ["attack", "evaluate", "scan", "verify"])
def test_the_signature_and_the_docstring_follow_the_declarations(name):
    function, declared = getattr(jostle, name), options_of(name, KEYWORDS)
    keywords = [one for one in inspect.signature(function).parameters.values() if one.kind is one.KEYWORD_ONLY]
    assert sorted((one.name, one.default) for one in keywords) == sorted((one.name, one.default) for one in declared)
    assert all(f"{one.name}: {one.help}" in " ".join(function.__doc__.split()) for one in declared)


USES_OF_THE_NEW_OPTION = """
from contextlib import suppress

import jostle
from jostle import api
from jostle.cli import main

def build_problem(model, x, y, options):
    print("got", options.glossary)
    raise jostle.InputError("That is all.")

api.build_problem = build_problem
with suppress(jostle.InputError):
    jostle.evaluate(None, None, glossary="keyword.txt")
for more in ([], ["--glossary", "flag.txt"], ["--config", "ci/jostle.toml"], ["--help"]):
    main(["evaluate", "model.onnx", "ci", *more])
"""


def test_a_new_option_is_one_declaration_and_one_line_of_the_signature(tmp_path):
    copy = shutil.copytree(Path(jostle.__file__).parent, tmp_path / "jostle")

    def add_line(file, before, line):
        text = (copy / file).read_text("utf-8")
        assert text.count(before) == 1
        (copy / file).write_text(text.replace(before, f"{line}\n    {before}"), "utf-8")

    declaration = 'option("none", "Lists words.", Flag("FILE", paths=paths.file), commands=EVALUATE)'
    add_line("spec/keywords.py", "limit: int | None = option(", f"glossary: str = {declaration}")
    add_line("api.py", "candidates: Any = None,", 'glossary: str = "none",')

    (tmp_path / "ci").mkdir()
    (tmp_path / "ci/jostle.toml").write_text('glossary = "file.txt"')
    command, environment = [sys.executable, "-c", USES_OF_THE_NEW_OPTION], os.environ | {"PYTHONPATH": str(tmp_path)}
    shown = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    got = [line.removeprefix("got ") for line in shown.stdout.splitlines() if line.startswith("got ")]
    assert got == ["keyword.txt", "none", "flag.txt", os.path.join("ci", "file.txt")], shown.stderr
    assert "--glossary FILE Lists words." in " ".join(shown.stdout.split())
