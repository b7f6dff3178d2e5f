"""A gate that was asked for is applied or refused, and no older pass outlives a command."""

import math
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

import jostle
from jostle.cli import main
from jostle.cli.parsing import parse

# Class 0 is far from the boundary at 0.5. The two inputs of class 1 lie just past it.
X = torch.cat([torch.full((2,), 0.52), torch.linspace(0, 0.3, 98)])[:, None]
Y = (X[:, 0] > 0.5).long()
NETS = "def model(x):\n    return (x - 0.5) * x.new_tensor([-10.0, 10.0])\n"
RUN = "evaluate nets.py:model test.npz --eps 0.05 --effort quick"
FILES = "--junit junit.xml --markdown summary.md"


def model(x):
    return (x - 0.5) * x.new_tensor([-10.0, 10.0])


def evaluate(x=X, y=Y, **keywords):
    return jostle.evaluate(model, x, y, **{"eps": 0.05, "effort": "quick", "budget": 200} | keywords)


def run(command):
    try:
        return main(command.split())
    except SystemExit as stop:
        return stop.code


def outcomes(report, limits):
    gates = report.gates(min_class_accuracy=limits)
    return [(gate.name.removeprefix("robust accuracy of "), gate.outcome) for gate in gates]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    np.savez("test.npz", x=X, y=Y)
    Path("nets.py").write_text(NETS)


@pytest.fixture(scope="module")
def report():
    return evaluate()


@pytest.fixture
def older_pass(report):
    Path("junit.xml").write_text(report.junit(min_robust_accuracy=0.5))
    Path("summary.md").write_text(report.markdown(min_robust_accuracy=0.5))


def test_a_class_that_the_sample_lacks_does_not_pass():
    sampled = evaluate(limit=5, class_names=["common", "rare"], out="run")
    for one in (sampled, jostle.load("run")):
        assert outcomes(one, 0.3) == [("class rare", "inconclusive"), ("class common", "passed")]
    assert outcomes(sampled, {"*": 0.3, "rare": 0.1}) == outcomes(sampled, 0.3)
    assert outcomes(sampled, {"common": 0.3}) == [("class common", "passed")]
    assert "Raise --limit" in sampled.markdown(min_class_accuracy=0.3)
    assert run(f"{RUN} --limit 5 --min-class-accuracy 30%") == 3


def test_a_sample_is_asked_only_for_the_classes_that_count():
    assert outcomes(evaluate(X[2:], Y[2:], limit=5), 0.3) == [("class 0", "passed")]
    assert outcomes(evaluate(limit=5, target=1), 0.3) == [("class 0", "passed")]


def test_a_tag_that_the_sample_lacks_does_not_pass():
    tagged = evaluate(y=torch.stack([1 - Y, Y], 1), multi_label=True, limit=5)
    assert ("class 1", "inconclusive") in outcomes(tagged, 0.3)


def test_a_sample_without_labels_needs_every_class_of_the_model():
    assert outcomes(evaluate(y=None, limit=5), 0.3)[0] == ("every class", "inconclusive")
    assert outcomes(evaluate(y=None, limit=99), 0) == [("class 0", "passed"), ("class 1", "passed")]


def test_a_gate_on_every_class_needs_a_class(report):
    assert outcomes(replace(report, by_class=[]), 0.3) == [("every class", "inconclusive")]
    with pytest.raises(jostle.InputError, match="names no class"):
        report.gates(min_class_accuracy={})


@pytest.mark.parametrize("least", [math.nan, -0.45, 45, None, "45%", False])
def test_a_threshold_that_is_no_share_is_refused(report, least):
    for gate in (report.gate, report.passes, report.proof_gate):
        with pytest.raises(jostle.InputError, match="from 0 to 1"):
            gate(least)


@pytest.mark.parametrize("gate", ["min-robust-accuracy", "min-proved-accuracy", "min-class-accuracy"])
@pytest.mark.parametrize("shares", [(0.9, 0.1), (0.1, 0.9)])
def test_a_gate_that_is_given_twice_holds_at_the_higher_share(gate, shares):
    Path("j.toml").write_text(f"{gate} = {shares[0]}")
    for earlier in (f"--{gate} {shares[0]}", "--config j.toml"):
        _, given = parse(f"{RUN} {earlier} --{gate} {shares[1]}".split())
        assert given[gate.replace("-", "_")] in (0.9, {"*": 0.9})


