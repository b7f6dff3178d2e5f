"""Text: queries against peers on DistilBERT, time outside a fast model, and a case that was kept out of tuning.

TEXT_SENTENCES sets how many sentences DistilBERT gets, 100 by default. Its replies are kept in BENCHMARK_CACHE.
"""

import functools
import os
import random
import time

import numpy as np
from common import few, main, needs, row, table, zoo
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import Pipeline, make_pipeline
from text_model import RememberingBert
from text_peers import charmer, deep_word_bug, random_order

import jostle
from jostle.models.adapters.sequences import SequenceClassifier

SENTENCES = few(int(os.environ.get("TEXT_SENTENCES", 100)), 1)
BUDGETS = 20, 30, 50, 100, 200
SEEDS = 5


@functools.cache
def sst2():
    """Return the model, the two ways to call it, and the first sentences that it gets right, of any length.

    The search was tuned on short sentences from the second half of the file.
    """
    bert, texts, labels = RememberingBert(), [], []
    for sentence, label in list(zip(*zoo.texts("sst2")))[:435]:
        if len(texts) < SENTENCES and bert.of_texts([sentence]).argmax() == label:
            texts.append(sentence)
            labels.append(label)
    ways = {"with gradients": SequenceClassifier(bert, bert.tokenizer, "bert"), "by scores": lambda x: bert.of_texts(x)}
    return bert, ways, texts, labels


def margins_for(scores_of, label):
    def margins(texts):
        scores = scores_of(texts)
        return scores[:, 1 - label] - scores[:, label]

    return margins


def against_random_order(title, ways, scores_of, texts, labels):
    reports = {way: jostle.evaluate(model, texts, labels, threat={"edits": 1}) for way, model in ways.items()}
    broken = np.flatnonzero(~next(iter(reports.values())).robust)
    by_chance = [random_order(margins_for(scores_of, labels[n]), texts[n], random.Random(int(n))) for n in broken]
    columns = "Search", "Robust", "Proved", "Mean queries where breakable", "Median", "Share of random order's mean"
    table(f"{title}: {len(texts)} texts of {np.mean([len(one) for one in texts]):.0f} characters on average", *columns)
    row("Random order", "", "", f"{np.mean(by_chance):.0f}", f"{np.median(by_chance):.0f}", "")
    for way, report in reports.items():
        queries, proved = report.queries[broken], int(report.proved.sum())
        figures = f"{queries.mean():.0f}", f"{np.median(queries):.0f}", queries.mean() / np.mean(by_chance)
        row(f"jostle {way}", int(report.robust.sum()), proved, *figures)


def against_charmer(title, ways, scores_of, texts, labels):
    """jostle's budget is the most that Charmer spent on any text."""
    attempts = [charmer(margins_for(scores_of, label), text, 3) for text, label in zip(texts, labels)]
    queries, edits = np.array([one.queries for one in attempts]), np.array([one.edits or 0 for one in attempts])
    columns = "Search", "Broken", "Mean edits where both broke", "Charmer's there", "Mean queries", "Share of Charmer's"
    table(f"{title}: {len(texts)} texts, three edits", *columns)
    row("Charmer", int((edits > 0).sum()), "", "", f"{queries.mean():.0f}", "")
    for way, model in ways.items():
        report = jostle.evaluate(model, texts, labels, threat={"edits": 3}, budget=int(queries.max()))
        both, spent = ~report.robust & (edits > 0), report.queries.mean()
        means = report.parameters["edits"][both].mean(), edits[both].mean()
        row(f"jostle {way}", int((~report.robust).sum()), *means, f"{spent:.0f}", spent / queries.mean())


