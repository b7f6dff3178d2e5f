"""Image folders, hub models, and PNG files that still fool the model."""

import csv
import shutil

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

import jostle
from jostle.domains.pictures.files import open_folder
from jostle.models.card import Card

WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def write_folder(folder, x, names):
    for number, (pixels, name) in enumerate(zip(x, names)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray((pixels[0] * 255).round().byte().numpy()).save(folder / name / f"{number:03}.PNG")
    (folder / ".DS_Store").write_bytes(b"\0")
    (folder / names[0] / "._000.PNG").write_bytes(b"\0")
    (folder / "notes.txt").write_text("stray")
    return folder


def listed(folder):
    with open(folder / "labels.csv", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("by_name", [False, True])
def test_a_subset_of_the_classes_keeps_its_labels(digits, tmp_path, by_name):
    net, x, y = digits
    x, y = x[y >= 6], y[y >= 6]
    folder = write_folder(tmp_path / "data", x, [WORDS[k].title() if by_name else str(int(k)) for k in y])
    report = jostle.evaluate(net, folder, eps=24 / 255, class_names=WORDS if by_name else None, out=tmp_path / "run")
    assert report.clean_accuracy > 0.9 and [entry["index"] for entry in report.by_class] == [6, 7, 8, 9]

    rows, files = listed(tmp_path / "run/examples"), sorted(folder.glob("*/[0-9]*.PNG"))
    assert len(rows) == sum(report.broken_by.values()) >= 5
    for row in rows:
        found, clean = (
            np.array(Image.open(f), int) for f in (tmp_path / "run/examples" / row["file"], files[int(row["input"])])
        )
        assert 0 < np.abs(found - clean).max() <= 24
        assert net(torch.tensor(found / 255).float()[None]).argmax() != int(row["label"])


def test_standardised_floats_are_written_when_levels_asks(digits, tmp_path):
    net, x, y = digits
    x = ((x * 255).round() / 255 - 0.3) / 0.4
    report = jostle.evaluate(
        lambda z: net(z * 0.4 + 0.3), x, y, eps=0.1, mean=[0.3], std=[0.4], levels=256, effort="quick", out=tmp_path
    )
    assert report.examples["written"] == sum(report.broken_by.values()) > 20
    assert jostle.evaluate(net, tmp_path / "examples", eps=0).clean_accuracy == 0


def test_names_are_never_mapped_by_sort_order(digits, tmp_path):
    net, x, y = digits
    with pytest.raises(jostle.InputError, match="Sort order would be a guess"):
        jostle.evaluate(net, write_folder(tmp_path, x, [WORDS[k] for k in y]), eps=0.1)


def test_every_ordinary_kind_of_file_gives_the_same_pixels(tmp_path):
    grey = np.arange(48, dtype=np.uint8).reshape(6, 8) * 5
    image, exif = Image.fromarray(grey), Image.Exif()
    exif[0x0112] = 6
    for mode in ("L", "LA", "RGB", "RGBA", "P"):
        image.convert(mode).save(tmp_path / f"{mode}.png")
    image.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    source = open_folder(tmp_path, Card(), None)
    assert torch.equal(source.read(0, 7), (torch.from_numpy(grey) / 255).expand(7, 3, 6, 8))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file: file.write_bytes(b"not a picture"), "cannot be read as an image"),
        (lambda file: Image.new("1", (10_000, 10_000)).save(file), "past the limit"),
        (lambda file: Image.new("L", (9, 8)).save(file), "9 by 8 pixels"),
    ],
)
def test_a_bad_file_is_named(digits, tmp_path, spoil, message):
    net, x, y = digits
    spoil(write_folder(tmp_path, x, [str(int(k)) for k in y]) / "9" / "bad.png")
    with pytest.raises(jostle.InputError, match=f"bad.png.*{message}"):
        jostle.evaluate(net, tmp_path, eps=0.1)


def timm_pipeline():
    net = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    return lambda image, final: int(net(timm_values(transform, image, final)[None]).argmax())


def timm_values(transform, image, final):
    for step in transform.transforms[2 * final :]:
        image = step(image)
    return image


def transformers_pipeline():
    net = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    processor = transformers.AutoImageProcessor.from_pretrained("microsoft/resnet-50")
    return lambda image, final: int(net(**processor(image, do_resize=not final, return_tensors="pt")).logits.argmax())


@pytest.mark.parametrize(
    ("name", "pipeline"), [("timm:resnet18.a1_in1k", timm_pipeline), ("hf:microsoft/resnet-50", transformers_pipeline)]
)
def test_hub_models_agree_with_their_own_pipelines(zoo, tmp_path, name, pipeline):
    predict, rows = pipeline(), listed(zoo.ROOT / "imagenet")[:3]
    for row in rows:
        (tmp_path / "data" / row["file"][:9]).mkdir(parents=True)
        shutil.copy(zoo.ROOT / "imagenet" / row["file"], tmp_path / "data" / row["file"][:9])
    report = jostle.evaluate(name, tmp_path / "data", eps=8 / 255, effort="quick", budget=100, out=tmp_path / "run")
    right = [
        predict(Image.open(zoo.ROOT / "imagenet" / r["file"]).convert("RGB"), False) == int(r["label"]) for r in rows
    ]
    assert report.clean_accuracy == pytest.approx(np.mean(right)) and "after the model's own resize" in str(report)

    examples = listed(tmp_path / "run/examples")
    assert len(examples) == sum(right) >= 2
    assert all(predict(Image.open(tmp_path / "run/examples" / e["file"]), True) != int(e["label"]) for e in examples)
    again = jostle.attack(name, tmp_path / "run/examples", eps=0)
    assert again.success.all() and torch.equal(again.adversarial, report.adversarial[torch.tensor(right)])
