"""Sequence classifiers from transformers, saved to a folder as a user would have them."""

import string

import pytest
import torch
import transformers
from helpers import causes
from text_helpers import reachable
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

import jostle
from jostle.models.adapters.sequences import SequenceClassifier
from jostle.models.loading import as_model

WORDS = ["good", "goad", "bad", "bed", "film", "the", "is"]
TOKENS = ["[PAD]", "[UNK]", "[CLS]", *WORDS, *string.ascii_lowercase, *(f"##{one}" for one in string.ascii_lowercase)]
TEXTS = ["the film is good", "bad film", "good", "is the bed bad"]


def tokenizer():
    inner = Tokenizer(models.WordPiece({token: number for number, token in enumerate(TOKENS)}, unk_token="[UNK]"))
    inner.normalizer, inner.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    inner.post_processor = processors.TemplateProcessing("[CLS] $A", special_tokens=[("[CLS]", 2)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, pad_token="[PAD]", unk_token="[UNK]")


def saved(folder, kind):
    torch.manual_seed(1)
    sizes = {"vocab_size": len(TOKENS), "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    own = {"pad_token_id": 0, "intermediate_size": 16} if kind != "gpt2" else {"bos_token_id": 2, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(
        kind, **sizes, **own, max_position_embeddings=12, initializer_range=0.3, id2label={0: "no", 1: "yes"}
    )
    net = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    net.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return f"hf:{folder}", net


@pytest.mark.parametrize("kind", ["bert", "roberta", "gpt2"])
def test_the_verdicts_are_those_of_the_network_on_one_text_at_a_time(kind, tmp_path):
    (name, net), encode, threat = saved(tmp_path / "model", kind), tokenizer(), {"edits": 1, "alphabet": "ae"}

    def answer(text):
        return int(net(input_ids=torch.tensor([encode(text)["input_ids"]])).logits.argmax())

    truth = [len({answer(one) for one in reachable(text, threat)}) == 1 for text in TEXTS]
    labels = [("no", "yes")[answer(text)] for text in TEXTS]
    report = jostle.evaluate(name, TEXTS, labels, threat=threat, out=tmp_path / "run")
    assert report.robust.tolist() == report.proved.tolist() == truth and jostle.verify(tmp_path / "run", name).passed
    assert jostle.evaluate(name, TEXTS, labels, threat=threat, out=tmp_path / "run").notes == report.notes
    assert "cut_short" in causes(jostle.evaluate(name, ["the film " * 9, "bad"], threat=threat, budget=20))


def test_the_same_tokens_are_asked_once_and_a_cut_is_reported(tmp_path):
    name, _ = saved(tmp_path, "bert")
    report = jostle.evaluate(name, ["bad film", "the film is good " * 3], threat={"invisible": 1})
    assert report.proved.all() and report.queries.max() < 12
    assert [one.inputs for one in report.findings if one.cause == "cut_short"] == [[1]]
    assert "cut_short" not in causes(jostle.evaluate(name, TEXTS, threat={"invisible": 1}))


class Bag(torch.nn.Module):
    """Only the token "goad" speaks for the second class."""

    def __init__(self):
        super().__init__()
        self.config = transformers.BertConfig()
        self.table = torch.nn.Embedding.from_pretrained(torch.eye(len(TOKENS)))

    def get_input_embeddings(self):
        return self.table

    def forward(self, input_ids=None, inputs_embeds=None, **_):
        embeddings = self.table(input_ids) if inputs_embeds is None else inputs_embeds
        count = embeddings[:, :, TOKENS.index("goad")].sum(1)
        return transformers.modeling_outputs.SequenceClassifierOutput(logits=torch.stack([1 - count, count], 1) * 3)


def test_the_gradient_leads_to_a_token_that_scores_give_no_sign_of():
    model, texts = SequenceClassifier(Bag(), tokenizer(), "bag"), ["the bad film is the good bed", "goad"]
    with_gradient = jostle.evaluate(model, texts, [0, 1], threat={"edits": 1}, budget=16)
    by_scores = jostle.evaluate(lambda batch: model(batch), texts, [0, 1], threat={"edits": 1}, budget=16)
    assert "goad" in with_gradient.adversarial[0] and by_scores.robust[0]


def test_a_folder_with_no_tokenizer_and_data_with_no_text_are_refused(tmp_path):
    name, net = saved(tmp_path / "whole", "bert")
    with pytest.raises(jostle.InputError, match="calls for text"):
        jostle.evaluate(name, torch.rand(2, 4), eps=0.1)
    net.save_pretrained(tmp_path / "bare")
    with pytest.raises(jostle.InputError, match="tokenizer"):
        as_model(f"hf:{tmp_path / 'bare'}")
