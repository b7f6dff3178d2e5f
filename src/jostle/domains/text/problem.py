"""Bring texts, a threat to them and a model together."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

from jostle.data.source import Source
from jostle.domains.text.characters import script_of
from jostle.domains.text.codec import encode
from jostle.domains.text.kinds.typos import NEIGHBOURS, Typos
from jostle.domains.text.model import TextModel
from jostle.domains.text.reading import Corpus
from jostle.domains.text.threat import TextThreat
from jostle.domains.text.threat_keywords import text_threat
from jostle.domains.text.wording import amounts_in_words, searched_text
from jostle.engine.objectives import Smallest, WithinRadius
from jostle.errors import InputError
from jostle.problem.options import Options
from jostle.problem.problem import Domain, Problem

_MEANING = "Nothing checks that a changed text keeps its meaning. Read the examples before you count them as mistakes."
_WORD = re.compile(r"[^\W\d_]+")
_TEXTS_LOOKED_AT = 20_000  # The data's own words and letters are taken from so many.


def text_problem(model: Any, corpus: Corpus, options: Options, domain: Domain) -> Problem:
    _refuse_unused(options)
    threat, seeks_fewest = text_threat(options.threat.threat)
    texts, width = corpus.texts, max(map(len, corpus.texts))
    source = Source(
        len(texts), lambda start, stop: encode(texts[start:stop], width), corpus.labels, arrays=True, note=corpus.note
    )
    words = {word for text in texts[:_TEXTS_LOOKED_AT] for word in _WORD.findall(text.lower())}
    notes = [_MEANING, _note_on_letters(threat, words)]
    if threat.protect and not any(re.search(pattern, text) for pattern in threat.protect for text in texts):
        notes.append("protect matches nothing in the data, so every character could be changed.")
    return Problem(
        model=TextModel(model, words),
        source=source,
        domain=domain,
        threats=(threat,),
        options=replace(options.model, arrays=True, device=None),  # The model moves its own tokens to its device.
        objective=Smallest() if seeks_fewest else WithinRadius(),
        radii=[threat.most_moves],
        radius_names=[amounts_in_words(threat.limits)],
        searched=[searched_text(threat)],
        notes=notes,
    )


def _refuse_unused(options: Options) -> None:
    asked = options.threat
    given = [name for name in asked.given if name not in ("threat", "radii", "norm", "keeps_dtype")]
    if any(radius is not None for radius in asked.radii):
        given.insert(0, "eps")
    if asked.norm != "linf":
        given.insert(0, "norm")
    given += list(options.pictures.given)
    given += [name for name in ("extra_inputs", "candidates") if getattr(options, name) is not None]
    if given:
        raise InputError(
            f"{given[0]} has no meaning for text. Leave it out, and say what may change with threat, as in "
            "--threat typos=2 or threat={'typos': 2}."
        )


def _note_on_letters(threat: TextThreat, words: set[str]) -> str:
    """Say so if the letters that can be put in are not of the data's own script."""
    scripts = Counter(script_of(word) for word in words)
    if not scripts:
        return ""
    ((usual, _),) = scripts.most_common(1)
    if threat.alphabet and usual not in map(script_of, threat.alphabet):
        return (
            f"Most words are in the {usual.capitalize()} script, and the alphabet has none of its letters. Give "
            "alphabet= in the threat to have such letters put in."
        )
    if Typos.name in threat.limits and usual not in map(script_of, NEIGHBOURS):
        return (
            f"Most words are in the {usual.capitalize()} script, for which jostle knows no keyboard. A typo there only "
            "deletes a character or exchanges two. Use edits with an alphabet to have letters put in."
        )
    return ""
