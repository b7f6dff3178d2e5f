"""Two runs or more, side by side."""

import math
import re
import shutil
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import stored_cases
import torch
from helpers import Around, linear_case, sealed
from markdown_it import MarkdownIt
from scipy import stats

import jostle
from jostle import sizes
from jostle.cli import main
from jostle.comparison.comparison import compare_runs
from jostle.comparison.curves import accuracy_curve
from jostle.comparison.reading import read_run
from jostle.comparison.statistics import paired_interval, sign_test
from jostle.domains.tables.rules.constraints import Constraints
from jostle.domains.tables.threat import TableThreat

MODEL, X, Y = linear_case(shape=(8,), count=1000)
EPS, STORED = 0.02, stored_cases.STORED
ROBUST = MODEL.best_margins(X, Y, EPS).amax(1) <= 0
HOSTILE = r"[a|b]* <i>`x`</i> \input{f} 5%_$&#1 @me ~^ http://x.test"


def evaluate(model=MODEL, count=40, **changes):
    keywords = {"x": X[:count], "y": Y[:count], "eps": EPS, "effort": "quick", "budget": 160, "prove": False}
    return jostle.evaluate(model, **keywords | changes)


def shifted(by):
    return Around(MODEL, lambda net, x: net(x) + torch.tensor([by, 0, 0, 0]))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """`worse` favours class 0 by just enough to be 5 points less robust."""
    folder, leads = tmp_path_factory.mktemp("runs"), MODEL.best_margins(X, Y, EPS)

    def robust(by):
        return (leads + by * ((torch.arange(4) == 0).double() - (Y == 0).double()[:, None])).amax(1) <= 0

    by = next(by for by in np.arange(0, 3, 0.002) if robust(by).sum() <= ROBUST.sum() - 50)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            sizes, "_CPU", replace(sizes._CPU, shard_inputs=500, module_shard_inputs=500)
        )  # fewer shards are quicker
        evaluate(count=1000, out=folder / "old")
        evaluate(count=1000, out=folder / "seed", seed=1)
        evaluate(shifted(by), count=1000, out=folder / "worse")
    return folder, robust(by)


@pytest.fixture(scope="module")
def small():
    return evaluate()


@pytest.fixture
def run(small):
    return read_run(small, "old")


def test_a_model_5_points_worse_on_1000_inputs_fails(runs, monkeypatch, capsys):
    folder, robust = runs
    monkeypatch.chdir(folder)
    assert main(["compare", "old/", "worse/", "--markdown", "ci/a.md", "--latex", "a.tex", "--html", "a.html"]) == 1
    assert "worse is significantly worse than old" in capsys.readouterr().out
    comparison = jostle.compare("old", "worse")
    found = comparison.difference
    assert found.lost == (ROBUST & ~robust).nonzero()[:, 0].tolist()
    assert found.gained == (~ROBUST & robust).nonzero()[:, 0].tolist() and found.gained
    assert found.change == pytest.approx(-0.05, abs=0.002) and found.interval[0] < -0.05 < found.interval[1] < 0
    for file, form in (("ci/a.md", comparison.markdown), ("a.tex", comparison.latex), ("a.html", comparison.html)):
        assert (folder / file).read_text("utf-8") == form() and f"{robust.double().mean() * 100:.1f}" in form()


@pytest.mark.parametrize(
    ("names", "status"), [("old seed", 0), ("worse old", 0), ("old worse seed", 0), ("old seed worse", 1)]
)
def test_the_last_run_against_the_first_decides(runs, names, status):
    assert main(["compare", *(str(runs[0] / name) for name in names.split())]) == status


def test_searches_by_calls_that_differ_only_in_their_seed_pass():
    reports = [evaluate(sealed(MODEL), 20, x=X[:20].numpy(), eps=0.05, budget=520, seed=seed) for seed in (0, 1)]
    assert (reports[0].queries != reports[1].queries).any() and "calls_alone" in [
        one.cause for one in reports[0].findings
    ]
    assert jostle.compare(*reports).passed and jostle.compare(*reversed(reports)).passed


def test_a_weaker_search_cannot_hide_a_loss(run):
    by_calls = replace(run, name="new", in_doubt=8)
    assert compare_runs([run, by_calls]).outcome == "inconclusive"
    assert compare_runs([run, replace(by_calls, in_doubt=2)]).passed
    assert compare_runs([replace(run, in_doubt=1), by_calls]).passed
    cheaper = compare_runs([replace(run, in_doubt=1), replace(by_calls, budget=100)])
    assert cheaper.outcome == "inconclusive" and "The searches differ" in cheaper.markdown()


