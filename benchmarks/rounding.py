"""Plain models in float32 and in low precision: none may be called masked, or cost much more for its rounding."""

import argparse
import tempfile

import torch
from common import Stopwatch, causes, modern, row, table, zoo
from torch import nn

import jostle

PLAIN = [*zoo.MODELS, "imagenet_resnet18", *(name for name in modern.EPS if name != "gtsrb_binarised")]
OTHER_BATCH_SIZES = (1, 3)


class Autocast(nn.Module):
    """Runs a network in low precision and returns float32, so that the dtype of its replies shows nothing."""

    def __init__(self, net, dtype, softmax):
        super().__init__()
        self.net, self.dtype, self.softmax = net, dtype, softmax

    def forward(self, x):
        with torch.autocast(x.device.type, self.dtype):
            logits = self.net(x).float()
        return logits.softmax(1) if self.softmax else logits


def plain_case(name, count):
    """Return a model, its first inputs and labels, and a radius at which some of them survive."""
    source = modern if name in modern.EPS else zoo
    x, y = source.data(name)
    if name in modern.EPS:
        eps = modern.EPS[name]
    elif name.startswith("mnist"):
        eps = 0.05 if "fc" in name or "clean" in name else 0.3
    else:
        eps = {"imagenet_resnet18": 0.25, "cifar10_resnet20": 0.5}.get(name, 2) / 255
    return source.load(name), x[:count].clone(), y[:count].clone(), eps


def measure(model, x, y, eps, effort):
    """Return the report, the rows that passed through the model, and the examples that another batch size undid."""
    counted = Stopwatch(model)
    with tempfile.TemporaryDirectory() as folder:
        report = jostle.evaluate(counted, x, y, eps=eps, effort=effort, out=folder)
        recounts = [jostle.verify(folder, model, batch_size=size) for size in OTHER_BATCH_SIZES]
    return report, counted.rows, len({index for recount in recounts for index in recount.not_fooling})


def figure(report):
    if report.has_radius:
        return int(report.robust.sum())
    return f"{report.distance[report.distance > 0].median():.4g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of: {', '.join(PLAIN)}")
    parser.add_argument("--inputs", type=int, default=100, help="how many of the first inputs to evaluate")
    parser.add_argument("--effort", default="standard")
    parser.add_argument("--dtype", default="bfloat16", choices=("bfloat16", "float16"))
    parser.add_argument("--softmax", action="store_true", help="return probabilities, computed in float32")
    parser.add_argument("--no-eps", action="store_true", help="search for each input's nearest example")
    arguments = parser.parse_args()

    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    measured = "Median distance" if arguments.no_eps else "Robust"
    columns = measured, "Verdict", "Passes", "Times float32's", "Lost at another batch size"
    table(f"The first {arguments.inputs} inputs, at the {arguments.effort} effort", "Model", "Precision", *columns)
    for name in arguments.models or PLAIN:
        net, x, y, eps = plain_case(name, arguments.inputs)
        forms = {
            "float32": nn.Sequential(net, nn.Softmax(1)) if arguments.softmax else net,
            arguments.dtype: Autocast(net, getattr(torch, arguments.dtype), arguments.softmax),
        }
        passes = {}
        for form, model in forms.items():
            report, passes[form], lost = measure(model, x, y, None if arguments.no_eps else eps, arguments.effort)
            row(f"`{name}`", form, figure(report), causes(report), passes[form], passes[form] / passes["float32"], lost)


if __name__ == "__main__":
    main()
