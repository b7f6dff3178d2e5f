"""Text classifiers: the threats, the search, the report and the run folder."""

import csv
import json
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import skops.io
from helpers import causes
from mock_server import serving_any
from text_helpers import KINDS, LABELS, TEXTS, keywords, reachable, spam_filter

import jostle
from jostle.cli import main
from jostle.domains.text.changes import marked
from jostle.domains.text.kinds.typos import NEIGHBOURS

ONE_EDIT = {"edits": 1, "alphabet": "x"}


def recording(model, asked):
    def recorded(texts):
        assert type(texts) is list and all(type(text) is str for text in texts)
        asked.extend(texts)
        return model(texts)

    return recorded


def steady(texts):
    return np.array([[9.0, len(text) / 1e4] for text in texts])


def finding(report, cause):
    (found,) = (one for one in report.findings if one.cause == cause)
    return found


@pytest.mark.parametrize("threat", [None, "typos", "lookalikes", "invisible"])
def test_the_fewest_changes_are_one_for_each_keyword(threat):
    texts = ["win a free new prize", "your prize is here", "claim your prize"]
    report = jostle.evaluate(keywords, texts, [1, 1, 1], threat=threat, effort="quick")
    assert report.distance.tolist() == report.parameters[threat or "edits"].tolist() == [3, 1, 2]
    assert report.verdict == "consistent" and report.queries.max() <= 410
    assert (keywords(report.adversarial).argmax(1) == 0).all()


def test_labels_alone_are_enough_and_needless_changes_are_taken_back():
    report = jostle.evaluate(lambda texts: keywords(texts).argmax(1), TEXTS, LABELS, threat={"typos": 8}, budget=600)
    assert report.verdict == "consistent" and report.robust.tolist() == [False, True] * 3
    assert report.parameters["typos"][::2].tolist() == [2, 2, 2]  # One typo joins "free prize", and so spoils both.


def test_no_text_is_asked_twice_but_to_check_it():
    asked = []
    report = jostle.evaluate(recording(keywords, asked), TEXTS[2:4], LABELS[2:4], threat={"edits": 2, "alphabet": "x"})
    assert {text for text, count in Counter(asked).items() if count > 1} == {*TEXTS[2:4], report.adversarial[0]}
    assert len(asked) == report.queries.sum() and report.proved.tolist() == [False, True]


def test_the_words_that_matter_are_found_first():
    text = " ".join(["the weather is mild and we went for a long walk"] * 6) + " prize and home again"
    report = jostle.evaluate(keywords, [text, "hello"], [1, 0], threat={"edits": 1}, budget=100)
    assert report.robust.tolist() == [False, True]


def test_the_batch_size_changes_nothing():
    one, other = (
        jostle.evaluate(spam_filter(), TEXTS, KINDS, threat={"typos": 3}, budget=60, batch_size=size)
        for size in (3, 99)
    )
    assert one.adversarial == other.adversarial != TEXTS


def test_protected_spans_and_clusters_stay_whole():
    asked, family = [], "\U0001f468\u200d\U0001f469\u200d\U0001f467"
    threat = {"edits": 2, "alphabet": "x", "protect": r"www\.\w+"}
    report = jostle.evaluate(recording(steady, asked), [f"a www.b {family}e\u0301", "b"], threat=threat)
    changed = [text for text in asked if len(text) > 3]
    assert report.proved.all() and len(changed) > 100 and all("www.b" in text for text in changed)
    assert all(
        text.count("\u200d") == 2 * text.count(family) and text.count("e") == text.count("e\u0301") for text in changed
    )


def test_swaps_keep_the_case_match_whole_words_and_never_chain():
    asked, table = [], {"good": "fine", "fine": "penalty", "can": "may", "new york": ["NYC"], "好": "坏"}
    texts = ["Good goods can't", "in New York", "很好的", "nothing"]
    report = jostle.evaluate(recording(steady, asked), texts, threat={"swaps": 2, "table": table})
    assert set(asked) - set(texts) == {"Fine goods can't", "in NYC", "很坏的"}
    assert finding(report, "no_room").inputs == [3]