def against_deep_word_bug(title, ways, scores_of, texts, labels):
    """jostle's budget also pays for its clean queries and its checks. DeepWordBug's clean query is free."""
    attempts = [
        deep_word_bug(margins_for(scores_of, label), text, 3, random.Random(seed))
        for seed in range(SEEDS)
        for text, label in zip(texts, labels)
    ]
    table(f"{title}: texts broken of {len(texts)} with three edits, by budget", "Search", *BUDGETS)
    broken = (sum(bool(one.edits) and one.queries <= budget for one in attempts) / SEEDS for budget in BUDGETS)
    row(f"DeepWordBug, mean of {SEEDS} seeds", *(f"{count:.1f}" for count in broken))
    for way, model in ways.items():
        reports = (jostle.evaluate(model, texts, labels, threat={"edits": 3}, budget=budget) for budget in BUDGETS)
        row(f"jostle {way}", *(int((~report.robust).sum()) for report in reports))


def on_sst2(comparison):
    bert, ways, texts, labels = sst2()
    comparison("DistilBERT on SST-2", ways, bert.of_texts, texts, labels)
    bert.save()


@needs("sst2_distilbert")
def one_edit():
    on_sst2(against_random_order)


@needs("sst2_distilbert")
def three_edits():
    on_sst2(against_charmer)


@needs("sst2_distilbert")
def small_budgets():
    on_sst2(against_deep_word_bug)


def messages():
    """Return the texts and labels to fit on, and those of the last 500 messages."""
    texts, labels = zoo.texts("sms")
    return (texts[:-500], labels[:-500]), (texts[-few(500) :], labels[-few(500) :])


class TimedPipeline(Pipeline):
    seconds = 0.0

    def predict(self, texts):
        return self._timed(super().predict, texts)

    def predict_proba(self, texts):
        return self._timed(super().predict_proba, texts)

    def _timed(self, method, texts):
        start = time.process_time()
        reply = method(texts)
        TimedPipeline.seconds += time.process_time() - start
        return reply


@needs("sms")
def overhead():
    """The budget leaves room for every edit of the longest message."""
    fitting, (texts, labels) = messages()
    model = TimedPipeline([("words", TfidfVectorizer()), ("linear", LogisticRegression(C=100))]).fit(*fitting)
    start = time.process_time()
    report = jostle.evaluate(model, texts, labels, threat={"edits": 1}, budget=60_000)
    seconds = time.process_time() - start
    table(
        "TF-IDF on 500 messages, one edit", "Clean", "Robust", "Proved", "Queries", "CPU seconds", "Outside the model"
    )
    shares = (f"{share:.1%}" for share in (report.clean_accuracy, report.robust_accuracy, report.proved_accuracy))
    row(*shares, f"{report.queries.sum():,}", f"{seconds:.0f}", f"{1 - TimedPipeline.seconds / seconds:.0%}")


@needs("sms")
def estimated_range():
    """Short messages leave room to try every pair of typos, which a budget of 1,500 does not."""
    fitting, (texts, labels) = messages()
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=100)).fit(*fitting)
    texts, labels = zip(*[pair for pair in zip(texts, labels) if len(pair[0]) <= 26][:30])
    rough, exact = (jostle.evaluate(model, texts, labels, threat={"typos": 2}, budget=n) for n in (1500, 200_000))
    table(
        f"TF-IDF on {len(texts)} short messages, two typos", "Floor", "Figure", "Figure with every text tried", "Proved"
    )
    shares = rough.estimated_floor, rough.robust_accuracy, exact.robust_accuracy, exact.proved_accuracy
    row(*(f"{share:.1%}" for share in shares))


@needs("sms")
def held_out():
    """No number in the search was set with this model or these messages in view. It is called as a function."""
    fitting, (texts, labels) = messages()
    model = make_pipeline(CountVectorizer(ngram_range=(1, 2)), MultinomialNB()).fit(*fitting)
    right = [n for n, answer in enumerate(model.predict(texts)) if answer == labels[n]][:60]
    case = (
        {"by scores": lambda x: model.predict_log_proba(x)},
        model.predict_log_proba,
        [texts[n] for n in right],
        [labels[n] for n in right],
    )
    for comparison in against_random_order, against_charmer, against_deep_word_bug:
        comparison("Naive Bayes on SMS messages", *case)


if __name__ == "__main__":
    main(__doc__, one_edit, three_edits, small_budgets, overhead, estimated_range, held_out)
