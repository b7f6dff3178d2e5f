"""Declare the keywords of the public functions. Their flags, file keys and docstrings are all made from this file.

To add an option, add a field to one of these groups, and a line to the signature of each function that takes it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jostle.models.output_kinds import KINDS
from jostle.spec import paths, values
from jostle.spec.flags import Flag, Merged, Repeated, Switch, SwitchOrValue, TextOrTable, choice
from jostle.spec.option import OptionGroup, option

if TYPE_CHECKING:
    from jostle.goals import Goal

EVALUATE = ("evaluate",)
EVALUATIONS = (*EVALUATE, "scan")
UNDER_ONE_THREAT = ("attack", *EVALUATE)
SEARCHES = ("attack", *EVALUATIONS)
_EFFORT = choice("survey", "quick", "standard", "thorough")
MODEL_CALLERS = (*SEARCHES, "verify")


@dataclass(frozen=True, kw_only=True)
class RadiusOptions(OptionGroup):
    commands = UNDER_ONE_THREAT
    heading = "the threat"

    eps: Any = option(
        None,
        "The radius, such as 8/255, or 10% for a table. An evaluation takes several. Without it, each input's nearest "
        "example is sought.",
        Flag("EPS", values.radii),
        in_python="It may be anything that broadcasts against x. With several norms, it is a dict by their names.",
    )
    radii: Any = option(None, "Several values of eps. The main figure is for the largest.", commands=EVALUATE)
    norm: str | Sequence[str] = option(
        "linf",
        "One of linf, l2, l1 and l0, which counts values or pixels. An evaluation takes several, with an eps for each, "
        "and reports each input's worst case.",
        Flag("NORM", str.lower),
    )


@dataclass(frozen=True, kw_only=True)
class ThreatOptions(OptionGroup):
    commands = SEARCHES
    heading = "the threat"

    radii: list[Any]  # The radii and their one norm are worked out from RadiusOptions.
    norm: str = "linf"
    keeps_dtype: bool = False  # The result must have the dtype of x, unless the user turns the grid off.

    threat: Mapping[str, Any] | str | None = option(
        None,
        "A threat in place of eps and norm, such as rotate=15,shift=5%. One kind alone finds its smallest amount. For "
        "pictures there are rotate, shift, zoom, brightness, contrast, saturation, hue, blur, noise, jpeg and patch. "
        "For text there are edits, typos, lookalikes, invisible and swaps, with alphabet, table and protect.",
        TextOrTable("KIND[=AMOUNT]", values.threat, paths=paths.threat),
        in_python='Amounts go in a dict, as in {"rotate": 30}.',
        commands=UNDER_ONE_THREAT,
    )
    bounds: Any = option(
        None,
        "The valid range, which is 0 to 1 by default. A negative end is typed as in --bounds=-1,1.",
        Flag("LOW,HIGH", values.numbers),
        in_python="Each end broadcasts against x. For uint8, the default is 0 to 255.",
    )
    mask: Any = option(None, "True where a value may change.")
    levels: int | str | None = option(
        None,
        'Search only this many evenly spaced values, such as 256. "off" searches 8-bit data without its grid.',
        Flag("N|off", values.levels),
    )
    features: Any = option(
        None,
        "A TOML file that says what may change in each column of a table.",
        Flag("TOML", paths=paths.file),
        in_python="A dict of the same form works too.",
    )
    mean: Any = option(
        None,
        "The mean that float data was standardised with, or that 8-bit data is to be, such as 0.485,0.456,0.406. "
        "eps and bounds stay in the original units.",
        Flag("MEAN", values.numbers),
        heading="preprocessing",
    )
    std: Any = option(None, "The deviation that goes with mean.", Flag("STD", values.numbers), heading="preprocessing")


@dataclass(frozen=True, kw_only=True)
class GoalOptions(OptionGroup):
    commands = SEARCHES
    heading = "what counts as fooled"

    target: Any = option(
        None,
        "The class to reach. Without it, any wrong class will do.",
        Flag("CLASS"),
        in_python="Each input may have its own.",
    )
    reject: int | str | None = option(
        None, 'The class, or a label such as -1, that means "no answer". Reaching it is no success.', Flag("CLASS")
    )
    top_k: int | None = option(None, "An answer is right if the label is among the k highest.", Flag("K", int))
    threshold: float | None = option(
        None,
        "The probability past which the model says yes, for two classes or for tags. If output is score, it is any "
        "number, and the model's single output is compared with it as it is.",
        Flag("T", values.threshold),
    )
    multi_label: bool = option(
        False, "The labels are multi-hot, each score is its own yes or no, and one wrong tag is a success.", Switch()
    )
    goal: "Goal | None" = option(None, "Any other `jostle.goals.Goal`.", commands=MODEL_CALLERS)


@dataclass(frozen=True, kw_only=True)
class DataOptions(OptionGroup):
    commands = SEARCHES
    heading = "the data"

    text: str | None = option(None, "The column that holds the texts, for a classifier of text.", Flag("COLUMN"))
    label: str | None = option(None, "The column of a table or a CSV file that holds the labels.", Flag("COLUMN"))
    class_names: Any = option(
        None,
        "The names of the classes, in the model's order. The flag takes a,b,c, or a file with one on each line.",
        Flag("NAMES", paths=paths.names_or_file, name="classes"),
    )
    extra_inputs: Any = option(
        None,
        "The model's further arguments, which are not attacked. They are arrays in the data, or in their own files.",
        Merged("NAME[=FILE],...", values.named_files, paths.named_files),
        in_python="Pass a dict from their names to arrays with a row for each input, or a list of names in the data.",
    )
    candidates: Any = option(
        None,
        "Points that another tool found, one for each input, or the folder of a run. Several may be given.",
        Repeated("FILE", paths=paths.file),
        commands=EVALUATE,
    )
    limit: int | None = option(
        None,
        "Evaluate a sample of this many inputs, drawn by the seed, with the classes in their proportions.",
        Flag("N", int),
        commands=EVALUATIONS,
    )


@dataclass(frozen=True, kw_only=True)
class PictureOptions(OptionGroup):
    commands = SEARCHES
    heading = "preprocessing"

    preprocess: str | None = option(
        None, '"imagenet" resizes to 256, crops to 224, and standardises.', choice("imagenet")
    )
    resize: int | Sequence[int] | None = option(
        None, "Resize image files to this shorter side, or to a height and a width.", Flag("N|H,W", values.sides)
    )
    crop: int | Sequence[int] | None = option(
        None, "Keep the centre of image files: a square, or a height and a width.", Flag("N|H,W", values.sides)
    )
    interpolation: str | None = option(
        None, "How image files are resized.", choice("bilinear", "bicubic", "nearest", "lanczos")
    )
    channel_order: str | None = option(None, "The order of channels that the model takes.", choice("rgb", "bgr"))


@dataclass(frozen=True, kw_only=True)
class AttackOptions(OptionGroup):
    commands = ("attack",)

    method: Any = option(
        "auto",
        '"auto" needs no gradients. The others are "spsa", "square", "labels", "descent", "apgd", "pgd", and any '
        "`jostle.method`.",
    )
    budget: int = option(10_000, "The most model rows for one input, the clean check and the final check included.")


@dataclass(frozen=True, kw_only=True)
class RunOptions(OptionGroup):
    commands = EVALUATIONS
    heading = "the search"

    effort: str = option("standard", "How hard to search.", _EFFORT, commands=EVALUATE)
    budget: int | None = option(
        None,
        "The most model rows for one input, over all radii, or for each threat of a scan. The effort sets the default.",
        Flag("N", int),
    )
    max_queries: int | None = option(
        None,
        "The most model rows in all, with trials and retries. The budget is lowered to fit it.",
        Flag("N", int),
        commands=SEARCHES,
    )
    seed: int = option(0, "The seed fixes every random draw.", Flag("SEED", int), commands=SEARCHES)
    surrogate: Any = option(
        None,
        "A differentiable model like this one, which guides the search and costs no queries. Several may be given.",
        Repeated("MODEL", paths=paths.model),
        commands=SEARCHES,
    )
    attacks: Sequence[Any] = option(
        (),
        "Further attacks on the unbroken inputs, such as apgd and square. The flag also takes file.py:name.",
        Flag("NAMES", values.names, paths.attacks),
        in_python="Each is a value that `jostle.attack` takes as its method.",
    )
    prove: bool | float | None = option(
        None,
        "Prove what the attacks leave, in 10 seconds for each input unless a number is given. Trees and linear models "
        "are proved by default.",
        SwitchOrValue("SECONDS", float),
        in_python="Pass True or the seconds, or False to prove nothing.",
        heading="proofs",
    )
    out: str | Path | None = option(
        None,
        "A folder for the reports and the examples. A run that stopped there goes on from where it was.",
        Flag("DIR", paths=paths.file),
        commands=(*EVALUATIONS, "demo"),
        heading="the results",
    )
    name: str | None = option(None, "What the report calls the model.")
    ray: str | bool | None = option(
        None,
        "The address of a running Ray cluster to spread the work over.",
        Flag("ADDRESS"),
        in_python="Pass True if Ray is already connected.",
    )
    progress: Callable[[Any], None] | None = option(None, "A function that is called now and then with a `Progress`.")


@dataclass(frozen=True, kw_only=True)
class ScanOptions(OptionGroup):
    commands = ("scan",)
    heading = "the search"

    effort: str = option("survey", "How hard to search under each threat.", _EFFORT)


@dataclass(frozen=True, kw_only=True)
class LoadKeywords(OptionGroup):
    """These become the `LoadOptions` of models/options.py."""

    commands = MODEL_CALLERS
    heading = "the model"

    weights: Any = option(
        None,
        "A .pth, .pt, .ckpt or .safetensors file, or FILE:PART for a part of one. The model is then a module, or what "
        "builds one.",
        Flag("FILE", paths=paths.file),
        in_python="A state dict or a checkpoint works too.",
    )
    model_args: Mapping[str, Any] | None = option(
        None,
        "Keyword arguments for the class or function that builds the model.",
        Merged("NAME=VALUE,...", values.keywords),
    )
    device: Any = option(
        None, "Where a module or an ONNX file runs, or where a function gets its tensors, such as cuda.", Flag("DEVICE")
    )


@dataclass(frozen=True, kw_only=True)
class CallKeywords(OptionGroup):
    """These go into the `ModelOptions` of models/options.py, which a run folder stores."""

    commands = SEARCHES
    heading = "the model"

    batch_size: int | None = option(
        None,
        "The most rows in one model call. By default it is chosen, and halved if need be.",
        Flag("N", int),
        commands=MODEL_CALLERS,
    )
    output: str | None = option(
        None,
        "What the model returns, if that should not be worked out from its replies. A score is one raw number for the "
        "threshold, and the labels show on which side yes lies. It lies above for a similarity, and below for a "
        "distance. With a distance for each class, the lowest wins.",
        choice(*KINDS),
    )
    output_name: str | None = option(
        None, "The name, key or position of the output that holds the scores.", Flag("NAME"), commands=MODEL_CALLERS
    )
    keep_mode: bool = option(False, "Leave a module in training mode, as for MC dropout.", Switch())


KEYWORDS = (
    RadiusOptions,
    ThreatOptions,
    GoalOptions,
    DataOptions,
    PictureOptions,
    AttackOptions,
    ScanOptions,
    RunOptions,
    LoadKeywords,
    CallKeywords,
)
