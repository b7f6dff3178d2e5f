"""Read data sets from their published files, and from converted copies. Each reader returns a dictionary of arrays.

Pictures are `x`, in bytes and with the channels first, and their labels are `y`.
"""

import csv
import gzip
import json
import re

import numpy as np
from PIL import Image


def labelled(x, y):
    return {"x": np.asarray(x, np.uint8), "y": np.asarray(y, np.int64)}


def _channels_first(pictures):
    return np.asarray(pictures).transpose(0, 3, 1, 2)


def _rgb(path):
    with Image.open(path) as picture:
        return picture.convert("RGB")


def _csv_rows(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def mnist(pictures, labels):
    x = np.frombuffer(gzip.decompress(pictures.read_bytes()), np.uint8, offset=16)
    y = np.frombuffer(gzip.decompress(labels.read_bytes()), np.uint8, offset=8)
    return labelled(x.reshape(-1, 1, 28, 28), y)


def cifar10(sheet, labels):
    """Each row of pixels in the sheet is one picture."""
    x = np.asarray(_rgb(sheet)).reshape(-1, 32, 32, 3)
    return labelled(_channels_first(x), json.loads(labels.read_text())[: len(x)])


def sdp(pictures, labels):
    return labelled(_channels_first(np.load(pictures) * 255).round(), np.load(labels))


def gtsrb(index, *pictures):
    x = [np.asarray(_rgb(path).resize((48, 48), Image.BICUBIC)) for path in pictures]
    return labelled(_channels_first(x), [int(row["ClassId"]) for row in _csv_rows(index)[: len(x)]])


def pictures_copy(path, count=None):
    with np.load(path) as stored:
        return labelled(stored["x"][:count], stored["y"][:count])


def photos(*paths):
    """Return the bytes of each JPEG file, by the WordNet identifier of its class."""
    return {path.name[:9]: np.fromfile(path, np.uint8) for path in paths}


def photos_copy(folder):
    return photos(*sorted(folder.glob("*.JPEG")))


def phishing(path):
    """Keep the 63 columns that TabularBench uses. The others are the address and what was read from the page."""
    import pandas as pd

    frame = pd.read_csv(path)
    of_the_page = frame.loc[:, "nb_hyperlinks":"domain_with_copyright"].columns
    return _columns(frame.drop(columns=["url", *of_the_page]))


def phishing_copy(path):
    import pandas as pd

    return _columns(pd.read_parquet(path))


def _columns(frame):
    return {name: np.array(column.tolist()) for name, column in frame.items()}


def _two_columns(text):
    return zip(*(line.split("\t") for line in text.splitlines()))


def sst2(path):
    sentences, labels = (column[1:] for column in _two_columns(path.read_text("utf-8")))
    return {"x": np.array([sentence.strip() for sentence in sentences]), "y": np.array(labels).astype(np.int64)}


def sms(path):
    """Telephone numbers and e-mail addresses are blanked, because they may be real people's."""
    text = re.sub(r"[\w.+-]+@[\w-]+\.[\w.]+", "name@example.com", path.read_text("utf-8"))
    kinds, messages = _two_columns(re.sub(r"\d[\d -]{4,}\d", lambda number: re.sub(r"\d", "0", number[0]), text))
    return {"x": np.array(messages), "y": (np.array(kinds) == "spam").astype(np.int64)}
