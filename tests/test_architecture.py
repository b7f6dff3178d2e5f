"""The rules of docs/architecture.md that the import linter cannot hold, and its recipes."""

import ast
import re
from collections import Counter
from dataclasses import dataclass, fields
from graphlib import TopologicalSorter
from pathlib import Path

import torch
from helpers import causes, linear_case

import jostle
from jostle.domains.arrays import domain as arrays
from jostle.engine.outcomes import Outcomes
from jostle.evaluation.diagnostics.catalogue import DIAGNOSTICS
from jostle.evaluation.measurements import MEASUREMENTS, Measurement, input_set
from jostle.evaluation.stage import Diagnostic
from jostle.evaluation.strategies.ball import Additions

SOURCE = Path(jostle.__file__).parent
TREES = {
    ".".join(file.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        file.read_text()
    )
    for file in SOURCE.rglob("*.py")
}


def imported_by(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (
                name if (name := f"{node.module}.{alias.name}") in TREES else node.module for alias in node.names
            )


def test_there_are_no_import_circles():
    # The package itself imports its public names only for type checkers, and at run time on first use.
    modules = TREES.keys() - {"jostle"}
    graph = {name: set(imported_by(TREES[name])) & modules for name in modules}
    assert len(list(TopologicalSorter(graph).static_order())) == len(modules)


def test_each_class_name_has_one_meaning():
    names = Counter(node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []


def test_only_the_engine_writes_outcomes():
    written = re.compile(rf"\boutcomes\.({'|'.join(part.name for part in fields(Outcomes))})\b(\[.*\])?$")

    def changed(node):
        if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            return ast.unparse(node)
        is_in_place = isinstance(node, ast.Attribute) and re.fullmatch(r"[a-z_]*[a-z]_", node.attr)
        return ast.unparse(node.value) if is_in_place else ""

    writers = {name for name, tree in TREES.items() for node in ast.walk(tree) if written.search(changed(node))}
    assert {name.split(".")[1] for name in writers} == {"engine"}


def test_a_new_diagnostic_is_measured_pooled_stored_and_reported(monkeypatch, tmp_path):
    monkeypatch.setitem(MEASUREMENTS, "DarkInputs", None)  # This takes the class out again afterwards.

    @dataclass
    class DarkInputs(Measurement):
        dark: set[int] = input_set()  # noqa: RUF009

        holds_at_every_radius = True

    def probe(context):
        context.measured[DarkInputs].dark = context.outcomes.indices(context.x.mean(1) < 0.3)

    def finding(facts):
        return jostle.Finding(
            "dark_inputs", "remark", "Some are dark.", "", inputs=sorted(facts.measured[DarkInputs].dark)
        )

    monkeypatch.setattr(arrays, "Additions", lambda: Additions((*DIAGNOSTICS, Diagnostic(finding, probe))))
    model, x, y = linear_case(shape=(4,), count=150)
    dark = (x.mean(1) < 0.3).nonzero()[:, 0].tolist()
    for _ in range(2):  # The second time, the measurements come from the folder.
        report = jostle.evaluate(model, x, y, radii=[0.01, 0.02], effort="quick", out=tmp_path)
        assert report.findings[-1].inputs == dark and min(dark) < 128 <= max(dark)


def test_the_name_of_an_attack_decides_nothing():
    model, x, y = linear_case(shape=(12,), count=60)

    def climb(cohort):
        cohort.state.point = cohort.region.clean
        for _ in cohort.steps(5):
            reply = yield jostle.Candidate(cohort.state.point, cohort.margin)
            cohort.state.point = cohort.region.pull_in(cohort.state.point + cohort.region.steepest(reply.gradient))

    one, other = (
        jostle.evaluate(model, x, y, eps=0.05, effort="quick", attacks=[jostle.method(climb, name=name)])
        for name in ("labels", "mine")
    )
    assert causes(one) == causes(other) and torch.equal(one.queries, other.queries)
