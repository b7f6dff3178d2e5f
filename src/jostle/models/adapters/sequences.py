"""Load a sequence classifier from transformers, and call it with strings."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from jostle.errors import InputError
from jostle.models.card import Card

_TOKENS_IN_A_BATCH = 4096
_MOST_PADDING = 1.15  # A batch's longest row has at most so many times the tokens of its shortest.
_WORD_STARTS = "\u0120", "\u2581"  # Byte-pair encoding and SentencePiece write a space in these ways.
_NO_LIMIT = 10**6  # A tokenizer that knows of no limit gives a larger length than this.


class Embedded(NamedTuple):
    """This is one string's reply, joined to the embeddings of its tokens for autograd."""

    logits: Tensor
    embeddings: Tensor  # The shape is (tokens, width).
    spans: list[tuple[int, int]]  # These say which characters each token stands for. A special token has none.


class SequenceClassifier(nn.Module):
    """This module takes a list of strings and returns logits. A string is cut at the most tokens that it can read."""

    def __init__(self, net: Any, tokenizer: Any, name: str) -> None:
        super().__init__()
        self.net, self.tokenizer = net, tokenizer
        names = tuple(net.config.id2label[index] for index in range(net.config.num_labels))
        self.card = Card(name, output="logits", names=names if len(names) > 1 else (), takes_strings=True)
        self.most_tokens = _most_tokens(net, tokenizer)

    def tokens(self, strings: Sequence[str]) -> list[list[int]]:
        """Return the tokens that the network is given, so that two strings with the same tokens get the same reply."""
        return list(self._encoded(list(strings), return_attention_mask=False)["input_ids"])

    def pieces(self, strings: Sequence[str]) -> list[list[int]]:
        """Return the tokens of parts of a string, with no special ones and no limit."""
        encoded = self.tokenizer(list(strings), add_special_tokens=False, return_attention_mask=False, verbose=False)
        return list(encoded["input_ids"])

    def is_cut_short(self, string: str) -> bool:
        count = len(self.tokenizer(string, verbose=False)["input_ids"])
        return self.most_tokens is not None and count > self.most_tokens

    def forward(self, strings: Sequence[str]) -> Tensor:
        encoded = self._encoded(list(strings))
        lengths = [len(row) for row in encoded["input_ids"]]
        order, logits = list[int](), []
        for rows in self._batches(lengths):
            chosen = {name: [values[row] for row in rows] for name, values in encoded.items()}
            if lengths[rows[0]] < lengths[rows[-1]]:
                chosen = self.tokenizer.pad(chosen, verbose=False)
            logits.append(self.net(**self._on_device(chosen)).logits)
            order += rows
        return torch.cat(logits)[torch.tensor(order).argsort()]

    def embedded(self, string: str) -> Embedded:
        encoded = dict(self._encoded([string], return_offsets_mapping=True))
        spans = [(start, stop) for start, stop in encoded.pop("offset_mapping")[0]]
        inputs = self._on_device(encoded)
        embeddings = self.net.get_input_embeddings()(inputs.pop("input_ids"))[0].detach().requires_grad_()
        return Embedded(self.net(inputs_embeds=embeddings[None], **inputs).logits, embeddings, spans)

    @property
    def embeddings(self) -> Tensor:
        """This has a row for each token of the vocabulary."""
        table: Tensor = self.net.get_input_embeddings().weight
        return table.detach()

    def whole_words(self) -> list[str]:
        """Return the tokens that start a word. Some vocabularies mark those, and the others mark the rest."""
        tokens = list(self.tokenizer.get_vocab())
        marked = [token[1:] for token in tokens if token.startswith(_WORD_STARTS)]
        return marked if len(marked) > len(tokens) / 10 else tokens

    def _encoded(self, strings: list[str], **options: bool) -> Any:
        return self.tokenizer(strings, truncation=self.most_tokens is not None, max_length=self.most_tokens, **options)

    def _on_device(self, encoded: Any) -> dict[str, Tensor]:
        device = self.embeddings.device
        return {name: torch.tensor(values, device=device) for name, values in encoded.items()}

    def _batches(self, lengths: list[int]) -> Iterator[list[int]]:
        """Yield rows of about the same length, shortest first. A network with no padding gets one at a time."""
        padding = self.tokenizer.pad_token_id
        can_pad = padding is not None and getattr(self.net.config, "pad_token_id", None) == padding
        rows: list[int] = []
        for row in sorted(range(len(lengths)), key=lengths.__getitem__):
            is_full = not can_pad or (len(rows) + 1) * lengths[row] > _TOKENS_IN_A_BATCH
            if rows and (is_full or lengths[row] > _MOST_PADDING * lengths[rows[0]]):
                yield rows
                rows = []
            rows.append(row)
        yield rows


def is_sequence_classifier(config: Any) -> bool:
    return any(kind.endswith("ForSequenceClassification") for kind in config.architectures or ())


def load_sequence_classifier(transformers: Any, name: str) -> SequenceClassifier:
    """The module goes to the GPU if there is one."""
    net, loading = transformers.AutoModelForSequenceClassification.from_pretrained(
        name, use_safetensors=True, output_loading_info=True
    )
    if missing := sorted(loading["missing_keys"]):
        raise InputError(f"{name} has no weights for {missing[0]}, which would be random. Name a fine-tuned model.")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{name} has no tokenizer's files. Save them there too: tokenizer.save_pretrained(folder).")
    classifier = SequenceClassifier(net.float(), tokenizer, f"hf:{name}")
    return classifier.eval().requires_grad_(False).to("cuda" if torch.cuda.is_available() else "cpu")


def _most_tokens(net: Any, tokenizer: Any) -> int | None:
    limits = [tokenizer.model_max_length]
    if positions := getattr(net.config, "max_position_embeddings", None):
        # RoBERTa and its kin count positions from the one after their padding token.
        table = getattr(getattr(getattr(net, "base_model", net), "embeddings", None), "position_embeddings", None)
        padding = getattr(table, "padding_idx", None)
        limits.append(positions if padding is None else positions - padding - 1)
    return min((limit for limit in limits if 0 < limit < _NO_LIMIT), default=None)