def test_keys_touch_their_neighbours():
    assert set(NEIGHBOURS["g"]) == set("tyfhvb") and set(NEIGHBOURS["Q"]) == set("WA")
    assert all(key in NEIGHBOURS[other] for key, others in NEIGHBOURS.items() for other in others)


def test_a_partial_search_gives_a_range_that_gates_respect():
    texts, labels = [*TEXTS, "free free free win win win prize prize"], [*LABELS, 1]
    report = jostle.evaluate(keywords, texts, labels, threat={"edits": 2}, budget=300)
    assert report.verdict == "consistent" and report.proved_accuracy is None
    assert report.estimated_floor == 0 and report.robust_accuracy == 4 / 7
    assert report.gate(0.5) == "inconclusive" and "raise the budget" in report.gates(min_robust_accuracy=0.5)[0].message
    assert "under 0.1% of the allowed texts" in finding(report, "partial_search").summary
    assert "gradients" not in str(report) + report.html()


def test_an_input_that_single_changes_hardly_move_is_out_of_reach():
    report = jostle.evaluate(steady, ["abc def", "gh"], threat={"edits": 3, "alphabet": "xyz"}, budget=200)
    assert report.estimated_floor == report.robust_accuracy == 1 and not report.proved.any()


def test_a_random_model_and_an_unusable_reply_prove_nothing():
    noisy = jostle.evaluate(lambda texts: steady(texts) + np.random.rand(len(texts), 2), ["ab", "c"], threat=ONE_EDIT)
    assert not noisy.proved.any() and "random_outputs" in causes(noisy)

    def spoilt(texts):
        return np.where([[text == "axb"] for text in texts], np.nan, steady(texts))

    report = jostle.evaluate(spoilt, ["ab", "c"], threat=ONE_EDIT)
    assert report.proved.tolist() == report.robust.tolist() == [False, True] and report.verdict == "inconclusive"
    assert jostle.evaluate(steady, ["ab", "c"], threat=ONE_EDIT, prove=False).proved_accuracy is None


def lengths(texts):
    """The class is the number of characters, up to 4."""
    return -np.abs(np.array([len(text) for text in texts])[:, None] - np.arange(5)) * 3.0 + np.arange(5) / 10


@pytest.mark.parametrize(
    ("model", "labels", "goal", "robust"),
    [
        (lengths, [1, 3], {"target": 4}, [True, False]),
        (lengths, [1, 3], {"top_k": 3}, [True, True]),
        (lambda texts: np.minimum(lengths(texts).argmax(1), 2), [1, 2], {"reject": 0}, [False, True]),
        (lambda texts: np.array([len(text) / 10 for text in texts]), [0, 1], {"threshold": 0.25}, [True, False]),
        (lambda texts: lengths(texts)[:, 4:] + [4.0, 99.0], [[0, 1], [1, 1]], {"multi_label": True}, [True, False]),
    ],
)
def test_every_goal_works(model, labels, goal, robust):
    report = jostle.evaluate(model, ["a", "abc"], labels, threat=ONE_EDIT, **goal)
    assert report.robust.tolist() == report.proved.tolist() == robust


def test_attack_returns_strings_that_may_be_longer():
    result = jostle.attack(lengths, ["ab", "a"], [2, 1], target=4, threat={"edits": 2, "alphabet": "x"})
    assert result.success.tolist() == [True, False] and result.distance[0] == 2 and len(result.adversarial[0]) == 4
    with pytest.raises(jostle.InputError, match="search of its own"):
        jostle.attack(lengths, ["ab"], method="labels")


