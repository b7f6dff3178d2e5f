"""Exported, fitted and served models, beside the same model in process and beside peers."""

import sys
import tempfile
import warnings
from pathlib import Path

import httpx
import numpy as np
import torch
from common import case, causes, few, main, needs, row, table, timed, zoo
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier

import jostle

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
import mlserver_process

QUERIES, IMMUTABLE = few(500, 50), 5


def exported(model, x, folder):
    """Return the path of an ONNX file of the model, which takes a batch of any size."""
    file = Path(folder, "exported.onnx")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, (x[:1],), file, input_names=["input"], dynamic_axes={"input": {0: "n"}}, dynamo=False)
    return file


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


@needs(*zoo.MODELS)
def onnx_zoo():
    table("Robust inputs of 50", "Model", "Norm", "torch", "ONNX", "Its time, over torch's", "Verdict")
    for name in zoo.MODELS:
        model, x, y = case(name, 50)
        radii = (0.05, 1) if "fc" in name else (0.3, 1.5) if "mnist" in name else (4 / 255, 0.5)
        radii = (1 / 255, 0.1) if "resnet20" in name else radii
        with tempfile.TemporaryDirectory() as folder:
            file = exported(model, x, folder)
            jostle.evaluate(file, x[:2], y[:2], eps=0.01, budget=20)  # This keeps the imports off the clock.
            for norm, eps in zip(("linf", "l2"), radii):
                beside_torch(f"`{name}`", model, file, x, y, eps=eps, norm=norm, effort="quick")


@needs("cifar10_cnn_a_adv")
def onnx_exports():
    """timm's architectures at their smallest, with random weights, on CIFAR-10 images; and one int8 graph."""
    import timm
    from onnxruntime import quantization

    table("Robust inputs", "Model", "Norm", "torch", "ONNX", "Its time, over torch's", "Verdict")
    x = torch.nn.functional.interpolate(zoo.data("cifar10", few(12, 2))[0], 64)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.onnx")
        for name in ("resnet18", "mobilenetv3_small_050", "convnext_atto", "vit_tiny_patch16_224"):
            torch.manual_seed(0)
            model = timm.create_model(name, num_classes=10, **({"img_size": 64} if "vit" in name else {}))
            with torch.no_grad():
                for _ in range(few(30)):  # so that batch norm's statistics fit, and the answers depend on the input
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

        quantization.quantize_static(exported(model, x, folder), file, Calibration())
        beside_torch("`cifar10_cnn_a_adv` in int8", model, file, x, y, eps=4 / 255)


@needs("imagenet_resnet18")
def preprocessing():
    """The file holds the bare network, with no normalisation inside."""
    import timm

    name = zoo.item("imagenet_resnet18").repository.removeprefix("timm/")
    net = timm.create_model(name, pretrained=True).eval()
    config = timm.data.resolve_model_data_config(net)
    own = {"resize": int(224 / config["crop_pct"]), "interpolation": config["interpolation"]}
    flags = " ".join(f"--{option} {value}" for option, value in own.items())
    table("Clean accuracy on 200 photos", "Model", "Clean accuracy, %")
    with tempfile.TemporaryDirectory() as folder, zoo.photo_folder() as photos:
        file = exported(net, torch.rand(1, 3, 224, 224), folder)
        for title, model, keywords in (
            (f"`timm:{name}`", f"timm:{name}", {}),
            ("`model.onnx --preprocess imagenet`", file, {"preprocess": "imagenet"}),
            (f"the same, with timm's `{flags}`", file, {"preprocess": "imagenet", **own}),
        ):
            report = jostle.evaluate(model, photos, eps=0, budget=2, limit=few(200), **keywords)
            row(title, f"{100 * report.clean_accuracy:.1f}")


def _corner_search(model, x, y, low, high):
    random = np.random.default_rng(0)
    point, value = x, model.predict_proba(x)[np.arange(len(x)), y]
    for _ in range(QUERIES - 1):
        trial = np.where(random.random(x.shape) < 0.3, np.where(random.random(x.shape) < 0.5, low, high), point)
        score = model.predict_proba(trial)[np.arange(len(x)), y]
        point, value = np.where((score <= value)[:, None], trial, point), np.minimum(score, value)
    return int((model.predict(point) != y).sum())


