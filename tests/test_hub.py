"""Tiny local timm and transformers models get what their own pipelines give them."""

import json

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import transformers
from PIL import Image

import jostle
from jostle.data.class_names import class_indices
from jostle.domains.pictures.files import open_folder
from jostle.models.adapters.processors import split_processor
from jostle.models.loading import as_model


@pytest.fixture
def photo(tmp_path):
    """A reddish one, alone in the folder `photos`."""
    torch.manual_seed(0)
    noise = np.random.default_rng(0).integers(0, 50, (32, 32, 3))
    image = Image.fromarray((noise + np.array([180, 90, 10])).astype(np.uint8))
    (tmp_path / "photos").mkdir()
    image.save(tmp_path / "photos/a.png")
    return image


def saved_resnet(folder, processor, channels):
    config = transformers.ResNetConfig(num_channels=channels, embedding_size=8, hidden_sizes=[8], depths=[1])
    net = transformers.ResNetForImageClassification(config).eval()
    net.save_pretrained(folder)
    processor.save_pretrained(folder)
    return net


def saved_timm(folder, classes=3, channels=3, statistics=(0.4, 0.5, 0.6), **labels):
    net = timm.create_model("test_resnet", num_classes=classes, in_chans=channels).eval()
    data = {"input_size": [channels, 32, 32], "crop_pct": 1.0, "mean": statistics, "std": statistics}
    config = {"architecture": "test_resnet", "num_classes": classes, "model_args": {"in_chans": channels}}
    (folder / "config.json").write_text(json.dumps({**config, "pretrained_cfg": data, **labels}))
    safetensors.torch.save_file(net.state_dict(), folder / "model.safetensors")
    return net


def read(folder, model):
    return open_folder(folder / "photos", model.card, None).read(0, 1)


def test_a_processor_that_flips_channels_leaves_the_picture_its_colours(tmp_path, photo):
    processor = transformers.MobileViTImageProcessor(size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32})
    net, model = saved_resnet(tmp_path, processor, 3), as_model(f"hf:{tmp_path}").cpu()
    pixels = read(tmp_path, model)
    assert np.array_equal((pixels[0] * 255).round().permute(1, 2, 0), photo)
    assert torch.allclose(model(pixels), net(**processor(photo, return_tensors="pt")).logits, atol=1e-5)


def test_a_transformers_model_with_one_channel(tmp_path, photo):
    processor = transformers.ViTImageProcessor(size={"height": 16, "width": 16}, image_mean=[0.4], image_std=[0.2])
    net, model = saved_resnet(tmp_path, processor, 1), as_model(f"hf:{tmp_path}").cpu()
    own = net(**processor(photo.convert("L"), return_tensors="pt")).logits
    assert torch.allclose(model(read(tmp_path, model)), own, atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"), [(torch.sqrt, "does more to a pixel"), (lambda values: values[:1], "gives 1 channels")]
)
def test_a_processor_that_cannot_be_split_is_refused(change, message):
    def processor(image, return_tensors):
        return {"pixel_values": [change(torch.tensor(np.array(image)).permute(2, 0, 1) / 255)]}

    with pytest.raises(jostle.InputError, match=message):
        split_processor(processor, 3, "hf:odd")


@pytest.mark.parametrize("statistics", [(0.5,), (0.4, 0.5, 0.6)])
def test_a_timm_model_with_one_channel(tmp_path, photo, statistics):
    net, model = saved_timm(tmp_path, channels=1, statistics=statistics), as_model(f"timm:{tmp_path}").cpu()
    grey = torch.tensor(np.array(photo.convert("L")))[None, None] / 255
    assert torch.equal(read(tmp_path, model), grey)
    assert torch.allclose(model(grey), net((grey - 0.5) / 0.5), atol=1e-5)


def test_timm_label_names_as_a_dict_with_a_gap(tmp_path):
    saved_timm(tmp_path, label_names={"2": "dog", "0": "cat"})
    assert as_model(f"timm:{tmp_path}").card.names == ("cat", "1", "dog")


def test_timm_classes_go_by_label_or_description(tmp_path):
    saved_timm(tmp_path, label_names=["m01", "m02", "owl"], label_descriptions={"m02": "dog", "m01": "cat"})
    card = as_model(f"timm:{tmp_path}").card
    assert card.names == ("cat", "dog", "owl")
    assert class_indices(["m02", "Cat", "owl"], card).tolist() == [1, 0, 2]


def test_a_timm_model_with_no_head_is_refused(tmp_path):
    saved_timm(tmp_path, classes=0)
    with pytest.raises(jostle.InputError, match="no classifier head"):
        as_model(f"timm:{tmp_path}")


def test_a_model_that_is_no_image_classifier_is_named_as_such(tmp_path):
    transformers.BertConfig(architectures=["BertForMaskedLM"]).save_pretrained(tmp_path)
    with pytest.raises(jostle.InputError, match="is a BertForMaskedLM, and not an image classifier"):
        as_model(f"hf:{tmp_path}")
