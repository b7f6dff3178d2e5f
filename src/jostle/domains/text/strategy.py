"""The stages of a run on text. The model's own answers decide everything, so nothing can mask them."""

from functools import partial

from jostle.domains.text.diagnostics.examples import CLEANING, OTHER_WORDS
from jostle.domains.text.diagnostics.inputs import CUT_SHORT, UNCHANGEABLE
from jostle.domains.text.diagnostics.partial_search import PARTIAL_SEARCH
from jostle.domains.text.search.stage import search_texts
from jostle.errors import InputError
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics.catalogue import DIAGNOSTICS, OF_A_GUIDED_SEARCH
from jostle.evaluation.diagnostics.shaped_scores import probe_the_boundary
from jostle.evaluation.stage import ProofStage, Stage, Strategy
from jostle.evaluation.strategies.clean_pass import clean_pass
from jostle.evaluation.strategies.closing import closing_stage
from jostle.evaluation.strategies.options import StrategyOptions
from jostle.evaluation.strategies.proving import SECONDS

_DIAGNOSTICS = (
    *(one for one in DIAGNOSTICS if one not in OF_A_GUIDED_SEARCH),
    *(PARTIAL_SEARCH, CUT_SHORT, UNCHANGEABLE, OTHER_WORDS, CLEANING),
)
_NO_SURROGATE = "Text is searched by asking the model, so there is no use for a surrogate. Leave it out."
NO_OTHER_ATTACK = "Text has a search of its own, and {} moves numbers. Leave it out."


def text_strategy(options: StrategyOptions) -> Strategy:
    if options.has_surrogates:
        raise InputError(_NO_SURROGATE)
    if options.further_attacks:
        raise InputError(NO_OTHER_ATTACK.format(f"the attack {options.further_attacks[0].name!r}"))
    if options.proving is not None and options.proving.asked and options.proving.seconds != SECONDS:
        raise InputError("Text is proved by trying every change, which takes queries and not seconds. Set the budget.")
    stages = (
        Stage("boundary probe", probe_the_boundary, needs_survivors=False),
        # The search and the enumeration are one stage, so that they share what the model has answered.
        ProofStage("text search", partial(search_texts, enumerates=options.proving is not None)),
        closing_stage(_DIAGNOSTICS),
    )
    return Strategy(partial(clean_pass, _DIAGNOSTICS), stages, _DIAGNOSTICS)


def attack_texts(context: StageContext) -> None:
    if context.subject.surrogates.models:
        raise InputError(_NO_SURROGATE)
    search_texts(context, enumerates=True)
