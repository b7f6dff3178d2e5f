"""Let a model of strings be called with rows of code points."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from hashlib import blake2b
from typing import Any

import numpy as np

from jostle.domains.text.codec import decode
from jostle.domains.text.vocabulary import Vocabulary
from jostle.errors import InputError, ModelError
from jostle.models.adapters.estimators.estimator import Estimator
from jostle.models.adapters.estimators.parts import takes_documents, vocabulary_of
from jostle.models.adapters.sequences import SequenceClassifier
from jostle.models.adapters.served.endpoint import Endpoint
from jostle.models.card import Wrapper, card_of

_BATCH_SIZE = 256
_LONGEST_KEY = 100  # A longer text is remembered by its digest, so that memory does not grow with its length.


class TextModel(Wrapper):
    """The user's model is given a list of strings."""

    def __init__(self, model: Any, words_in_the_data: Iterable[str] = ()) -> None:
        card = card_of(model)
        is_column = isinstance(model, Estimator) and (takes_documents(model.fitted) or len(card.columns) == 1)
        if isinstance(model, Endpoint) and not card.takes_strings:
            raise InputError('A service takes text through a TOML file that has input = "text" under [request].')
        if not is_column and (card.shape is not None or card.columns):
            raise InputError(
                "The data is text, and the model takes numbers or several columns. Pass the whole pipeline, with its "
                "vectorizer, or a function from a list of strings to class scores."
            )
        super().__init__(model, replace(card, arrays=True, shape=None, batch_size=card.batch_size or _BATCH_SIZE))
        self._is_column, self._has_answered = is_column, False
        self.vocabulary = Vocabulary([*words_in_the_data, *_words_of(model)])

    @property
    def is_cheap(self) -> bool:
        """An estimator answers about a text in less time than it takes to choose that text with care."""
        return isinstance(self.inner, Estimator)

    @property
    def network(self) -> SequenceClassifier | None:
        """This is the model, if its tokens and its gradient can be had."""
        return self.inner if isinstance(self.inner, SequenceClassifier) else None

    def __call__(self, codes: Any) -> Any:
        texts = decode(codes)
        try:
            reply = self.inner(np.array(texts, dtype=object)[:, None] if self._is_column else texts)
        except (InputError, ModelError):
            raise
        except Exception as error:
            advice = "" if self._has_answered else "\nIt must take a list of strings, and return a row for each."
            raise ModelError(f"The model raised {type(error).__name__}: {error}{advice}") from error
        self._has_answered = True
        return reply

    def keys(self, texts: Sequence[str]) -> list[str | bytes]:
        """Return a key for each text. Texts with the same key are the same to the model."""
        if (network := self.network) is not None and texts:
            return [_digest(np.array(tokens, dtype=np.int32).tobytes()) for tokens in network.tokens(texts)]
        return [text if len(text) <= _LONGEST_KEY else _digest(text.encode()) for text in texts]


def _digest(content: bytes) -> bytes:
    return blake2b(content, digest_size=16).digest()


def _words_of(model: Any) -> list[str]:
    if isinstance(model, SequenceClassifier):
        words = model.whole_words()
    else:
        words = vocabulary_of(model.fitted) if isinstance(model, Estimator) else []
    return [word.lower() for word in words if word.isalpha()]
