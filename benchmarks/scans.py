"""What a scan costs, and whether it tells models apart."""

import copy
import tempfile

import torch
import torch.nn.functional as F
from common import added_memory, case, few, in_new_process, main, needs, row, table, zoo
from kit.catalogue import TIMM_NAMES
from speed import IMAGENET
from torchvision.transforms.v2 import RandomRotation

import jostle

SHOWN = "rotate", "shift", "brightness", "blur", "noise", "jpeg", "patch", "linf"


@needs(*IMAGENET)
def imagenet():
    count = few(12, 1)
    table(
        f"A scan of {count} photos: half of the right answers fail by", "Model", "Rows for a photo", *SHOWN, "Verdict"
    )
    for name in IMAGENET:
        with zoo.photo_folder() as photos:
            scan = jostle.scan(f"timm:{TIMM_NAMES[name]}", photos, limit=count)
        rows = sum(int(report.queries.sum()) for report in scan.reports.values()) / count
        medians = {one.name: one.median_in_words for one in scan.rows}
        row(f"`{name}`", round(rows), *(medians[threat] for threat in SHOWN), scan.verdict)


def print_memory(count):
    """The model is tiny, so that the memory is jostle's own."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(4), torch.nn.Flatten(), torch.nn.Linear(48, 1000))
    with zoo.photo_folder() as photos, tempfile.TemporaryDirectory() as out:
        (photos / "labels.csv").unlink()
        print(added_memory(jostle.scan, model, photos, resize=224, crop=224, limit=count, budget=30, out=out))


@needs("imagenet")
def memory():
    table("The memory that a scan of a folder adds", "Photos", "MB")
    for count in (few(16, 2), few(160, 4)):  # Both counts fill their shards.
        row(count, int(in_new_process("import scans, sys; scans.print_memory(int(sys.argv[1]))", count)))


@needs("mnist_lenet5_clean")
def fine_tuned():
    model, x, y = case("mnist_lenet5_clean", 3100)
    tuned, turn = copy.deepcopy(model).requires_grad_(), RandomRotation(45)
    optimiser = torch.optim.Adam(tuned.parameters(), 3e-4)
    torch.manual_seed(0)
    for batch in (100 + torch.randint(3000, (150, 32))).clamp(max=len(x) - 1):
        optimiser.zero_grad()
        F.cross_entropy(tuned(torch.stack([turn(one) for one in x[batch]])), y[batch]).backward()
        optimiser.step()
    scans = [jostle.scan(one, x[:40], y[:40]) for one in (model, tuned)]
    print("\nLeNet, and the same after fine-tuning on other digits, turned by up to 45 degrees\n")
    print(jostle.compare(*scans, names=["before", "after"]))


if __name__ == "__main__":
    main(__doc__, imagenet, memory, fine_tuned)
