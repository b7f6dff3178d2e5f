"""Each command takes the values of the options that were given, and returns the exit status."""

import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import jostle
from jostle.cli import gating, outputs
from jostle.cli.arguments import (
    BELOW_GATE,
    DONE,
    INCONCLUSIVE,
    STATUSES,
    CommandArguments,
    CompareArguments,
    FeaturesArguments,
    GateArguments,
    InputArguments,
    RequestLimits,
    ResultFiles,
)
from jostle.cli.progress_bar import progress_bar
from jostle.domains.tables.features import starting_file
from jostle.domains.tables.files.reading import read_table
from jostle.domains.tables.problem import split_label
from jostle.errors import InputError
from jostle.models.adapters.served.address import is_address
from jostle.models.loading import find_in_python, output_name_left
from jostle.report.results import NO_GATE_WITHOUT_EPS
from jostle.runs.cost import telling
from jostle.spec.keywords import KEYWORDS
from jostle.spec.option import options_of
from jostle.toml_text import read_text


def demo(given: dict[str, Any]) -> int:
    from jostle.demo import EPS, defended_classifier

    print("Training a small network on digits, and hiding it behind a defence that rounds its inputs.\n")
    with progress_bar() as progress:
        report = jostle.evaluate(*defended_classifier(), eps=EPS, budget=5000, progress=progress, **given)
    _show(report, given.get("out"))
    return INCONCLUSIVE if report.verdict == "inconclusive" else DONE


def evaluate(given: dict[str, Any]) -> int:
    arguments = CommandArguments.of(given)
    if arguments.dry_run:
        return _dry_run(given)
    with gating.reporting(given):
        keywords = _evaluate_keywords(given)
        with progress_bar(arguments.verbose) as progress, _stating_cost(given):
            report = jostle.evaluate(**keywords, progress=progress)
    _show(report, given.get("out"))
    return gating.conclude(report, given)


def scan(given: dict[str, Any]) -> int:
    arguments, keywords = CommandArguments.of(given), _run_keywords("scan", given)
    if arguments.dry_run:
        print(jostle.dry_run(jostle.scan, **keywords))
        return DONE
    with progress_bar(arguments.verbose) as progress, _stating_cost(given):
        found = jostle.scan(**keywords, progress=progress)
    print(found)
    if "out" in given:
        print(f"\nReport: {Path(given['out'], 'report.html')}")
    return INCONCLUSIVE if found.verdict == "inconclusive" else DONE


def compare(given: dict[str, Any]) -> int:
    arguments, files = CompareArguments.of(given), ResultFiles.of(given).given
    outputs.reserve(files, inputs=arguments.runs)
    comparison = jostle.compare(*arguments.runs, names=arguments.names)
    print(comparison)
    for form, path in files.items():
        outputs.write(path, getattr(comparison, form)())
    return STATUSES[comparison.outcome]


def verify(given: dict[str, Any]) -> int:
    recount = jostle.verify(given["folder"], **_model_and_keywords("verify", given))
    print(recount)
    return DONE if recount.passed else BELOW_GATE


def features(given: dict[str, Any]) -> int:
    arguments = FeaturesArguments.of(given)
    frame, _ = split_label(read_table(Path(arguments.data)), arguments.label)
    file = Path(arguments.file)
    if file.exists():
        raise InputError(f"{file} exists, and may hold your edits. Remove it, or name another with --out.")
    file.write_text(starting_file(frame), encoding="utf-8")
    print(f"Wrote {file}, with {len(frame.columns)} columns. Edit it to say what an attacker may change.")
    return DONE


def _dry_run(given: dict[str, Any]) -> int:
    print(jostle.dry_run(jostle.evaluate, **_evaluate_keywords(given)))
    if not GateArguments.of(given).given:
        return DONE
    print("A dry run measures nothing, so its gates are inconclusive.")  # A forgotten flag must not pass a build.
    return INCONCLUSIVE


def _evaluate_keywords(given: dict[str, Any]) -> dict[str, Any]:
    gates = GateArguments.of(given)
    has_amounts = isinstance(threat := given.get("threat"), dict) and None not in threat.values()
    has_radius = "eps" in given or "features" in given or has_amounts
    if gates.given and not has_radius:
        raise InputError(NO_GATE_WITHOUT_EPS)
    keywords = _run_keywords("evaluate", given)
    if "," not in given.get("norm", ""):  # With one norm, the list that --eps gives can only mean radii.
        keywords["radii"] = keywords.pop("eps", None)
    if gates.min_proved_accuracy is not None:
        if given.get("prove") is False:
            raise InputError("--min-proved-accuracy needs proofs. Leave out --no-prove.")
        keywords.setdefault("prove", True)
    return keywords


def _run_keywords(function: str, given: dict[str, Any]) -> dict[str, Any]:
    """Return all the arguments of `evaluate` or `scan`. Only those that need more than parsing are named here."""
    inputs = InputArguments.of(given)
    if not Path(inputs.data).exists():
        raise InputError(f"There is no file or folder {inputs.data}.")
    keywords = _model_and_keywords(function, given)
    keywords |= {"x": inputs.data, "y": inputs.labels, "name": _short_name(inputs.model, given.get("weights"))}
    if "class_names" in given:
        keywords["class_names"] = _class_names(given["class_names"])
    if "attacks" in given:
        keywords["attacks"] = [find_in_python(*one.rsplit(":", 1)) if ":" in one else one for one in given["attacks"]]
    return keywords


def _model_and_keywords(function: str, given: dict[str, Any]) -> dict[str, Any]:
    """Return the model and the given keywords of a public function. A served model is opened here, with its limits."""
    keywords = {one.name: given[one.name] for one in options_of(function, KEYWORDS) if one.name in given}
    model, output_name, limits = given["model"], given.get("output_name"), RequestLimits.of(given).given
    if is_address(model):
        model = jostle.Endpoint(model, output_name, **limits)
    elif limits:
        flag = "--" + next(iter(limits)).replace("_", "-")
        raise InputError(f"{flag} limits the requests to a served model, and this model is not a URL or a .toml file.")
    return keywords | {"model": model, "output_name": output_name_left(given["model"], model, output_name)}


def _short_name(model: str, weights: str | None) -> str | None:
    """Drop the folders, which mean nothing to a reader elsewhere. Hub models and servers name themselves."""
    if weights is not None:
        return f"{Path(model).name} with {Path(weights).name}"
    return None if is_address(model) or model.startswith(("timm:", "torchvision:", "hf:")) else Path(model).name


def _class_names(names_or_file: str) -> list[str]:
    if "," in names_or_file:
        names = names_or_file.split(",")
    else:
        advice = "--classes takes names with commas between them, or a file with one on each line."
        names = read_text(Path(names_or_file), advice, may_be_pipe=True).splitlines()
    return [name.strip() for name in names if name.strip()]


def _stating_cost(given: dict[str, Any]) -> AbstractContextManager[None]:
    return telling(lambda cost: print(cost, file=sys.stderr)) if is_address(given["model"]) else nullcontext()


def _show(report: jostle.Report, out: str | None) -> None:
    print(report)
    if out is None:
        return
    print(f"\nReport: {Path(out, 'report.html')}")
    if report.examples and report.examples["written"]:
        print(f"Examples: {report.examples['written']} in {Path(out, report.examples['path'])}")