def test_an_inconclusive_run_never_passes(small, tmp_path):
    unsound = evaluate(budget=5, out=tmp_path / "unsound")
    for reports in ([small, unsound], [unsound, small], [small, unsound, small]):
        comparison = jostle.compare(*reports)
        assert comparison.outcome == "inconclusive" and "(inconclusive)" in comparison.latex()
    model, arguments, keywords = stored_cases.stopped()
    jostle.evaluate(model, *arguments, **keywords, out=tmp_path / "whole")
    assert main(["compare", str(tmp_path / "whole"), str(STORED / "format-1/stopped")]) == 3


def test_a_report_whose_folder_was_used_again_is_refused(tmp_path):
    old = evaluate(out=tmp_path / "run")
    shutil.rmtree(tmp_path / "run")
    with pytest.raises(jostle.InputError, match="no longer holds"):
        jostle.compare(old, evaluate(shifted(1.0), out=tmp_path / "run"))


def test_a_random_model_counts_by_its_chances(run):
    def with_chance(chance):
        return replace(run, name=str(chance), robust={"0.02": [chance] * 40})

    comparison = compare_runs([with_chance(1.0), with_chance(0.6)])
    assert comparison.outcome == "failed" and comparison.difference.change == pytest.approx(-0.4)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"count": 30}, r"the data \(40 inputs and 30\)"),
        ({"x": X[:40].flip(0), "y": Y[:40].flip(0)}, "the data"),
        ({"y": torch.cat([(Y[:1] + 1) % 4, Y[1:40]])}, "the labels"),
        ({"eps": 0.03}, r"eps \(0.02 and 0.03\)"),
        ({"eps": 0.020001}, "the threat's eps"),
        ({"eps": [0.01, 0.02]}, "eps"),
        ({"norm": "l2"}, r"the norm \(linf and l2\)"),
        ({"bounds": (-1, 1)}, "bounds"),
        ({"mask": torch.arange(8) > 0}, "fixed values"),
        ({"top_k": 2}, "the goal"),
        ({"target": 1}, "the goal"),
    ],
)
def test_runs_on_another_question_are_refused(small, changes, words):
    with pytest.raises(jostle.InputError, match=f"differ in [^;]*{words}[^;]*$"):
        jostle.compare(small, evaluate(budget=5, **changes))


def test_the_constraints_of_a_table_must_agree(run):
    def under(cap):
        threat = TableThreat(**vars(run.question.threats[0]), constraints=Constraints(max_changed=cap))
        return replace(run, question=replace(run.question, threats=[threat]))

    assert compare_runs([under(1), under(1)]).passed
    with pytest.raises(jostle.InputError, match="the threat's constraints"):
        compare_runs([under(1), under(2)])


def test_targets_and_stand_ins_for_labels_must_agree():
    targeted = evaluate(target=1, budget=5)
    assert jostle.compare(targeted, targeted).counted == (Y[:40] != 1).nonzero()[:, 0].tolist()
    with pytest.raises(jostle.InputError, match="the targets"):
        jostle.compare(targeted, evaluate(target=2, budget=5))
    with pytest.raises(jostle.InputError, match="none were given"):
        jostle.compare(evaluate(y=None, budget=5), evaluate(shifted(1.0), y=None, budget=5))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("a", "two runs or more"),
        ("a ./a/", "given twice"),
        ("a absent", "not a run folder"),
        ("a table", "the data"),
        ("a b --names x", "one for each run"),
        ("a b --html b/report.html", "would overwrite"),
        ("a b --markdown table", "a folder"),
    ],
)
def test_bad_arguments(tmp_path, monkeypatch, capsys, arguments, words):
    monkeypatch.chdir(tmp_path)
    for name, case in (("a", "images"), ("b", "images"), ("table", "table")):
        shutil.copytree(STORED / "format-2" / case, name)
    assert main(["compare", *arguments.split()]) == 2 and words in capsys.readouterr().err


@pytest.mark.parametrize("folder", sorted(STORED.glob("*/*")), ids=lambda path: "/".join(path.parts[-2:]))
def test_stored_folders_compare_with_newer_runs(folder):
    # The stored tables have the text columns of pandas 3.
    with pd.option_context("future.infer_string", True) if pd.__version__.startswith("2.") else nullcontext():
        model, arguments, keywords = stored_cases.CASES[folder.name]()
    newer = STORED / "format-2" / folder.name
    other = newer if newer.exists() and newer != folder else jostle.evaluate(model, *arguments, **keywords)
    comparison, stored = jostle.compare(folder, other), jostle.load(folder)
    assert comparison.outcome == ("inconclusive" if stored.verdict == "inconclusive" else "passed")
    figures = [np.mean(chances) for chances in comparison.runs[0].robust.values()]
    figures = figures[-1:] if stored.by_norm else figures  # the worst case comes after each norm's own
    assert figures == pytest.approx([entry["robust_accuracy"] for entry in stored.by_radius])
    assert f"{stored.robust_accuracy:.1%}" in comparison.html()


