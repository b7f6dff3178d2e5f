"""Find out from the first rows which requests bring a server's scores and its decision."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from jostle.errors import ModelError
from jostle.models.adapters.served.inference import Refused
from jostle.models.adapters.served.metadata import Declared
from jostle.models.replies.roles import Outputs, could_be_labels, is_named_as_label

OutputNames = tuple[str, ...]  # A request asks for these outputs. With none, it gets the server's default.
_USUAL_SCORES = "predict_proba"  # MLServer gives labels unless asked for this, whatever its metadata lists.


@dataclass(frozen=True)
class Offer:
    default: tuple[str, ...]  # A client gets these outputs without asking.
    replies: dict[OutputNames, Outputs]  # No output is in two of them.

    @property
    def outputs(self) -> Outputs:
        return {name: values for reply in self.replies.values() for name, values in reply.items()}


def explore(ask: Callable[[OutputNames], Outputs], listed: tuple[Declared, ...], chosen: tuple[str, ...]) -> Offer:
    """Ask for the default first, since the server's clients get that. Then try for all the outputs in one request."""
    default: Outputs = {}
    refusals = []
    try:
        default = ask(())
    except Refused as refusal:
        refusals.append(refusal)
    missing = [name for name in _worth_asking(default, listed, chosen) if name not in default]

    together = (*missing, *default)
    if missing and len(together) > 1:
        with suppress(ModelError):  # A server that gives one output at a time may fail in any way.
            reply = ask(together)
            if set(together) <= set(reply):
                return Offer(tuple(default), {together: reply})

    offer = Offer(tuple(default), {(): default})
    for name in missing:
        try:
            reply = ask((name,))
        except Refused as refusal:
            refusals.append(refusal)
        else:
            offer.replies[(name,)] = {key: values for key, values in reply.items() if key not in offer.outputs}
    if not offer.outputs:
        raise ModelError(str(refusals[0]))
    return offer


def _worth_asking(default: Outputs, listed: tuple[Declared, ...], chosen: tuple[str, ...]) -> list[str]:
    labels_given = [name for name, values in default.items() if could_be_labels(name, values, len(default) == 1)]
    labels = [] if labels_given else [output.name for output in listed if is_named_as_label(output.name)]
    if chosen or len(labels_given) < len(default):
        scores = list(chosen)
    else:
        floats = [output.name for output in listed if (output.datatype or "FP").startswith("FP")]
        scores = [name for name in floats if name not in default] or [_USUAL_SCORES]
    return list(dict.fromkeys([*scores, *labels]))