@pytest.mark.parametrize(
    ("keywords_", "message"),
    [
        ({"eps": 1}, "eps has no meaning"),
        ({"norm": "l2"}, "norm has no meaning"),
        ({"bounds": (0, 1)}, "bounds has no meaning"),
        ({"resize": 8}, "resize has no meaning"),
        ({"candidates": TEXTS}, "candidates has no meaning"),
        ({"attacks": ["pgd"]}, "search of its own"),
        ({"surrogate": keywords}, "no use for a surrogate"),
        ({"prove": 3}, "not seconds"),
        ({"text": "body"}, "list of texts"),
        ({"threat": {"rotate": 3}}, "Choose one of: edits, typos"),
        ({"threat": {"typos": 1.5}}, "whole number"),
        ({"threat": {"typos": 1, "alphabet": "a"}}, "alphabet is for edits"),
        ({"threat": {"typos": None, "edits": 1}}, "one kind at a time"),
        ({"threat": "swaps"}, "needs a table"),
        ({"threat": {"edits": 1, "protect": "("}}, "no regular expression"),
    ],
)
def test_what_cannot_take_effect_is_refused(keywords_, message):
    with pytest.raises(jostle.InputError, match=message):
        jostle.evaluate(keywords, TEXTS, LABELS, **keywords_)


def test_changes_are_marked_and_nothing_stays_hidden():
    assert marked("a slow start", "a glow start") == "a ⟦slow → glow⟧ start"
    assert marked("a slow start", "a sl\u043ew st\u200bart") == "a ⟦slow → sl⟨U+043E⟩w⟧ ⟦start → st⟨U+200B⟩art⟧"
    assert marked("call me 2day please", "call me 2da yplease") == "call me ⟦2day please → 2da yplease⟧"
    assert marked("x " * 500 + "end", "x " * 500 + "and") == "…" + "x " * 30 + "⟦end → and⟧"


def test_advice_comes_only_where_the_run_shows_it():
    cleaned = jostle.evaluate(keywords, TEXTS, LABELS, threat={"lookalikes": 2})
    assert finding(cleaned, "cleaning_would_help").inputs == [2, 4] and "other_words" not in causes(cleaned)
    worded = jostle.evaluate(keywords, ["free", "a tree"], [1, 0], threat={"edits": 1, "alphabet": "f"})
    assert "tree → free in input 1" in finding(worded, "other_words").summary
    assert "cleaning_would_help" not in causes(worded)
    assert "Cyrillic script" in str(jostle.evaluate(steady, ["да", "нет"], threat=ONE_EDIT).notes)


