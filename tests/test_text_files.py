"""Texts are read from the files and objects that people really have."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from text_helpers import keywords

import jostle
from jostle.domains.text.files import read_corpus

TEXTS = ['"Free" cash, now; really', " padded ", "NA", "007", "naïve ✓ 好\u2028x", 'she said "hi']
LABELS = ["1", "0", "0", "0", "0", "0"]
FRAME = pd.DataFrame({"id": range(6), "Body": TEXTS, "kind": LABELS})
UNQUOTED = "".join(f"{label}\t{text}\n" for label, text in zip(LABELS, TEXTS))
WRITERS = {
    "pandas.csv": lambda path: FRAME.to_csv(path),
    "excel.csv": lambda path: FRAME.to_csv(path, sep=";", index=False, encoding="utf-8-sig", lineterminator="\r\n"),
    "quoted.csv": lambda path: FRAME.to_csv(path, index=False, quoting=1),
    "pandas.tsv": lambda path: FRAME.to_csv(path, sep="\t", index=False),
    "unquoted.tsv": lambda path: path.write_text(f"kind\tBody\n{UNQUOTED}\n", "utf-8"),
    "excel.txt": lambda path: FRAME.to_csv(path, sep="\t", index=False, encoding="utf-16"),
    "pandas.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True, force_ascii=False),
    "list.json": lambda path: FRAME.to_json(path, orient="records", indent=2),
    "pandas.parquet": lambda path: FRAME.to_parquet(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_text_comes_back_exactly(name, tmp_path):
    WRITERS[name](tmp_path / name)
    corpus = read_corpus(tmp_path / name, "body", "kind")
    assert corpus.texts == TEXTS and corpus.labels == LABELS


def test_files_with_no_header_and_texts_of_several_lines(tmp_path):
    (tmp_path / "a.tsv").write_text(UNQUOTED, "utf-8")
    assert read_corpus(tmp_path / "a.tsv", "2", "1").texts == TEXTS
    (tmp_path / "a.txt").write_text("\n".join(TEXTS), "utf-8")
    assert read_corpus(tmp_path / "a.txt", None, None).texts == TEXTS
    for name, separator in ("b.csv", ","), ("b.tsv", "\t"):
        pd.DataFrame({"body": ["one\ntwo", "three"], "kind": [0, 1]}).to_csv(
            tmp_path / name, sep=separator, index=False
        )
        assert read_corpus(tmp_path / name, None, "kind").texts == ["one\ntwo", "three"]


def test_quotation_marks_on_two_lines_do_not_swallow_the_rows_between(tmp_path):
    (tmp_path / "a.tsv").write_text('kind\tbody\n0\t"one\n1\ttwo\n0\tthree"\n')
    assert read_corpus(tmp_path / "a.tsv", "body", "kind").texts == ['"one', "two", 'three"']


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b'body,kind\n"a\nb",0\n,1\n', "line 4, in the column 'body', has no text"),
        ("a.csv", b"body,kind\na,0\nb,\n", "line 3, in the column 'kind', has no label"),
        ("a.csv", b"body,kind\na, b,0\n", "line 2, has 3 cells"),
        ("a.csv", b'body,kind\n"a,0\nb,1\n', "line 2, has a quotation mark"),
        ("a.csv", b"body,kind\na,0\ncaf\xe9,1\n", "line 3, is not UTF-8"),
        ("a.csv", b"body,kind\n" + b"a" * 20_001 + b",0\n", "line 2, .* has 20,001 characters, and the most is 20,000"),
        ("a.csv", b"body,kind\n" + b"a" * 200_000 + b",0\n", "line 2, has a text of over 20,000"),
        ("a.csv", b"body,kind\n", "holds no texts"),
        ("a.tsv", b"ham\tsee you\n", "no column 'kind'.*numbers from 1"),
        ("a.jsonl", b'{"body": "a", "kind": 0}\n\n{"kind": 1}\n', "line 3, in the column 'body', has no text"),
        ("a.jsonl", b'{"body": "a", "kind": 0}\n{"body": \n', "line 2, is not JSON"),
        ("a.jsonl", json.dumps({"body": "\ud83d", "kind": 0}).encode(), "line 1, .* holds U.D83D"),
        ("a.jsonl", b'{"body": 5, "kind": 0}', "holds 5, which is no text"),
        ("a.parquet", b"body,kind", "cannot be read as Parquet"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_fault_is_named_with_its_line(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(jostle.InputError, match=message):
        jostle.evaluate(keywords, tmp_path / name, text="body", label="kind")


class Dataset:
    """This has what jostle uses of a dataset from the `datasets` library."""

    def __init__(self, columns):
        self._columns, self.column_names = columns, list(columns)

    def __getitem__(self, name):
        return iter(self._columns[name])


COLUMNS = {"body": ["a prize", "hello"], "kind": [1, 0]}


@pytest.mark.parametrize(
    "x",
    [pd.DataFrame(COLUMNS, index=[7, 3]), pa.table(COLUMNS), Dataset(COLUMNS), COLUMNS, pa.table(COLUMNS).to_pylist()],
)
def test_columns_in_memory(x):
    report = jostle.evaluate(keywords, x, label="kind", threat={"lookalikes": 1})
    assert report.robust.tolist() == [False, True] and report.adversarial[1] == "hello"


@pytest.mark.parametrize("kind", [tuple, np.array, pd.Series])
def test_lists_in_memory(kind):
    assert jostle.evaluate(keywords, kind(COLUMNS["body"]), [1, 0], threat={"typos": 1}).robust.tolist() == [
        False,
        True,
    ]
    with pytest.raises(jostle.InputError, match="Input 1 has no text"):
        jostle.evaluate(keywords, kind(["a", " "]))
