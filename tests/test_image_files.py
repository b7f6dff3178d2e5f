"""Unusual pixels, byte orders and damaged files are read rightly or refused; a run's own images are not data."""

import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, PngImagePlugin

import jostle
from jostle.arrays import as_tensor
from jostle.domains.arrays.files import open_arrays, read_labels
from jostle.domains.pictures.files import open_folder
from jostle.models.card import Card

GREY = np.linspace(0, 255, 48).round().astype(np.uint8).reshape(6, 8)
DEEP = GREY.astype(np.uint16) * 257


def levels_in(folder):
    source = open_folder(folder, Card(), None)
    return (source.read(0, source.count) * 255).round().numpy()


def write_tiff(file, body, bits, order="<", sample_format=1, photometric=1):
    tags = {256: 8, 257: 6, 258: bits, 259: 1, 262: photometric, 273: 8, 278: 6, 279: len(body), 339: sample_format}
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    file.write_bytes(header + body + struct.pack(f"{order}H", len(tags)) + entries + bytes(4))


def png_chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def write_colour_png(file, values):
    rows = b"".join(b"\0" + row.repeat(3).astype(">u2").tobytes() for row in values)
    chunks = {b"IHDR": struct.pack(">IIBBBBB", 8, 6, 16, 2, 0, 0, 0), b"IDAT": zlib.compress(rows), b"IEND": b""}
    file.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(png_chunk(*chunk) for chunk in chunks.items()))


def packed_12_bits(values):
    return bytes.fromhex("".join(f"{value:03x}" for value in values.flatten()))


READ = {
    "big-endian.tif": lambda file: write_tiff(file, DEEP.astype(">u2").tobytes(), 16, ">"),
    "little-endian.tif": lambda file: write_tiff(file, DEEP.astype("<u2").tobytes(), 16),
    "white-is-zero.tif": lambda file: write_tiff(file, (~DEEP).astype("<u2").tobytes(), 16, photometric=0),
    "12-bits.tif": lambda file: write_tiff(file, packed_12_bits(DEEP >> 4), 12),
    "12-bits.pgm": lambda file: file.write_bytes(b"P5 8 6 4095 " + (DEEP >> 4).astype(">u2").tobytes()),
    "colour.png": lambda file: write_colour_png(file, DEEP),
    "cmyk.tif": lambda file: Image.fromarray(GREY).convert("CMYK").save(file),
}


@pytest.mark.parametrize("name", READ)
def test_unusual_pixels_are_read_rightly(tmp_path, name):
    READ[name](tmp_path / name)
    assert (levels_in(tmp_path) == GREY).all()


def write_long_text(file):
    text = PngImagePlugin.PngInfo()
    text.add_text("comment", "a" * 2**22, zip=True)
    Image.fromarray(GREY).save(file, pnginfo=text)


def write_long_text_last(file):
    Image.fromarray(GREY).save(file)
    content = file.read_bytes()
    file.write_bytes(content[:-12] + png_chunk(b"zTXt", b"comment\0\0" + zlib.compress(b"a" * 2**22)) + content[-12:])


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.tif", lambda file: Image.fromarray(GREY / np.float32(255)).save(file), "floating-point pixels"),
        ("a.tif", lambda file: write_tiff(file, GREY.astype("<u4").tobytes(), 32), "32-bit pixels"),
        ("a.tif", lambda file: write_tiff(file, DEEP.tobytes(), 16, sample_format=2), "signed pixels"),
        ("a.tif", lambda file: write_tiff(file, GREY.tobytes(), 8, sample_format=2), "signed pixels"),
        ("a.tif", lambda file: Image.new("LAB", (8, 6)).save(file), "LAB pixels"),
        ("a.tif", lambda file: Image.fromarray(DEEP >> 2).save(file), "12 or 14 bits"),
        ("a.png", lambda file: Image.fromarray(DEEP >> 4).save(file), "12 or 14 bits"),
        ("a.png", lambda file: write_colour_png(file, DEEP >> 4), "12 or 14 bits"),
        ("a.ppm", lambda file: file.write_bytes(b"P6 8 6 65535 " + b"\x0f\xff" * 144), "12 or 14 bits"),
        ("a.png", lambda file: Image.fromarray(np.dstack([0 * GREY, GREY])).save(file), "alpha channel alone"),
        ("a.png", write_long_text, "cannot be read as an image"),
        ("a.png", write_long_text_last, "cannot be read as an image"),
        ("a.pgm", lambda file: file.write_bytes(b"P5 8 six 255 "), "cannot be read as an image"),
    ],
)
def test_a_file_with_no_right_reading_is_named(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(jostle.InputError, match=f"{name}.*{message}"):
        levels_in(tmp_path)


def test_a_dark_16_bit_image_among_bright_ones_is_read(tmp_path):
    Image.fromarray(np.full_like(DEEP, 3 * 257)).save(tmp_path / "a.png")
    Image.fromarray(DEEP).save(tmp_path / "b.png")
    assert levels_in(tmp_path).max((1, 2, 3)).tolist() == [3, 255]


def test_big_endian_arrays_keep_their_values(tmp_path):
    x, y = (GREY / 256).astype(">f4"), np.arange(6).astype(">i8")
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "y.npy", y)
    np.savez(tmp_path / "both.npz", x=x, y=y)
    both = open_arrays(tmp_path / "both.npz")
    assert open_arrays(tmp_path / "x.npy").read(0, 6).tolist() == both.read(0, 6).tolist() == x.tolist()
    for labels in (both.labels, read_labels(tmp_path / "y.npy")):
        assert torch.equal(as_tensor("y", labels), torch.arange(6))