@pytest.mark.parametrize(
    ("in_file", "typed", "expected"),
    [
        ('"cat=0.9"', "dog=0.2", {"cat": 0.9, "dog": 0.2}),
        ('"0.8"', "cat=0.1", {"*": 0.8, "cat": 0.8}),
        ('"cat=0.1"', "0.8", {"*": 0.8, "cat": 0.8}),
        ('["0.8", "cat=0.1"]', "dog=0.9", {"*": 0.8, "cat": 0.1, "dog": 0.9}),
    ],
)
def test_the_class_gates_of_a_file_and_of_flags_all_apply(in_file, typed, expected):
    Path("j.toml").write_text(f"min-class-accuracy = {in_file}")
    _, given = parse(f"{RUN} --config j.toml --min-class-accuracy {typed}".split())
    assert given["min_class_accuracy"] == expected


def test_a_second_file_of_options_is_refused(capsys):
    Path("strict.toml").write_text("min-robust-accuracy = 1")
    Path("other.toml").write_text("seed = 1")
    assert run(f"{RUN} --config strict.toml --config other.toml") == 2
    assert "Merge them" in capsys.readouterr().err


@pytest.mark.parametrize("code", ["raise SystemExit(0)", "def model(x):\n    raise SystemExit"])
def test_a_model_that_ends_the_process_does_not_pass(code, capsys):
    Path("script.py").write_text(code)
    assert run("evaluate script.py:model test.npz --eps 0.05 --min-robust-accuracy 1") == 2
    assert "sys.exit" in capsys.readouterr().err


IN_FILE = 'junit = "../junit.xml"\nMarkdown = "../summary.md"\n'


@pytest.mark.parametrize(
    ("command", "options"),
    [
        (f"{RUN} --min-robust-accuracy 90 {FILES}", ""),
        (f"{RUN} --unknown --jun=junit.xml --mark summary.md", ""),
        (f"evaluate {FILES} --config", ""),
        (f"evalute {FILES}", ""),
        (f"{RUN} {FILES} --markdown ci/", ""),
        (f"{RUN} {FILES} --config absent.toml", ""),
        (f"{RUN} {FILES} --config ci/j.toml", "min-robust-acuracy = 0.9"),
        (f"{RUN} --config ci/j.toml", f"eps = 8/255\n{IN_FILE}"),
        (f"{RUN} --config ci/j.toml", f"[evaluate]\n{IN_FILE}"),
        (f"{RUN} --config ci/j.toml --seed x", IN_FILE),
    ],
)
def test_a_refusal_leaves_no_older_pass(older_pass, command, options):
    Path("ci").mkdir()
    Path("ci/j.toml").write_text(options)
    assert run(command) == 2
    assert ElementTree.parse("junit.xml").getroot().get("errors") == "1"
    assert Path("summary.md").read_text().startswith("jostle has no result")


def test_a_refused_comparison_leaves_no_older_pass(report):
    comparison = jostle.compare(report, report)
    for form in ("markdown", "latex", "html"):
        Path(form).write_text(getattr(comparison, form)(), encoding="utf-8")
    assert run("compare --markdown markdown --latex latex --html html") == 2
    assert all(Path(form).read_text().startswith("jostle has no result") for form in ("markdown", "latex", "html"))


@pytest.mark.parametrize(
    "command",
    [
        "evaluate nets.py:model --junit test.npz",
        f"{RUN} {FILES} --help",
        f"{RUN} --config j.toml --junit a.xml --seed x",
    ],
)
def test_files_that_the_command_would_not_write_are_kept(older_pass, command):
    Path("j.toml").write_text('junit = "junit.xml"')
    before = {path: path.read_bytes() for path in Path().iterdir()}
    run(command)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_the_summary_of_a_github_step_is_added_to(monkeypatch):
    summary = Path("summary.md")
    summary.write_text("Written by an earlier command.")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary.resolve()))
    command = f"{RUN} --limit 5 --markdown summary.md"
    assert [run(f"{command} {more}") for more in ("", "--eps 8", "--eps 0.04")] == [0, 2, 0]
    openings = [line for line in summary.read_text().splitlines() if line.startswith(("Written", "###", "jostle"))]
    endings = ["earlier command.", "eps 0.05", "says which.", "eps 0.04"]
    assert len(openings) == 4 and all(map(str.endswith, openings, endings))


def test_junit_has_times_and_tells_runs_apart(report):
    def names(one):
        cases = ElementTree.fromstring(one.junit(min_robust_accuracy=0)).iter("testcase")
        return {(case.get("classname"), case.get("name")) for case in cases}

    for change in ({"model": "other"}, {"data": "other.npz"}, {"eps": ["0.1"]}, {"effort": "thorough"}):
        assert not names(report) & names(replace(report, settings=report.settings | change))
    assert names(report) == names(replace(report, robust_accuracy=0.5))
    root = ElementTree.fromstring(report.junit(min_robust_accuracy=0))
    times = [float(case.get("time")) for case in root.iter("testcase")]
    assert sum(times) == float(root.get("time")) == float(root.find("testsuite").get("time")) > 0
