"""DistilBERT on SST-2, made cheap enough to enumerate on one core."""

import copy
import os
from pathlib import Path
from types import SimpleNamespace

import torch
import transformers
from kit.catalogue import CATALOGUE
from torch import nn

NAME = CATALOGUE["sst2_distilbert"].repository
_NEAR_TIE = 0.7  # In bfloat16, a margin smaller than this is worked out again in float32.


class RememberingBert(nn.Module):
    """Replies are computed in bfloat16 and remembered by their tokens, in BENCHMARK_CACHE if that is set."""

    def __init__(self):
        super().__init__()
        transformers.logging.disable_progress_bar()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
        self.exact = transformers.AutoModelForSequenceClassification.from_pretrained(NAME).eval().requires_grad_(False)
        self.body, self.config = copy.deepcopy(self.exact.distilbert).bfloat16(), self.exact.config
        self._file = Path(os.environ["BENCHMARK_CACHE"], "sst2.pt") if "BENCHMARK_CACHE" in os.environ else None
        self._replies = self._stored()
        self.eval()

    def _stored(self):
        return torch.load(self._file, weights_only=True) if self._file and self._file.exists() else {}

    def save(self):
        if self._file:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            partial = self._file.with_suffix(f".{os.getpid()}")
            torch.save(self._stored() | self._replies, partial)
            partial.replace(self._file)

    def get_input_embeddings(self):
        return self.exact.get_input_embeddings()

    def forward(self, input_ids=None, attention_mask=None, inputs_embeds=None, **_):
        if inputs_embeds is not None:
            return self.exact(inputs_embeds=inputs_embeds, attention_mask=attention_mask)
        lengths = attention_mask.sum(1).tolist()
        return SimpleNamespace(logits=self._logits([tuple(ids[:n]) for ids, n in zip(input_ids.tolist(), lengths)]))

    def of_texts(self, texts):
        """This is the model as a plain function offers it: strings in, and logits out."""
        return self._logits(list(map(tuple, self.tokenizer(list(texts))["input_ids"]))).numpy()

    @torch.no_grad()
    def _logits(self, rows):
        new = {row for row in rows if row not in self._replies}
        for length in {len(row) for row in new}:
            for ids in torch.tensor(sorted(row for row in new if len(row) == length)).split(64):
                first = self.body(input_ids=ids).last_hidden_state[:, 0].float()
                logits = self.exact.classifier(self.exact.pre_classifier(first).relu())
                if (near := (logits[:, 0] - logits[:, 1]).abs() < _NEAR_TIE).any():
                    logits[near] = self.exact(input_ids=ids[near]).logits
                self._replies.update(zip(map(tuple, ids.tolist()), map(tuple, logits.tolist())))
        return torch.tensor([self._replies[row] for row in rows])
