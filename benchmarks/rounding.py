"""Plain models in float32 and in low precision: none may be called masked, or cost much more for its rounding."""

import tempfile

import torch
from common import Stopwatch, argument_parser, case, causes, needs, row, run, table
from torch import nn

import jostle

# Each model has a radius at which some of its inputs survive.
RADII = {
    **dict.fromkeys(("mnist_lenet5_clean", "mnist_fc2", "mnist_fc4"), 0.05),
    **dict.fromkeys(("mnist_lenet5_adv", "mnist_cnn_a_adv"), 0.3),
    **{f"cifar10_cnn_a_{kind}": 2 / 255 for kind in ("adv", "adv4", "mix", "mix4")},
    **{f"cifar10_{kind}": 2 / 255 for kind in ("resnet2b", "resnet4b", "vit_pgd", "sigmoid_adv", "groupsort")},
    "cifar10_resnet20": 0.5 / 255,
    "cifar10_resnet38_adv": 8 / 255,
    **{
        f"imagenet_{kind}": 0.25 / 255
        for kind in ("resnet18", "vit_tiny", "convnext_atto", "efficientnet_b0", "mobilenetv3")
    },
}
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


def compare(names, arguments):
    measured = "Median distance" if arguments.no_eps else "Robust"
    columns = measured, "Verdict", "Passes", "Times float32's", "Lost at another batch size"
    table(f"The first {arguments.inputs} inputs, at the {arguments.effort} effort", "Model", "Precision", *columns)
    for name in names:
        (net, x, y), eps = case(name, arguments.inputs), RADII[name]
        forms = {
            "float32": nn.Sequential(net, nn.Softmax(1)) if arguments.softmax else net,
            arguments.dtype: Autocast(net, getattr(torch, arguments.dtype), arguments.softmax),
        }
        passes = {}
        for form, model in forms.items():
            report, passes[form], lost = measure(model, x, y, None if arguments.no_eps else eps, arguments.effort)
            row(f"`{name}`", form, figure(report), causes(report), passes[form], passes[form] / passes["float32"], lost)


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of: {', '.join(RADII)}")
    parser.add_argument("--inputs", type=int, default=100, help="how many of the first inputs to evaluate")
    parser.add_argument("--effort", default="standard")
    parser.add_argument("--dtype", default="bfloat16", choices=("bfloat16", "float16"))
    parser.add_argument("--softmax", action="store_true", help="return probabilities, computed in float32")
    parser.add_argument("--no-eps", action="store_true", help="search for each input's nearest example")
    arguments = parser.parse_args()
    names = arguments.models or list(RADII)
    if unknown := set(names) - set(RADII):
        parser.error(f"There is no model {', '.join(sorted(unknown))}. The models are: {', '.join(RADII)}.")
    run(arguments, {"rounding": needs(*names)(lambda: compare(names, arguments))})


if __name__ == "__main__":
    main()