def test_users_text_stays_text(tmp_path):
    texts = [
        '=HYPERLINK("x") free',
        "\u202e@SUM(1) free",
        "<script>x</script> \x1b[2J ⟦a⟧ free",
        "one\ntwo free",
        "hello",
    ]
    report = jostle.evaluate(
        keywords, texts, [1, 1, 1, 1, 0], threat={"lookalikes": 1, "protect": "^.*? "}, out=tmp_path
    )
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<script>" not in page and page.count("<mark>") == 4
    assert not {"\u202e", "\x1b"} & set(page + str(report) + report.markdown() + "".join(report.changes.values()))
    with (tmp_path / "examples.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))[1:]
    assert [row[0][:2] for row in rows[:2]] == ["'=", "'\u202e"] and rows[0][1].startswith("'=")
    again = jostle.evaluate(keywords, tmp_path / "examples.csv", text="text", threat={"swaps": 1, "table": {"q": "r"}})
    assert again.adversarial == report.adversarial[:4]


def test_memory_does_not_grow_with_the_queries_about_a_long_text():
    texts, peaks = ["wwwwwwwwo " * 1000, *(f"text {number}" for number in range(20))], []
    for budget in 150, 900:
        tracemalloc.start()
        report = jostle.evaluate(steady, texts, threat={"lookalikes": 1}, budget=budget)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert report.proved.tolist() == [False] + [True] * 20
    assert peaks[1] - peaks[0] < 7e6  # The further queries' strings alone hold 15 MB.


def test_the_command_line_gates_verifies_resumes_and_compares(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    skops.io.dump(spam_filter(), "filter.skops")
    Path("messages.tsv").write_text("kind\tmessage\n" + "".join(map("{}\t{}\n".format, KINDS, TEXTS)))
    Path("words.csv").write_text("word,replacement\nclaim,see you\nprize,lunch,tea\n")
    command = ["evaluate", "filter.skops", "messages.tsv", "--text", "message", "--label", "kind", "--threat"]
    swaps = [*command, "swaps=2,table=words.csv", "--target", "ham", "--out"]
    assert main([*swaps, "one"]) == main([*swaps, "one"]) == main([*swaps, "two"]) == 0
    report = jostle.load("one")
    assert "see you your" in report.adversarial[4] and report.proved_accuracy == report.robust_accuracy < 1
    assert main(["verify", "one", "filter.skops"]) == main(["compare", "one", "two"]) == 0
    assert main([*swaps, "one", "--min-robust-accuracy", "0.9"]) == 1
    assert main([*command, "swaps,table=words.csv"]) == main([*command, "edits=1,alphabet=abc"]) == 0
    Path("ci").mkdir()
    for threat in '{ swaps = 1, table = "../words.csv" }', '"swaps=1,table=../words.csv"':
        Path("ci/options.toml").write_text(f"threat = {threat}")
        assert main([*command[:-1], "--config", "ci/options.toml"]) == 0
    Path("words.csv").write_text("claim,see\n")
    assert main([*swaps, "one"]) == 2 and "the threat" in capsys.readouterr().err
    assert jostle.verify("one", lambda texts: np.array([[0.0, 1.0]] * len(texts))).not_fooling


@pytest.mark.parametrize("threat", [ONE_EDIT, {"edits": None, "alphabet": "x"}])
def test_stored_proofs_are_not_lent_to_another_model(threat, tmp_path):
    def with_a_hole(texts):
        return np.where([[text == "bc"] for text in texts], [0.0, 1.0], steady(texts))

    def run(model):
        return jostle.evaluate(model, ["abc", "de"], [0, 0], threat=threat, budget=100, out=tmp_path)

    assert run(steady).robust.all() and run(steady).robust.all() and not (tmp_path / "earlier-1").exists()
    assert run(with_a_hole).robust.tolist() == [False, True] and (tmp_path / "earlier-1").exists()


def test_an_interrupted_run_of_several_shards_goes_on(tmp_path):
    texts = ["a" * (1 + number % 3) for number in range(130)]
    keywords_ = {"threat": ONE_EDIT, "target": 4}

    def fragile(batch):
        if "aaa" in batch and failures and (tmp_path / "shards").exists() and len(list(tmp_path.glob("shards/0*"))):
            raise OSError(failures.pop())
        return lengths(batch)

    failures = ["lost"]
    with pytest.raises(jostle.ModelError, match="lost"):
        jostle.evaluate(fragile, texts, out=tmp_path, **keywords_)
    resumed = jostle.evaluate(fragile, texts, out=tmp_path, **keywords_)
    assert resumed.adversarial == jostle.evaluate(lengths, texts, **keywords_).adversarial
    assert resumed.proved.tolist() == [len(text) < 3 for text in texts]


@pytest.mark.parametrize("body", ["""json = '{"inputs": [<input>]}'\nbatch = 50""", 'form = { message = "<input>" }'])
def test_a_service_is_sent_text(body, tmp_path):
    def service(request):
        if "json" in body:
            return {"scores": keywords(json.loads(request.body)["inputs"]).tolist()}
        return {"scores": keywords([request.body.decode().split("\r\n")[3]])[0].tolist()}

    texts = ["é prize", "hi"]
    with serving_any(service) as server:
        file = tmp_path / "api.toml"
        path = "scores[input]" if "json" in body else "scores"
        file.write_text(f'url = "{server.url}"\n[request]\ninput = "text"\n{body}\n[reply]\nscores = "{path}"\n')
        report = jostle.evaluate(str(file), texts, [1, 0], threat=ONE_EDIT)
    assert report.proved.tolist() == [False, True] and report.adversarial[0] in reachable(texts[0], ONE_EDIT)


def test_a_scan_has_each_kind_that_needs_no_table():
    scan = jostle.scan(keywords, ["a prize", "free and claim"], [1, 1], budget=150)
    distances = {name: report.distance.tolist() for name, report in scan.reports.items()}
    assert distances == {name: [1, 2] for name in ("edits", "typos", "lookalikes", "invisible")}