def _hop_skip_jump(model, x, y, least, span):
    """On columns scaled to [0, 1]. Its settings come to a little over QUERIES for each input."""
    from art.attacks.evasion import HopSkipJump
    from art.estimators.classification import BlackBoxClassifier

    np.random.seed(0)
    victim = BlackBoxClassifier(lambda rows: model.predict_proba(least + rows * span), x.shape[1:], 2, (0, 1))
    scaled, mask = ((x - least) / span).astype("float32"), (np.arange(x.shape[1]) >= IMMUTABLE).astype("float32")
    attack = HopSkipJump(victim, 256, norm=np.inf, max_iter=10, max_eval=40, init_eval=40, verbose=False)
    found = attack.generate(scaled, mask=mask)
    return int(((np.abs(found - scaled).max(1) <= 0.1) & (model.predict(least + found * span) != y)).sum())


@needs()
def trees():
    columns = "jostle", "Corner search", "HopSkipJump", "jostle's queries that break a constraint"
    table(f"Breast cancer, 10% of the range, {QUERIES} queries: inputs broken of 50", "Model", *columns)
    data = load_breast_cancer(as_frame=True)
    x, y = data.data.to_numpy(), data.target.to_numpy()
    least, most = x.min(0), x.max(0)
    limits = {n: {"bounds": [least[k], most[k]], "immutable": k < IMMUTABLE} for k, n in enumerate(data.data)}
    for kind in (RandomForestClassifier, GradientBoostingClassifier):
        model, asked = kind(n_estimators=50, random_state=0).fit(x[::2], y[::2]), []
        rows = [n for n in range(1, len(x), 2) if model.predict(x[n : n + 1])[0] == y[n]][: few(50)]
        reach = 0.1 * (most - least) * (np.arange(x.shape[1]) >= IMMUTABLE)
        low, high = np.maximum(x[rows] - reach, least), np.minimum(x[rows] + reach, most)

        def watched(frame, model=model, asked=asked):
            asked.append(frame.to_numpy())
            return model.predict_proba(asked[-1])

        result = jostle.attack(
            watched, data.data.iloc[rows], y[rows], eps="10%", features={"columns": limits}, budget=QUERIES
        )
        queries = np.concatenate(asked)[:, None]
        stray = int((~((queries >= low - 1e-9) & (queries <= high + 1e-9)).all(2).any(1)).sum())
        peers = (
            _corner_search(model, x[rows], y[rows], low, high),
            _hop_skip_jump(model, x[rows], y[rows], least, most - least),
        )
        row(kind.__name__, int(result.success.sum()), *peers, stray)


@needs()
def served():
    table("MLServer on loopback, digits", "What", "Measured")
    with tempfile.TemporaryDirectory() as folder, mlserver_process.serving_digits(Path(folder)) as (url, model, x, y):
        remote, local = (jostle.evaluate(one, x, y, eps=0.1, budget=2000) for one in (url, model))
        row("Inputs with the same verdict as in process", f"{(remote.robust == local.robust).sum()} of {len(x)}")
        many, client = np.tile(x, (13, 1))[:512], httpx.Client()

        def bare(rows):
            tensor = {"name": "x", "shape": rows.shape, "datatype": "FP32", "data": rows.flatten().tolist()}
            client.post(
                f"{url}/infer", json={"inputs": [tensor], "outputs": [{"name": "predict"}, {"name": "predict_proba"}]}
            ).json()

        for size in (64, 256):
            result, seconds = timed(jostle.attack, url, many, eps=1e-4, budget=60, batch_size=size)
            rows = result.adversarial[:size]
            peer = 60 * size / timed(lambda rows=rows: [bare(rows) for _ in range(60)])[1]
            row(
                f"Rows a second in an attack, over a bare client's, at batch {size}",
                result.queries.sum() / seconds / peer,
            )


if __name__ == "__main__":
    main(__doc__, onnx_zoo, onnx_exports, preprocessing, trees, served)
