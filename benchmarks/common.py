"""What the benchmarks share: the zoo, a stopwatch for models, tables, and the choice of sections."""

import argparse
import functools
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import torch
from torch import nn

sys.path.insert(0, os.environ.get("JOSTLE_ZOO", str(Path(__file__).resolve().parents[2] / "shared" / "zoo")))
try:
    import defences
    import modern
    import referee
    import zoo
except ImportError as error:
    sys.exit(f"The benchmarks need the model zoo ({error}). Set JOSTLE_ZOO to its folder.")

__all__ = ["defences", "modern", "referee", "zoo"]


# A third of the zoo. No number in the default attack, the label attacks or the schedule was set with these in view.
HELD_OUT = (
    "cifar10_cnn_a_adv4",
    "cifar10_cnn_a_mix4",
    "cifar10_resnet4b",
    "cifar10_groupsort",
    "cifar10_sigmoid_adv",
    "imagenet_resnet18",
    "imagenet_resnet50",
    "mnist_lenet5_adv",
    "mnist_wong_kolter",
)


def named(name):
    return f"`{name}`" + " †" * (name in HELD_OUT)


def load(name):
    if name != "imagenet_resnet50":
        return (modern if name in modern.EPS else zoo).load(name)
    import timm

    net = timm.create_model("resnet50.a1_in1k", pretrained=True)
    standardise = zoo.Standardise(net.pretrained_cfg["mean"], net.pretrained_cfg["std"])
    return nn.Sequential(standardise, net).eval().requires_grad_(False)


def case(name, count, data=None):
    x, y = zoo.data(data or name.split("_")[0])
    return load(name), x[:count].clone(), y[:count].clone()


def correct_only(model, x, y):
    with torch.no_grad():
        correct = torch.cat([model(part).argmax(1) for part in x.split(32)]) == y
    return x[correct], y[correct]


def remembered(function):
    """For counts that follow from the seed and not from the clock: they are kept in BENCHMARK_CACHE, if it is set."""

    @functools.wraps(function)
    def wrapper(*args):
        if "BENCHMARK_CACHE" not in os.environ:
            return function(*args)
        file = Path(os.environ["BENCHMARK_CACHE"], re.sub(r"\W+", "_", f"{function.__name__}{args}") + ".pt")
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            torch.save(function(*args), file)
        return torch.load(file)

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


def main(description, *sections):
    """Run the sections named on the command line, or all of them."""
    by_name = {section.__name__: section for section in sections}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of: {', '.join(by_name)}")
    names = parser.parse_args().sections or by_name
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    for name in names:
        by_name[name]()
