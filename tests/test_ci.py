"""Gates, the files for a CI server, options from a file, and the time left."""

import json
import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import Failing, linear_case

import jostle
from jostle.cli import main, progress_bar
from jostle.cli.parsing import parse
from jostle.runs import progress

HOW_TO = (Path(__file__).resolve().parents[1] / "docs/how-to/ci.md").read_text("utf-8")
WORKFLOW = re.search(r"```yaml\n(.*?)```", HOW_TO, re.DOTALL)[1]
MODEL, X, Y = linear_case(shape=(8,), count=60)
ROBUST = MODEL.best_margins(X, Y, 0.05).amax(1) <= 0
BY_CLASS = [ROBUST[index == Y].double().mean().item() for index in range(4)]
NAMES = ["cat", "dog", '<b>&"é\x1b', "eel"]
NETS = """
from helpers import Failing, Linear
model = Linear((8,))
mortal = Failing(model, 400)
def untouched(x):
    open("asked", "w").close()
    return model(x)
"""
RUN = "evaluate nets.py:model test.npz --eps 0.05 --effort quick"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("test.npz", x=X, y=Y)
    Path("nets.py").write_text(NETS)


@pytest.fixture(scope="module")
def report():
    return jostle.evaluate(MODEL, X, Y, eps=0.05, effort="quick", class_names=NAMES, name=NAMES[2])


def outcomes(report, limits):
    return {gate.name.split()[-1]: gate.outcome for gate in report.gates(min_class_accuracy=limits)}


def test_a_gate_for_each_class(report):
    weakest = NAMES[np.argmin(BY_CLASS)]
    assert set(outcomes(report, min(BY_CLASS)).values()) == {"passed"}
    assert outcomes(report, min(BY_CLASS) + 1e-6) == dict.fromkeys(NAMES, "passed") | {weakest: "failed"}
    assert outcomes(report, {"*": 1, "Cat": 0, 1: 0})["eel"] == "failed"
    assert outcomes(report, {"Cat": 0, 1: 1, "cow": 0}) == {"cat": "passed", "dog": "failed", "cow": "inconclusive"}
    with pytest.raises(jostle.InputError, match="from 0 to 1"):
        report.junit(min_class_accuracy=45)


def test_doubt_goes_against_a_class(report):
    assert set(outcomes(replace(report, verdict="inconclusive"), 0).values()) == {"inconclusive"}
    in_doubt = replace(report, estimated_floor=report.robust_accuracy - 1 / 60)
    assert outcomes(in_doubt, {"cat": BY_CLASS[0]}) == {"cat": "inconclusive"}
    assert outcomes(in_doubt, {"cat": BY_CLASS[0] - 1 / (Y == 0).sum().item()}) == {"cat": "passed"}


@pytest.mark.parametrize(
    ("command", "status", "tags", "words"),
    [
        (f"{RUN} --min-robust-accuracy 10%", 0, [], "Gate passed"),
        (
            f"{RUN} --min-robust-accuracy 10% --min-class-accuracy 0 --min-class-accuracy 1=1",
            1,
            ["failure"],
            "Gate failed",
        ),
        (f"{RUN} --min-class-accuracy cow=0.1", 3, ["error"], "Gate inconclusive"),
        (f"{RUN} --budget 5", 3, ["error"], "Inconclusive measurement"),
        (f"{RUN.replace(':model', ':mortal')} --min-robust-accuracy 0", 3, ["error"] * 2, "Gate inconclusive"),
    ],
)
def test_the_files_agree_with_the_exit_status(command, status, tags, words):
    assert main([*command.split(), "--out", "run", "--junit", "run/junit.xml", "--markdown", "ci/a.md"]) == status
    suite = ElementTree.parse("run/junit.xml").find("testsuite")
    assert [child.tag for child in suite.findall("testcase/*") if child.tag != "system-out"] == tags
    assert (int(suite.get("failures")), int(suite.get("errors"))) == (tags.count("failure"), tags.count("error"))
    assert words in Path("ci/a.md").read_text("utf-8") and words in Path("run/report.html").read_text("utf-8")


