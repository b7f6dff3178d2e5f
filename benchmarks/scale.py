"""Where the time goes, and how a run grows with its inputs and its workers."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from common import Stopwatch, case, few, main, needs, resident_megabytes, row, table, timed, zoo
from kit import cache

import jostle

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
import ray_cluster


@needs("cifar10_resnet20")
def share_in_model():
    table("`cifar10_resnet20` at 1/255, 64 inputs", "Attack", "Share of the time inside the model")
    model, x, y = case("cifar10_resnet20", 64)
    for method, budget in (("apgd", 60), ("spsa", 140), ("square", 140)):
        watch = Stopwatch(model)
        _, seconds = timed(jostle.attack, watch, x, y, eps=1 / 255, method=method, budget=budget)
        row(method, watch.seconds / seconds)


@needs("cifar10_cnn_a_adv", "cifar10_cnn_a_mix", "cifar10_resnet20", "mnist_lenet5_adv")
def accelerators():
    table("A forward and backward pass, against plain float32: how many times faster", "Model", *_VARIANTS)
    for name, rows in (("cifar10_cnn_a_adv", 64), ("mnist_lenet5_adv", 64), ("cifar10_resnet20", 64)):
        model, x, _ = case(name, rows)
        plain = _pass_time(model, x)
        row(f"`{name}`", *(plain / _pass_time(*variant(model, x)) for variant in _VARIANTS.values()))
    model, x, _ = case("cifar10_cnn_a_mix", 64)
    _, seconds = timed(_pass_time, torch.compile(model), x[:33], 1)
    print(f"\nCompiling for one more model and batch size takes {seconds:.0f} s.")


_VARIANTS = {
    "`channels_last`": lambda model, x: (model, torch.empty_like(x, memory_format=torch.channels_last).copy_(x)),
    "`torch.compile`": lambda model, x: (torch.compile(model), x),
    "bfloat16": lambda model, x: (torch.autocast("cpu", torch.bfloat16)(model), x),
}


def _pass_time(model, x, repeats=8):
    x = x.detach().requires_grad_()
    return min(timed(lambda: torch.autograd.grad(model(x).sum(), x))[1] for _ in range(repeats))


def _grow(count):
    """In a process of its own, for the peak memory."""
    model, x, y = case("mnist_cnn_a_adv", int(count))
    jostle.evaluate(model, x[:8], y[:8], eps=0.3, effort="quick")
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak that loading the data set made
    with tempfile.TemporaryDirectory() as out:
        _, seconds = timed(jostle.evaluate, model, x, y, eps=0.3, effort="quick", out=out)
    print(json.dumps([seconds, resident_megabytes("VmHWM") - x.nbytes / 2**20]))


@needs("mnist_cnn_a_adv")
def growth():
    table("`mnist_cnn_a_adv` at 0.3, quick, with a run folder", "Inputs", "Seconds", "Peak MB above the data")
    counts = str(few(1000)), str(few(10_000, 40))
    runs = [json.loads(subprocess.check_output([sys.executable, __file__, "_grow", n])) for n in counts]
    row("1,000", *map(round, runs[0]))
    row("10,000", *map(round, runs[1]))
    row("Ratio", *(large / small for small, large in zip(*runs)))


_CSV_CELLS = {
    "Decimals": lambda random, shape: random.normal(size=shape).round(6),
    "Single digits": lambda random, shape: random.integers(0, 10, shape),
}


def _set_up(path):
    """In a process of its own, for the peak memory. The run is stopped where its first query would be."""

    def stop(progress):
        print(json.dumps([time.perf_counter() - start, resident_megabytes("VmHWM"), before]))
        sys.exit()

    before, start = resident_megabytes("VmRSS"), time.perf_counter()
    jostle.evaluate(lambda rows: rows[["c0", "c1"]].to_numpy(float), path, label="y", eps="10%", progress=stop)


@needs()
def large_csv():
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv

    titles = "Seconds", "Peak MiB of the process", "Times the file", "Of which MiB for the imports"
    table("Setting up a run on a 237 MiB CSV of 40 columns, with empty cells", "Cells", *titles)
    for name, draw in _CSV_CELLS.items():
        random = np.random.default_rng(0)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "large.csv")
            with path.open("wb") as file:
                while file.tell() < few(237, 1) * 2**20:
                    block = {f"c{n}": cells for n, cells in enumerate(draw(random, (40, 5000)))}
                    block["c2"] = pa.array(block["c2"], mask=random.random(5000) < 0.01)
                    block["y"] = random.integers(0, 2, 5000)
                    pyarrow.csv.write_csv(
                        pa.table(block), file, pyarrow.csv.WriteOptions(include_header=not file.tell())
                    )
            seconds, peak, imports = json.loads(subprocess.check_output([sys.executable, __file__, "_set_up", path]))
            row(name, round(seconds), peak, peak * 2**20 / path.stat().st_size, imports)


def _on_cluster(workers, count):
    """The clock starts when two shards have finished, so that start-up is left out."""
    ray_cluster.start(int(workers))
    marks, (model, x, y) = {}, case("mnist_cnn_a_adv", int(count))
    report = jostle.evaluate(
        model, x, y, eps=0.3, ray=True, progress=lambda p: marks.setdefault(p.done, time.perf_counter())
    )
    first, last = sorted(marks)[2], max(marks)
    print(json.dumps([(last - first) / (marks[last] - marks[first]), report.robust.tolist()]))


@needs("mnist_cnn_a_adv")
def ray_workers():
    table("`mnist_cnn_a_adv` at 0.3, 4,096 inputs, one thread a worker", "Workers", "Inputs a second", "Ratio", "Same")
    os.environ["JOSTLE_DOWNLOADS"] = str(cache.folder())  # The cluster has another home folder, and no network.
    printed = (ray_cluster.run_isolated(__file__, "_on_cluster", n, few(4096, 1024)) for n in (1, 2))
    runs = [json.loads(text.splitlines()[-1]) for text in printed]
    for workers, (rate, robust) in enumerate(runs, 1):
        row(workers, rate, rate / runs[0][0], robust == runs[0][1])


@needs("imagenet_resnet18", "cifar10_resnet4b")
def driver():
    """What one process must do for every ImageNet input, however many workers there are."""
    from jostle.domains.pictures.files import open_folder
    from jostle.models.loading import as_model
    from jostle.runs.store.folder import RunFolder

    table("Costs for the ImageNet estimate", "What", "Measured")
    model = as_model("timm:resnet18.a1_in1k")
    with zoo.photo_folder() as photos:
        x, seconds = timed(open_folder(photos, model.card, None).read, 0, 64)
    row("Reading and resizing, ms an input", 1000 * seconds / 64)
    with tempfile.TemporaryDirectory() as out:
        jostle.evaluate(model, x[: few(16, 1)], eps=8 / 255, levels=256, effort="quick", out=out)
        folder = RunFolder(Path(out))
        row("Storing, ms an input", 1000 * timed(folder.put, 0, folder.get(0), True)[1] / 16)
    report = jostle.evaluate(*case("cifar10_resnet4b", 200), eps=2 / 255)
    row("Queries an input, standard effort, `cifar10_resnet4b`", round(int(report.queries.sum()) / 200))


@needs("imagenet_resnet50")
def gpu():
    if not torch.cuda.is_available():
        return print("\nThere is no GPU, so its benchmark is skipped.")
    from jostle.models.loading import as_model

    table("ResNet-50 at 224x224: rows a second", "Attack", "Share of the bare model's")
    model, x = as_model("timm:resnet50.a1_in1k"), torch.rand(222, 3, 224, 224, device="cuda")
    with torch.no_grad():
        model(x).cpu()
        bare = 5 * len(x) / timed(lambda: [model(x).cpu() for _ in range(5)])[1]
    for method in ("square", "spsa", "auto"):
        result, seconds = timed(jostle.attack, model, x, eps=1e-5, method=method, budget=140)
        row(method, int(result.queries.sum()) / seconds / bare)


if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1].startswith("_"):
        globals()[sys.argv[1]](*sys.argv[2:])
    else:
        main(__doc__, share_in_model, accelerators, growth, large_csv, ray_workers, driver, gpu)
