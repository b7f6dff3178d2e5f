"""Declare the commands, their exit statuses, and the arguments that are no keyword of a public function."""

from dataclasses import dataclass

from jostle.cli.gate_flags import HighestByClass, HighestShare, class_share
from jostle.spec import paths, values
from jostle.spec.flags import Flag, Positional, Switch
from jostle.spec.keywords import EVALUATE, EVALUATIONS, KEYWORDS, MODEL_CALLERS
from jostle.spec.option import Option, OptionGroup, option, options_of

DONE, BELOW_GATE, BAD_INPUT, INCONCLUSIVE, INTERRUPTED = 0, 1, 2, 3, 130
STATUSES = {"passed": DONE, "failed": BELOW_GATE, "inconclusive": INCONCLUSIVE}

# Each command is run by the function of the same name in commands.py.
COMMANDS = {
    "demo": "Break a model that plain PGD calls robust.",
    "evaluate": "Measure robust accuracy, and check it.",
    "scan": "Run every threat that suits the data, and rank them on one page.",
    "compare": "Test whether a run or a scan is worse than another.",
    "verify": "Recount the examples in a run folder, with no attack.",
    "features": "Write a starting features.toml for a table.",
}


@dataclass(frozen=True, kw_only=True)
class InputArguments(OptionGroup):
    commands = EVALUATIONS

    folder: str = option("", "The folder of a run.", Positional(), commands=("verify",))
    model: str = option(
        "",
        "The model is file.py:name, package.module:name, timm:NAME, torchvision:NAME, hf:NAME, a URL, a service's "
        ".toml file, or a saved model: ONNX, torch.export, TorchScript, XGBoost, LightGBM, skops or joblib.",
        Positional(paths=paths.model),
        commands=MODEL_CALLERS,
    )
    data: str = option(
        "",
        "The data is a folder of images, or a file: .npz, .npy, .safetensors, .csv, .tsv, .parquet, .txt or .jsonl.",
        Positional(paths=paths.file),
    )
    labels: str | None = option(
        None, "An .npy file of labels, for data that has none.", Flag("NPY", paths=paths.file), heading="the data"
    )


@dataclass(frozen=True, kw_only=True)
class CommandArguments(OptionGroup):
    commands = EVALUATIONS

    config: str | None = option(
        None, "Read any of these arguments from a file. The command line wins, but all gates apply.", Flag("TOML")
    )
    dry_run: bool = option(False, "Print the most that the run can cost, and send no query.", Switch())
    verbose: bool = option(False, "Say which stage ran, on how many inputs, and why.", Switch())


@dataclass(frozen=True, kw_only=True)
class GateArguments(OptionGroup):
    commands = EVALUATE
    heading = "gates"

    min_robust_accuracy: float | None = option(
        None, "Exit with 1 if the robust accuracy is lower.", HighestShare("SHARE", values.fraction)
    )
    min_class_accuracy: dict[str, float] | None = option(
        None,
        "Ask the same of every class, or of one. It may be repeated.",
        HighestByClass("[CLASS=]SHARE", class_share),
    )
    min_proved_accuracy: float | None = option(
        None, "Exit with 1 if less is proved. It implies --prove.", HighestShare("SHARE", values.fraction)
    )


@dataclass(frozen=True, kw_only=True)
class ResultFiles(OptionGroup):
    """Each file is written by the method of the same name, of a `Report` or a `Comparison`."""

    commands = ("compare",)
    heading = "the results"

    junit: str | None = option(
        None, "Write the verdict and the gates as JUnit XML.", Flag("FILE", paths=paths.file), commands=EVALUATE
    )
    markdown: str | None = option(
        None, "Write a summary for a pull request.", Flag("FILE", paths=paths.file), commands=(*EVALUATE, "compare")
    )
    latex: str | None = option(None, "Write a table for a paper.", Flag("FILE"))
    html: str | None = option(None, "Write one page, with the curves together.", Flag("FILE"))


@dataclass(frozen=True, kw_only=True)
class CurveFiles(OptionGroup):
    """Each file is written by the method of the same name, of a `Report`. A scan's folder always has both."""

    commands = EVALUATE
    heading = "the results"

    svg: str | None = option(None, "Write the curves of accuracy as a picture.", Flag("FILE", paths=paths.file))
    csv: str | None = option(None, "Write the accuracy at each radius as a table.", Flag("FILE", paths=paths.file))


@dataclass(frozen=True, kw_only=True)
class RequestLimits(OptionGroup):
    """These are passed to `jostle.Endpoint`."""

    commands = MODEL_CALLERS
    heading = "a served model"

    rate: float | None = option(None, "The most requests a second.", Flag("N", float))
    in_flight: int | None = option(None, "The most requests at once, which is 4 by default.", Flag("N", int))
    timeout: float | None = option(None, "The time for one request, which is 60 by default.", Flag("SECONDS", float))


@dataclass(frozen=True, kw_only=True)
class CompareArguments(OptionGroup):
    commands = ("compare",)

    runs: tuple[str, ...] = option(
        (), "Two run folders or more, or two scans, the old one first.", Positional("RUN", nargs="+")
    )
    names: list[str] | None = option(
        None, "What to call the runs, as in a,b. By default they go by their folders.", Flag("NAMES", values.names)
    )


@dataclass(frozen=True, kw_only=True)
class FeaturesArguments(OptionGroup):
    commands = ("features",)

    data: str = option("", "The table is a .csv or .parquet file.", Positional())
    label: str | None = option(None, "The column that holds the labels.", Flag("COLUMN"))
    file: str = option("features.toml", "The file to write, features.toml by default.", Flag("FILE", name="out"))


_GROUPS = (
    CommandArguments,
    CompareArguments,
    FeaturesArguments,
    GateArguments,
    ResultFiles,
    CurveFiles,
    *KEYWORDS,
    InputArguments,
    RequestLimits,
)


def arguments_of(command: str) -> list[tuple[Option, Flag]]:
    return [(one, one.flag) for one in options_of(command, _GROUPS) if one.flag]