def test_an_older_pass_does_not_outlive_a_run_that_was_refused(report):
    Path("junit.xml").write_text(report.junit())
    assert main([*RUN.split(), "--eps", "8", "--junit", "junit.xml"]) == 2
    assert ElementTree.parse("junit.xml").getroot().get("errors") == "1"


@pytest.mark.parametrize(
    "files",
    ["test.npz/a.xml", ".", "new/", "test.npz", "nets.py", "run", "run/report.json", "a.xml --markdown ./a.xml"],
)
def test_paths_that_cannot_be_written_are_refused_before_any_query(files, capsys):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(f"{RUN.replace(':model', ':untouched')} --out run --junit {files}".split()) == 2
    assert "Name a" in capsys.readouterr().err and {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_junit_reader_sees_the_gates(report):
    junitparser = pytest.importorskip("junitparser")
    Path("junit.xml").write_text(report.junit(min_robust_accuracy=0, min_class_accuracy={2: 1, "cow": 0}))
    (suite,) = junitparser.JUnitXml.fromfile("junit.xml")
    assert {case.name: [type(result) for result in case.result] for case in suite} == {
        "the measurement can be relied on": [],
        "robust accuracy": [],
        "robust accuracy of class cow": [junitparser.Error],
        'robust accuracy of class <b>&"é\\x1b': [junitparser.Failure],
    }
    assert {one.name: one.value for one in suite.properties()}["robust_accuracy"] == str(report.robust_accuracy)


def parsed(text, typed=""):
    Path("ci").mkdir(exist_ok=True)
    Path("ci/jostle.toml").write_text(text, encoding="utf-8", newline="")
    return parse(["evaluate", *typed.split(), "--config", "ci/jostle.toml"])[1]


@pytest.mark.parametrize(
    ("text", "typed"),
    [
        ('\ufeffformat_version = 1\r\nEps = ["2/255", 0.1]\r\nbounds = [-1, 1]', "--eps 2/255,0.1 --bounds=-1,1"),
        ("multi_label = true\nprove = false", "--multi-label --no-prove"),
        ("no-prove = true", "--no-prove"),
        ("threat = {rotate = 30}", "--threat rotate=30"),
        ('threat = "rotate=30"', "--threat Rotate=30.0"),
        ('threat = "rotate"', "--threat rotate"),
        ('[threat]\nrotate = 15\nshift = "5%"\nalphabet = "a,b"', "--threat rotate=15,shift=5%,alphabet=a,b"),
        ('extra-inputs = {mask = "b.npy", ids = "c.npy"}', "--extra-inputs mask=ci/b.npy --extra-inputs ids=ci/c.npy"),
        ('prove = true\nnorm = "L2"\ntarget = -1', "--prove --norm l2 --target=-1"),
        ('prove = 1\n[min-class-accuracy]\n"*" = "5%"', "--prove 1 --min-class-accuracy 0.05"),
        ('out = "run"\ncandidates = ["a.npy", "/b.npy"]', "--out ci/run --candidates ci/a.npy --candidates /b.npy"),
        ('classes = "names.txt"\nattacks = ["apgd", "my.py:f"]', "--classes ci/names.txt --attacks apgd,ci/my.py:f"),
        ('classes = ["a", "b"]\nlabel = "jostle.toml"', "--classes a,b --label jostle.toml"),
        ('surrogate = ["a.onnx", "timm:a"]', "--surrogate ci/a.onnx --surrogate timm:a"),
        ('surrogate = ["a.b:c", "http://localhost/m"]', "--surrogate a.b:c --surrogate http://localhost/m"),
    ],
)
def test_a_file_means_what_the_flags_do(text, typed):
    assert parsed(text, "m d") == parsed("", f"m d {typed}")


def test_the_command_line_wins():
    text = 'model = "n.py:net"\ndata = "d.npz"\nseed = 5\nbudget = 9\ncandidates = ["a"]\nprove = true'
    assert [parsed(text)[name] for name in ("model", "data", "seed")] == ["ci/n.py:net", "ci/d.npz", 5]
    options = parsed(text, "m.onnx --seed 0 e.npz --candidates b --no-prove")
    names = "model", "data", "seed", "budget", "candidates", "prove"
    assert [options[name] for name in names] == ["m.onnx", "e.npz", 0, 9, ["b"], False]


def test_a_switch_that_is_false_stays_off():
    assert parsed("keep-mode = false", "m d")["keep_mode"] is False
    assert "prove" not in parsed("no-prove = false", "m d")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("min_robust_acuracy = 0.4", "Did you mean 'min-robust-accuracy'"),
        ("[evaluate]\neps = 0.1", "under no heading"),
        ("eps = 8/255", "need quotes"),
        ("min-robust-accuracy = 45", "'min-robust-accuracy': 45 is not between 0 and 1"),
        ('effort = "fast"', "invalid choice"),
        ('multi_label = "false"', "not true or false"),
        ("seed = true", "needs text, a number"),
        ("seed = 1.5", "invalid int value"),
        ("prove = true\nno-prove = true", "twice"),
        ('threat = "rotate=1,Rotate=2"', "twice"),
        ("top_k = 2\ntop-k = 3", "twice"),
        ('classes = ["a,b", "c"]', "comma"),
        ("format_version = 2", "upgrade"),
        ('model = "m"', "Name the data"),
    ],
)
def test_a_bad_file_is_refused(text, words, capsys):
    Path("jostle.toml").write_text(text)
    assert main(["evaluate", "--config", "jostle.toml"]) == 2 and words in capsys.readouterr().err


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on PATH; conda-forge has it")
def test_the_workflow_passes_actionlint():
    checked = subprocess.run(["actionlint", "-"], input=WORKFLOW, capture_output=True, text=True, timeout=60)
    assert checked.returncode == 0, checked.stdout