def test_names_stay_text(small):
    comparison = jostle.compare(small, small, names=[HOSTILE, "new\x1b\nline"])
    parsed = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(comparison.markdown())
    cells = [token.children for token, before in zip(parsed[1:], parsed) if before.type == "td_open"]
    assert {child.type for cell in cells for child in cell} == {"text"}
    assert cells[0][0].content.replace("\u2060", "") == HOSTILE and not re.search("@me|#1|://", cells[0][0].content)
    row = comparison.latex().split("\\midrule\n")[1].split(" & ")[0]
    assert not re.search(r"[\\%$&#_~^<>|{}\[*]", re.sub(r"\\text\w+\{\}|\\[%$&#_{}]|\{[\[*]\}", "", row))
    assert "\x1b" not in str(comparison) + comparison.markdown() + comparison.latex()


def test_distances_are_compared_by_their_signs(run):
    before = [0, 0, math.inf, math.inf, *np.linspace(0.1, 0.5, 36).tolist()]

    def against(after):
        return compare_runs([replace(run, distances=before), replace(run, name="new", distances=after)])

    nearer = against([0, 0.1, math.inf, 0.9, *(0.9 * distance for distance in before[4:])])
    assert nearer.outcome == "failed" and nearer.difference.gained == [1]
    assert nearer.difference.lost == list(range(3, 40)) and "Median distance" in nearer.latex()
    assert nearer.html().count("<g ") == 2 and "the sign test" in nearer.html()
    assert against([0.999 * distance for distance in before]).difference.p_value == 1
    curve = accuracy_curve([0, 0.25, 0.5, math.inf], largest=0.5)
    assert [curve[step][1] for step in (0, 99, 100, 199, 200)] == [0.75, 0.75, 0.5, 0.5, 0.25]


def test_runs_with_no_eps_compare_by_their_distances(tmp_path):
    whole_curve = {"eps": None, "budget": None}
    old = evaluate(**whole_curve, out=tmp_path / "old")
    assert jostle.compare(tmp_path / "old", evaluate(**whole_curve, seed=1)).passed
    nearer = Around(MODEL, lambda net, x: net(x) - 0.02 * torch.nn.functional.one_hot(Y[:40][nearest(x)], 4))
    assert jostle.compare(old, evaluate(nearer, **whole_curve)).outcome == "failed"
    assert jostle.compare(old, evaluate(sealed(MODEL), **whole_curve, x=X[:40].numpy())).outcome == "inconclusive"
    with pytest.raises(jostle.InputError, match="eps"):
        jostle.compare(old, evaluate())


def nearest(x):
    return torch.cdist(x.detach().float(), X[:40].float()).argmin(1)


def test_the_worst_case_over_norms_decides(tmp_path):
    both = {"norm": ["linf", "l2"], "eps": [EPS, 0.1], "budget": 320}
    old, new = evaluate(**both, out=tmp_path / "old"), evaluate(shifted(3), **both, out=tmp_path / "new")
    comparison = jostle.compare(tmp_path / "old", tmp_path / "new")
    assert comparison.difference.lost == (old.robust & ~new.robust).nonzero()[:, 0].tolist() != []
    assert "Robust, l2 0.1" in comparison.html()
    assert "default-src 'none'; style-src 'unsafe-inline'" in comparison.html()
    with pytest.raises(jostle.InputError, match="eps"):
        jostle.compare(old, evaluate())


@pytest.mark.parametrize(("lost", "gained"), [(0, 1), (5, 0), (6, 0), (13, 1), (40, 40), (24_700, 25_300)])
def test_the_test_is_exact(lost, gained):
    assert sign_test(lost, gained) == pytest.approx(stats.binomtest(lost, lost + gained).pvalue, rel=1e-6)


def test_the_interval_matches_known_values():
    assert paired_interval(13, 1, 30) == pytest.approx((-0.60803, -0.13129), abs=1e-4)  # R's exact2x2::mcnemarExactDP
    assert paired_interval(0, 0, 1000)[1] == pytest.approx(1 - 0.025 ** (1 / 1000), rel=0.01)


def test_the_interval_covers_the_truth_and_agrees_with_the_test():
    count = 14
    tables = [(lost, gained) for lost in range(count + 1) for gained in range(count + 1 - lost)]
    low, high = np.array([paired_interval(lost, gained, count) for lost, gained in tables]).T
    assert ((low > 0) | (high < 0)).tolist() == [sign_test(*table) < 0.05 for table in tables]
    counts = [(lost, gained, count - lost - gained) for lost, gained in tables]
    for losing, gaining, staying in np.random.default_rng(0).dirichlet([0.6] * 3, 200):
        chances = stats.multinomial.pmf(counts, count, [losing, gaining, staying])
        assert chances[(low <= gaining - losing) & (gaining - losing <= high)].sum() >= 0.95
