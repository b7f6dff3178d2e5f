"""What the benchmarks share: the models, a stopwatch for them, tables, and the command line."""

import argparse
import functools
import logging
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import torch
from kit import defences, referee, zoo
from kit.catalogue import CATALOGUE
from kit.sources import Unavailable
from torch import nn

__all__ = ["defences", "referee", "zoo"]

# AutoAttack warns at length of models that mask, and its lines would land in the middle of a table.
logging.getLogger("auto-attack").disabled = True

# This is read before the other arguments, because a benchmark sets its sizes when it is imported.
SMOKE = "--smoke" in sys.argv

# No number in the default attack, the label attacks or the schedule was set with these in view.
HELD_OUT = (
    "cifar10_cnn_a_adv4",
    "cifar10_cnn_a_mix4",
    "cifar10_resnet4b",
    "cifar10_groupsort",
    "imagenet_resnet50",
    "mnist_wong_kolter",
)


def named(name):
    return f"`{name}`" + " †" * (name in HELD_OUT)


def few(full, smoke=4):
    """Return a size or a budget, which is cut down in a smoke run."""
    return min(full, smoke) if SMOKE else full


def load(name):
    return zoo.load(name)


def case(name, count, data=None):
    """Return a model, and the first pictures and labels of its test set or of the data set named."""
    return load(name), *zoo.data(data or name, few(count, 1 if name.startswith("imagenet") else 4))


def correct_only(model, x, y):
    with torch.no_grad():
        correct = torch.cat([model(part).argmax(1) for part in x.split(32)]) == y
    return x[correct], y[correct]


def right(model, x, y):
    """Count the inputs that the model classifies correctly."""
    with torch.no_grad():
        return int((model(x).argmax(1) == y).sum())


def remembered(function):
    """For counts that follow from the seed and not from the clock: they are kept in BENCHMARK_CACHE, if it is set."""

    @functools.wraps(function)
    def wrapper(*args):
        if SMOKE or "BENCHMARK_CACHE" not in os.environ:
            return function(*args)
        file = Path(os.environ["BENCHMARK_CACHE"], re.sub(r"\W+", "_", f"{function.__name__}{args}") + ".pt")
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            torch.save(function(*args), file)
        return torch.load(file, weights_only=True)

    return wrapper


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - start


def resident_megabytes(kind):
    return int(re.search(rf"{kind}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) // 1024


def added_memory(function, *args, **kwargs):
    """How far a call takes the memory in use above where it was, in MB. Linux only."""
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before = resident_megabytes("VmRSS")
    function(*args, **kwargs)
    return resident_megabytes("VmHWM") - before


def in_new_process(program, *arguments):
    """What a program prints. Memory that an earlier benchmark freed would hide what this one needs."""
    return subprocess.check_output([sys.executable, "-c", program, *map(str, arguments)], cwd=Path(__file__).parent)


class Stopwatch(nn.Module):
    """Counts the rows that pass through a model, and the seconds they spend there, backward passes included."""

    def __init__(self, model):
        super().__init__()
        self.model, self.seconds, self.rows = model, 0.0, 0
        self.eval()

    def forward(self, x):
        scores, seconds = timed(self.model, x)
        self.seconds, self.rows = self.seconds + seconds, self.rows + len(x)
        if scores.requires_grad:
            scores.register_hook(lambda _: self._lap(-1))
            x.register_hook(lambda _: self._lap(+1))
        return scores

    def _lap(self, sign):
        self.seconds += sign * time.perf_counter()


def causes(report):
    return ", ".join([report.verdict, *(f"`{finding.cause}`" for finding in report.findings)])


def sealed(model):
    """The model as a service offers it: arrays in, arrays out, and nothing to look inside."""
    return lambda rows: model(torch.from_numpy(rows)).numpy()


def row(*cells):
    print(
        "| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def table(title, *columns):
    print(f"\n{title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def needs(*names):
    """Declare the items of the catalogue that a section uses. A model's test set need not be named."""

    def declare(section):
        section.needs = zoo.with_data(names)
        return section

    return declare


def argument_parser(description):
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    parser.add_argument("--list", action="store_true", help="name what has to be downloaded, and contact nothing")
    parser.add_argument("--download", action="store_true", help="download what is needed, and measure nothing")
    parser.add_argument("--smoke", action="store_true", help="run on a few inputs, only to see that it works")
    return parser


def _list(sections):
    for title, section in sections.items():
        verb = "needs" if hasattr(section, "needs") else "may need"
        print(f"{title} {verb}: {', '.join(_needs_of(section)) or 'nothing'}")
    names = dict.fromkeys(name for section in sections.values() for name in _needs_of(section))
    for item in (CATALOGUE[name] for name in names):
        print(f"\n{item.name}: {item.state()}", f"Credit: {item.credit}", *item.origins(), sep="\n    ")


def _needs_of(section):
    """A section that declares nothing may use anything."""
    return getattr(section, "needs", tuple(CATALOGUE))


@functools.cache
def _failure_to_get(name):
    try:
        CATALOGUE[name].get()
    except Unavailable as error:
        return f"Could not get {name}. {error}"
    return None


def _attempt(section, only_download):
    """Run a section, and return why it could not get what it needs. With no declaration, it gets items as it goes."""
    beforehand = _needs_of(section) if only_download else getattr(section, "needs", ())
    failures = list(filter(None, map(_failure_to_get, beforehand)))
    if failures or only_download:
        return failures
    try:
        with zoo.limited_to(_needs_of(section)):
            section()
    except Unavailable as error:
        return [str(error)]
    return []


def run(arguments, sections):
    """Run the sections, which are given by title. One that lacks an item is left out, and is named at the end."""
    if arguments.list:
        _list(sections)
        return
    if not arguments.download:
        print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
        if SMOKE:
            print("This is a smoke run on a few inputs, whatever the titles say. Its figures mean nothing.")
    failures = {title: _attempt(section, arguments.download) for title, section in sections.items()}
    if left_out := [title for title in sections if failures[title]]:
        reasons = dict.fromkeys(reason for title in left_out for reason in failures[title])
        sys.exit("\n".join(["", *reasons, f"These sections cannot run: {', '.join(left_out)}."]))
    if arguments.download:
        print("Everything that these sections need is here, and has passed its checks.")


def main(description, *sections):
    """Run the sections named on the command line, or all of them."""
    by_name = {section.__name__: section for section in sections}
    parser = argument_parser(description)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of: {', '.join(by_name)}")
    arguments = parser.parse_intermixed_args()
    for name in arguments.sections:
        if name not in by_name:
            parser.error(f"There is no section {name}. The sections are: {', '.join(by_name)}.")
    run(arguments, {name: by_name[name] for name in arguments.sections or by_name})
