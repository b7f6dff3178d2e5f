"""The verdict and the gates as JUnit XML, which CI servers show as tests."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from jostle.errors import as_text
from jostle.report import text
from jostle.report.gates import Gate
from jostle.report.results import Results

_MEASUREMENT = "the measurement can be relied on"
_TAGS = {"failed": "failure", "inconclusive": "error"}


def render(report: Results, gates: list[Gate]) -> str:
    reasons = [str(finding) for finding in report.findings if finding.severity == "inconclusive"]
    outcome = "inconclusive" if report.verdict == "inconclusive" else "passed"
    measurement = Gate(_MEASUREMENT, outcome, " ".join([text.verdict(report), *reasons]))
    figures = {name: getattr(report, name) for name in ("clean_accuracy", "robust_accuracy", "proved_accuracy")}
    properties = {"model": report.settings["model"], "verdict": report.verdict, **figures}
    return _document(_suite_name(report), [measurement, *gates], properties, text.summary(report), report._seconds)


def without_a_result(reason: str) -> str:
    return _document("jostle", [Gate(_MEASUREMENT, "inconclusive", reason)], {}, reason, seconds=0.0)


def _suite_name(report: Results) -> str:
    """Name the run by what was asked, since CI servers merge the tests that share a suite, a class and a name."""
    settings = report.settings
    data = f" on {settings['data']}" if settings.get("data") else ""
    return as_text(f"jostle: {settings['model']}{data}, {text.headline(report)}, {settings['effort']} effort")


def _document(suite_name: str, cases: list[Gate], properties: dict[str, object], output: str, seconds: float) -> str:
    """Text goes through `as_text`, since XML has no way to hold most control characters."""
    outcomes = [case.outcome for case in cases]
    counts = {"tests": len(cases), "failures": outcomes.count("failed"), "errors": outcomes.count("inconclusive")}
    totals = {name: str(count) for name, count in counts.items()} | {"time": f"{seconds:.3f}"}
    root = Element("testsuites", totals)
    suite = SubElement(root, "testsuite", {"name": suite_name, **totals, "skipped": "0"})
    listed = SubElement(suite, "properties")
    for name, value in properties.items():
        if value is not None:
            SubElement(listed, "property", name=name, value=as_text(value))
    for case in cases:
        spent = seconds if case.name == _MEASUREMENT else 0.0  # A gate only reads the measurement.
        element = SubElement(suite, "testcase", classname=suite_name, name=as_text(case.name), time=f"{spent:.3f}")
        message = as_text(case.message)
        if case.outcome in _TAGS:
            SubElement(element, _TAGS[case.outcome], type=case.outcome, message=message).text = message
        else:
            SubElement(element, "system-out").text = message
    SubElement(suite, "system-out").text = as_text(output)
    ElementTree.indent(root)
    # In ASCII, with references for the rest, so that the file is right in whatever encoding it is saved.
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "us-ascii").decode()}\n'
