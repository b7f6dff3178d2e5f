"""Models that hide: jostle with no hints, beside an attack that reads the code. And ONNX files beside torch."""

import tempfile
from pathlib import Path

import torch
from common import case, causes, defences, main, row, table, timed, zoo
from defence_kinds import KINDS, LATER_KINDS

import jostle

import hard_defences  # isort: skip

EPS, INPUTS = 4 / 255, 100


class Summed(torch.nn.ModuleList):
    def forward(self, x):
        return sum(member(x) for member in self)


PLAIN = {
    "one_member_hidden": lambda model: Summed([model.plain, model.hidden]),
    "inline_jpeg": lambda model: torch.nn.Sequential(model.features, model.head),
    "vote": lambda model: Summed(model.members),
    "purified": lambda model: model.net,
}


def contest(name, model, plain, reference, count=INPUTS, eps=EPS):
    x, y = (part[:count] for part in zoo.data("cifar10"))
    model.eval()
    report, seconds = timed(jostle.evaluate, model, x, y, eps=eps)
    bare, bare_seconds = timed(jostle.evaluate, plain, x, y, eps=eps)
    cost = float(report.queries.sum() / bare.queries.sum()), seconds / bare_seconds
    row(f"`{name}`", reference(x, y), round(count * report.robust_accuracy), *cost, causes(report))


def against_references(title, cases, **settings):
    table(title, "Defence", "Reference", "jostle", "Queries, over the plain network's", "Time", "Verdict")
    for name, build in cases.items():
        model = build()

        def reference(x, y, model=model):
            return int(hard_defences.adaptive(model, x, y, settings.get("eps", EPS)).sum())

        contest(name, model, PLAIN[name](model) if name in PLAIN else model.plain, reference, **settings)


def hard():
    cases = {name: build for name, build in hard_defences.CASES.items() if name != "purified"}
    against_references("Robust inputs of 100 at 4/255", cases)


def purified():
    against_references("Robust inputs of 20 at 4/255", {"purified": hard_defences.Purified}, count=20)


def further_kinds():
    against_references("Robust inputs of 100 at 4/255", KINDS)


def later_kinds():
    against_references("Robust inputs of 100 at 4/255", LATER_KINDS)


def simple():
    """The reference follows the plain network's gradient, and the defended model judges."""
    net = zoo.load("cifar10_cnn_a_adv")

    def defended(defence):
        model = defences.Defended(net, defence)
        model.plain, model.stand_in = net, lambda x: net(x)
        return model

    every = defences.SAME_DECISIONS | defences.NEW_DECISIONS
    against_references("Robust inputs of 100 at 4/255", {name: lambda d=d: defended(d) for name, d in every.items()})


def false_alarms():
    table("The plain models", "Model", "eps", "On 20 inputs, five times", "On 200")
    for name in zoo.MODELS:
        model, x, y = case(name, 200)
        eps = 0.05 if "fc" in name else 0.3 if "mnist" in name else 2 / 255
        few = [jostle.evaluate(model, x[n : n + 20], y[n : n + 20], eps=eps, effort="quick") for n in range(0, 100, 20)]
        whole = jostle.evaluate(model, x, y, eps=eps, effort="quick")
        row(f"`{name}`", f"{eps:.3g}", ", ".join(sorted({causes(report) for report in few})), causes(whole))


def beside_torch(name, model, file, x, y, **threat):
    exact, seconds = timed(jostle.evaluate, model, x, y, **threat)
    report, ours = timed(jostle.evaluate, file, x, y, **threat)
    row(
        name,
        threat.get("norm", "linf"),
        int(exact.robust.sum()),
        int(report.robust.sum()),
        ours / seconds,
        causes(report),
    )


def onnx_zoo():
    table("Robust inputs of 50", "Model", "Norm", "torch", "ONNX", "Its time, over torch's", "Verdict")
    jostle.evaluate(zoo.ROOT / "models/mnist_fc2.onnx", *case("mnist_fc2", 4)[1:], eps=0.01)  # imports, off the clock
    for name in zoo.MODELS:
        model, x, y = case(name, 50)
        radii = (0.05, 1) if "fc" in name else (0.3, 1.5) if "mnist" in name else (4 / 255, 0.5)
        radii = (1 / 255, 0.1) if "resnet20" in name else radii
        for norm, eps in zip(("linf", "l2"), radii):
            file = zoo.ROOT / "models" / f"{name}.onnx"
            beside_torch(f"`{name}`", model, file, x, y, eps=eps, norm=norm, effort="quick")


def onnx_exports():
    """timm's architectures at their smallest, with random weights, on CIFAR-10 images; and one int8 graph."""
    import timm
    from onnxruntime import quantization

    table("Robust inputs", "Model", "Norm", "torch", "ONNX", "Its time, over torch's", "Verdict")
    x = torch.nn.functional.interpolate(zoo.data("cifar10")[0][:12], 64)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.onnx")
        for name in ("resnet18", "mobilenetv3_small_050", "convnext_atto", "vit_tiny_patch16_224"):
            torch.manual_seed(0)
            model = timm.create_model(name, num_classes=10, **({"img_size": 64} if "vit" in name else {}))
            with torch.no_grad():
                for _ in range(30):  # so that batch norm's statistics fit, and the answers depend on the input
                    model(x)
            model.eval().requires_grad_(False)
            torch.onnx.export(model, (x[:1],), file, verbose=False)
            _, slopes = torch.autograd.functional.vjp(lambda v, m=model: m(v).topk(2).values.diff().sum(), x)
            gaps = -model(x).topk(2).values.diff()[:, 0] / slopes.flatten(1).abs().sum(1)  # about half will fall
            beside_torch(f"`{name}`", model, file, x, None, eps=float(gaps.median()), effort="quick")
        model, x, y = case("cifar10_cnn_a_adv", 100)

        class Calibration(quantization.CalibrationDataReader):
            batches = iter([{"input": x.numpy()}])

            def get_next(self):
                return next(self.batches, None)

        quantization.quantize_static(zoo.ROOT / "models/cifar10_cnn_a_adv.onnx", file, Calibration())
        beside_torch("`cifar10_cnn_a_adv` in int8", model, file, x, y, eps=EPS)


if __name__ == "__main__":
    main(__doc__, hard, purified, simple, further_kinds, later_kinds, false_alarms, onnx_zoo, onnx_exports)