def test_the_workflows_commands_run(digits, tmp_path, monkeypatch):
    net, x, y = digits
    monkeypatch.setattr(jostle, "net_of_the_test", net, raising=False)
    Path("base").mkdir()
    np.savez("test.npz", x=x, y=y)
    for folder in (".", "base"):
        Path(folder, "nets.py").write_text("from jostle import net_of_the_test as model")
    Path("jostle.toml").write_text(re.search(r"```toml\n(.*?)```", HOW_TO, re.DOTALL)[1])
    commands = re.findall(r"run: jostle (.*)", WORKFLOW.replace("$GITHUB_STEP_SUMMARY", "summary.md"))
    for command, folder in zip(commands, ["base", ".", "."], strict=True):
        monkeypatch.chdir(tmp_path / folder)
        assert main(shlex.split(command.partition(" ||")[0])) == 0
    assert "Comparison passed" in Path("summary.md").read_text("utf-8")
    assert json.loads(Path("new/report.json").read_text())["settings"]["eps"] == ["8/255"]


def test_the_time_left_goes_by_the_work_of_this_call(monkeypatch):
    """Time is counted in model rows, so that the estimate can be checked against what the run then takes."""
    _, x, y = linear_case(shape=(8,), count=512)
    model, seen = Failing(MODEL, 6000), []
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: float(model.rows)))
    with pytest.raises(jostle.ModelError):
        jostle.evaluate(model, x, y, eps=0.05, effort="quick", out="run")
    model = Failing(MODEL)
    jostle.evaluate(model, x, y, eps=0.05, effort="quick", out="run", progress=lambda p: seen.append((model.rows, p)))
    now, first = next((now, told) for now, told in seen if told.seconds_left is not None)
    assert 256 <= first.done < 512 and first.seconds_left == pytest.approx(model.rows - now, rel=0.35)
    assert first.most_seconds_left > model.rows - now and seen[-1][1].seconds_left is None


def test_a_log_gets_the_time_left_once_a_minute(monkeypatch, capsys):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(progress_bar, "time", clock)
    with progress_bar.progress_bar() as show:
        for now, left in ((30, None), (61, None), (90, 700), (125, 600)):
            clock.monotonic = lambda now=now: now
            show(jostle.Progress(now, 1000, "pgd", 5000, 10**6, left, 9000))
    assert capsys.readouterr().err.strip().splitlines() == [
        "jostle: 61 of 1,000 done, 5,000 queries, with inputs searched in groups that finish together",
        "jostle: 125 of 1,000 done, 5,000 queries, about 10 min left",
    ]