@pytest.mark.parametrize("out", ["run", "runs/first", ".", "class"])
def test_a_run_inside_the_image_folder_is_not_read_as_data(digits, tmp_path, out):
    net, x, y = digits
    for number, (pixels, label) in enumerate(zip(x[:6], y.tolist())):
        (tmp_path / str(label)).mkdir(exist_ok=True)
        Image.fromarray((pixels[0] * 255).round().byte().numpy()).save(tmp_path / f"{label}/{number}.png")
    run = tmp_path / out.replace("class", str(int(y[0])))
    first, second = (jostle.evaluate(net, tmp_path, eps=64 / 255, effort="quick", out=run) for _ in range(2))
    assert len(second.robust) == 6 and torch.equal(first.robust, second.robust)
    assert open_folder(run / "examples", Card(), None).count == first.examples["written"] > 0


@pytest.mark.parametrize("bits", [10, 12])
def test_a_file_of_fewer_bits_among_16_bit_ones_is_refused(tmp_path, bits):
    for name, values in {"a": DEEP, "b": DEEP // 2, "shallow": DEEP >> (16 - bits)}.items():
        Image.fromarray(values).save(tmp_path / f"{name}.png")
    with pytest.raises(jostle.InputError, match=r"shallow\.png.*12 bits"):
        levels_in(tmp_path)


def test_a_file_that_may_have_14_bits_is_named(tmp_path):
    Image.fromarray(DEEP).save(tmp_path / "a.png")
    Image.fromarray(DEEP >> 2).save(tmp_path / "dim.png")
    note = open_folder(tmp_path, Card(), None).note
    assert "dim.png" in note and "a.png" not in note


def listed(folder, files, text):
    for file in files:
        (folder / file).parent.mkdir(exist_ok=True)
        Image.fromarray(GREY).save(folder / file)
    (folder / "labels.csv").write_text(text)
    return open_folder(folder, Card(), None)


@pytest.mark.parametrize(
    ("files", "text"),
    [
        (["a.1.png", "b.JPG", "more/c.png"], "id,kind\na.1,0\nb,1\nmore\\c,1"),
        (["2.png", "0.png", "1.png"], "kind,id\n0,2\n1,0\n1,1"),
        (["007.png", "8.jpg", "9.png"], "id,label\n007,0\n8.jpg,1\n9,1"),
    ],
)
def test_ids_without_a_suffix_find_their_files(tmp_path, files, text):
    source = listed(tmp_path, files, text)
    assert source.names == files and source.labels == ["0", "1", "1"]


@pytest.mark.parametrize(
    ("files", "message"),
    [(["a.png", "b.png"], "line 4: 'c' fits no image"), (["a.png", "b.png", "b.jpg", "c.png"], "b.jpg and b.png")],
)
def test_an_id_that_fits_no_file_or_two_is_named(tmp_path, files, message):
    with pytest.raises(jostle.InputError, match=message):
        listed(tmp_path, files, "id,label\na,0\nb,1\nc,1")
