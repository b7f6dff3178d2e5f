"""A list of PIL images and a Hugging Face dataset must give what a folder of the same files gives."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

import jostle
from jostle.domains.pictures import files

NAMES, Y = ["red", "green", "blue"], [0, 0, 1, 1, 2, 2]
SETTINGS = {"eps": 20 / 255, "resize": 10, "crop": 8, "effort": "quick"}


def picture(row):
    pixels = np.random.default_rng(row).integers(0, 150, (12 + row, 20, 3))
    pixels[..., Y[row]] += 15 * (row + 1)
    return Image.fromarray(pixels.astype(np.uint8))


IMAGES = [picture(row) for row in range(6)]


def mean_colour(x):
    return 10 * x.mean((2, 3))


@pytest.fixture(scope="module")
def datasets():
    return pytest.importorskip("datasets")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    for row, image in enumerate(IMAGES):
        (root / str(Y[row])).mkdir(exist_ok=True)
        image.save(root / str(Y[row]) / f"{row}.png")
    return root


def dataset_of(datasets, images=IMAGES, names=NAMES, **columns):
    columns = columns or {"label": Y}
    features = datasets.Features(img=datasets.Image(), **dict.fromkeys(columns, datasets.ClassLabel(names=names)))
    return datasets.Dataset.from_dict({"img": images, **columns}, features)


def test_a_list_gives_what_a_folder_gives(folder):
    opened = [Image.open(path) for path in sorted(folder.rglob("*.png"))]
    expected = jostle.evaluate(mean_colour, folder, **SETTINGS)
    assert 0 < expected.robust_accuracy < 1
    for images in (IMAGES, tuple(opened), opened):  # The files must still be open after the first run.
        assert torch.equal(jostle.evaluate(mean_colour, images, Y, **SETTINGS).adversarial, expected.adversarial)


def test_a_dataset_gives_what_a_folder_gives(datasets, folder):
    expected, paths = jostle.evaluate(mean_colour, folder, **SETTINGS), sorted(map(str, folder.rglob("*.png")))
    data = dataset_of(datasets)
    for one in (
        data,
        dataset_of(datasets, paths),
        data.with_format("torch"),
        data.cast_column("img", datasets.Image("RGB")),
    ):
        report = jostle.evaluate(mean_colour, one, **SETTINGS)
        assert torch.equal(report.adversarial, expected.adversarial)
        assert [entry["name"] for entry in report.by_class] == NAMES
    assert torch.equal(jostle.evaluate(mean_colour, data["img"], Y, **SETTINGS).adversarial, expected.adversarial)
    assert jostle.evaluate(mean_colour, data.select([5, 0]), target="green", **SETTINGS).clean_accuracy == 1


def test_only_the_sampled_images_are_decoded(datasets, monkeypatch):
    decoded, to_8_bits = set(), files.to_8_bits
    monkeypatch.setattr(files, "to_8_bits", lambda image, mode: decoded.add(image.height) or to_8_bits(image, mode))
    report = jostle.evaluate(mean_colour, dataset_of(datasets), limit=3, bounds=(0, 1), **SETTINGS)
    assert decoded == {12, *(12 + row for row in report.settings["sample"])}


@pytest.mark.parametrize("kind", ["list", "dataset"])
def test_a_run_is_resumed_on_the_same_images_only(kind, request, tmp_path):
    def run(images):
        x = images if kind == "list" else dataset_of(request.getfixturevalue("datasets"), images)
        return jostle.evaluate(mean_colour, x, Y, out=tmp_path, **SETTINGS)

    assert run(IMAGES).examples["written"] == run([image.copy() for image in IMAGES]).examples["written"] > 0
    with pytest.raises(jostle.InputError, match="the data"):
        run([*IMAGES[:5], IMAGES[5].rotate(180)])


@pytest.mark.parametrize(
    ("names", "labels", "known"),
    [
        (["blue", "green", "red"], [2, 2, 1, 1, 0, 0], NAMES),
        (["green", "red"], [1, 1, 0, 0], NAMES),
        (["scarlet", "green", "navy"], Y, NAMES),
        (["c", "b", "a"], Y, None),
    ],
)
def test_classes_are_matched_by_name_where_the_indices_differ(datasets, names, labels, known):
    data = dataset_of(datasets, IMAGES[: len(labels)], names, label=labels)
    assert jostle.evaluate(mean_colour, data, class_names=known, **SETTINGS).clean_accuracy == 1


def test_the_column_of_labels_is_chosen(datasets):
    data = dataset_of(datasets, fine=Y, coarse=[0] * 6)
    assert [
        jostle.evaluate(mean_colour, data, label=name, **SETTINGS).clean_accuracy for name in ("fine", "coarse")
    ] == [
        1,
        pytest.approx(1 / 3),
    ]
    assert "No labels were given" in str(jostle.evaluate(mean_colour, dataset_of(datasets, label=[-1] * 6), **SETTINGS))


def test_a_loader_keeps_a_datasets_transform(datasets):
    def transform(rows):
        return {"pixel_values": [torch.tensor(np.array(one)[:8, :8]).movedim(2, 0) / 255 for one in rows["img"]]}

    data = dataset_of(datasets).with_transform(transform)
    with pytest.raises(jostle.InputError, match="has a transform"):
        jostle.evaluate(mean_colour, data, **SETTINGS)
    assert jostle.evaluate(mean_colour, DataLoader(data), Y, eps=0.01, effort="quick").clean_accuracy > 0.5


@pytest.mark.parametrize(
    ("make", "keywords", "words"),
    [
        (lambda d: d.DatasetDict(test=dataset_of(d)), {}, r"such as x\['test'\]"),
        (lambda d: dataset_of(d).to_iterable_dataset(), {}, "is a stream"),
        (lambda d: dataset_of(d).select([]), {}, "no inputs"),
        (lambda d: dataset_of(d, fine=Y, coarse=Y), {}, "Say which holds the labels"),
        (dataset_of, {"label": "kind"}, "no column 'kind'"),
        (dataset_of, {"label": "img"}, "does not hold one class"),
        (lambda d: dataset_of(d, label=[0, -1, 1, 1, 2, 2]), {}, "Row 1 of the dataset has no label"),
        (lambda d: dataset_of(d, [*IMAGES[:5], None]), {}, "Image 5 cannot be read"),
        (lambda d: dataset_of(d, [{"bytes": b"no picture", "path": None}] * 6), {}, "Image 0 cannot be read"),
        (lambda d: dataset_of(d, names=[*NAMES, "grey"]), {}, "4 class names"),
        (lambda d: dataset_of(d, names=["blue", "green", "pink"]), {"class_names": NAMES}, "'pink' is not a class"),
    ],
)
def test_a_dataset_that_cannot_be_read_is_refused(datasets, make, keywords, words):
    with pytest.raises(jostle.InputError, match=words):
        jostle.evaluate(mean_colour, make(datasets), **SETTINGS | keywords)


@pytest.mark.parametrize(
    ("x", "keywords", "words"),
    [
        (IMAGES[0], {}, "Pass a list"),
        ([IMAGES[0], {}], {}, "Image 1 cannot be read as an image: it is a dict"),
        ([Image.new("F", (8, 8))], {}, "Image 0 has floating-point pixels"),
        (IMAGES, {"resize": None, "crop": None}, "Bring the images to one size"),
        (IMAGES, {"label": "kind"}, "this data has none"),
    ],
)
def test_a_list_that_cannot_be_read_is_refused(x, keywords, words):
    with pytest.raises(jostle.InputError, match=words):
        jostle.evaluate(mean_colour, x, **SETTINGS | keywords)


def test_the_library_is_not_imported_to_recognise_its_objects():
    program = "import sys, jostle.domains.pictures.held; sys.exit('datasets' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
