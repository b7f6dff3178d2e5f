"""Small models of text, and a plain search over strings that shares no code with jostle's."""

import zlib

import numpy as np
import regex
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from jostle.domains.text.kinds.lookalikes import LOOKALIKES
from jostle.domains.text.kinds.typos import NEIGHBOURS

TEXTS = [
    "win a free prize now",
    "see you at lunch",
    "free cash, claim it",
    "are we still on for tea",
    "claim your prize",
    "call me when you land",
]
KINDS = ["spam", "ham"] * 3
LABELS = [1, 0] * 3


def spam_filter():
    return make_pipeline(TfidfVectorizer(), LogisticRegression(C=100)).fit(TEXTS, KINDS)


def keywords(texts):
    """This calls a text spam if any of four words is in it, so the fewest edits are the number of those."""
    counts = [sum(word in text.split() for word in ("free", "prize", "claim", "win")) for text in texts]
    return np.array([[0.5, count] for count in counts])


def rugged(seed, threshold):
    """Return a model whose score for a string says nothing about its neighbours'. Class 1 is the rare one."""

    def model(texts):
        return np.array([[threshold, zlib.crc32(f"{seed}{text}".encode()) / 2**32] for text in texts]) * 9

    return model


def one_change(text, kind, alphabet):
    """A joiner that is not inside an emoji was put in, and so is a character of its own."""
    chars = regex.findall(r"\U0001f469\u200d\U0001f52c|\P{M}\p{M}*", text)
    for at in range(len(chars) + 1):
        head, own, tail = "".join(chars[:at]), "".join(chars[at : at + 1]), "".join(chars[at + 1 :])
        keys = NEIGHBOURS.get(own, "")
        inserted = {
            "edits": alphabet,
            "typos": keys + (NEIGHBOURS.get(chars[at - 1], "") if at else ""),
            "invisible": "\u200b\u200c\u200d",
        }
        yield from (head + new + own + tail for new in inserted.get(kind, ""))
        if own:
            put = {"edits": ["", *alphabet], "typos": ["", *keys], "lookalikes": LOOKALIKES.get(own, [])}
            yield from (head + new + tail for new in put.get(kind, []))
        if tail and kind in ("edits", "typos"):
            yield head + chars[at + 1] + own + "".join(chars[at + 2 :])


def reachable(text, threat):
    """Return the fewest changes for each string that the threat allows."""
    counts = {kind: count for kind, count in threat.items() if isinstance(count, int)}
    fewest, level = {text: 0}, {(text, tuple(counts.values()))}
    for depth in range(1, sum(counts.values()) + 1):
        level = {
            (new, tuple(count - (other == position) for other, count in enumerate(left)))
            for old, left in level
            for position, kind in enumerate(counts)
            if left[position]
            for new in (
                _swapped(text, old, threat["table"])
                if kind == "swaps"
                else one_change(old, kind, threat.get("alphabet", ""))
            )
        }
        fewest = {new: depth for new, _ in level} | fewest
    return fewest


def _swapped(clean, text, table):
    words = text.split(" ")
    for at, (word, original) in enumerate(zip(words, clean.split(" "))):
        for new in table.get(word, []) if word == original else []:
            yield " ".join([*words[:at], new, *words[at + 1 :]])
