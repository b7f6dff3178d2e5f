"""Peers for the text benchmark, written from their papers' recipes.

Each takes a function from a list of strings to margins, which are positive where the model is fooled.
"""

import re
import string
from typing import NamedTuple

import numpy as np

LETTERS = string.ascii_lowercase
_SLOTS = 20
_GAPS = 3


class Attempt(NamedTuple):
    queries: int
    edits: int | None  # It is None if the model was not fooled.


def single_edits(text):
    places = range(len(text) + 1)
    changed = {text[:at] + new + text[at + gone :] for at in places for new in ("", *LETTERS) for gone in (0, 1)}
    exchanged = {text[:at] + text[at + 1] + text[at] + text[at + 2 :] for at in range(len(text) - 1)}
    return sorted((changed | exchanged) - {text})


def random_order(margins, text, draws):
    """Return how many single edits it takes to find a flip, as the mean gap between the first few in one order."""
    edits, flips = single_edits(text), []
    draws.shuffle(edits)
    for start in range(0, len(edits), 32):
        flips += (start + 1 + np.flatnonzero(margins(edits[start : start + 32]) > 0)).tolist()
        if len(flips) >= _GAPS:
            return flips[_GAPS - 1] / _GAPS
    return (len(edits) + 1) / (len(flips) + 1)  # All were tried, so this is the exact mean over orders.


def charmer(margins, text, most_edits):
    """Abad Rocamora et al., 2024. It is given every advantage: it stops at the very query that flips the answer."""
    queries = 0
    for edits in range(1, most_edits + 1):
        slots = [(at, gone) for at in range(len(text) + 1) for gone in (0, 1) if at + gone <= len(text)]
        probes = [text[:at] + ("" if text[at : at + gone] == " " else " ") + text[at + gone :] for at, gone in slots]
        best_slots = np.argsort(-margins(probes), kind="stable")[:_SLOTS]
        queries += len(set(probes))
        seen, best, best_margin = {text}, text, -np.inf
        for at, gone in (slots[number] for number in best_slots):
            trials = [one for new in ("", *LETTERS) if (one := text[:at] + new + text[at + gone :]) not in seen]
            seen.update(trials)
            if not trials:
                continue
            found = margins(trials)
            if (found > 0).any():
                return Attempt(queries + int((found > 0).argmax()) + 1, edits)
            queries += len(trials)
            if found.max() > best_margin:
                best, best_margin = trials[found.argmax()], found.max()
        text = best
    return Attempt(queries, None)


def deep_word_bug(margins, text, most_edits, draws):
    """Gao et al., 2018, as TextAttack runs it, but with no stop words. Words are ranked by putting [UNK] for each."""
    parts = re.split(r"(\w[\w'-]*)", text)
    words = range(1, len(parts), 2)

    def with_word(place, word):
        return "".join([*parts[:place], word, *parts[place + 1 :]])

    order = np.argsort(-margins([with_word(place, "[UNK]") for place in words]), kind="stable")
    queries, edits, best = len(words), 0, margins([text])[0]
    for place in (words[number] for number in order):
        bugs = _bugs(parts[place], draws)
        found = margins([with_word(place, bug) for bug in bugs])
        if (found > 0).any():
            return Attempt(queries + int((found > 0).argmax()) + 1, edits + 1)
        queries += len(bugs)
        if found.max() > best:
            parts[place], best, edits = bugs[found.argmax()], found.max(), edits + 1
        if edits == most_edits:
            break
    return Attempt(queries, None)


def _bugs(word, draws):
    """Return one random substitution, insertion, deletion and exchange."""
    first, second, third = (draws.randrange(len(word)) for _ in range(3))
    bugs = [
        word[:first] + draws.choice(LETTERS) + word[first + 1 :],
        word[:second] + draws.choice(LETTERS) + word[second:],
    ]
    if len(word) > 1:
        at = draws.randrange(len(word) - 1)
        bugs += [word[:third] + word[third + 1 :], word[:at] + word[at + 1] + word[at] + word[at + 2 :]]
    return bugs
