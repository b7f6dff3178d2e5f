"""The benchmarks get their own models and data, and start from a clone with nothing beside it."""

import argparse
import dataclasses
import hashlib
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "benchmarks"))

import common  # noqa: E402
import run  # noqa: E402
from kit import cache, data_files, items, weight_files  # noqa: E402
from kit import defences as own_defences  # noqa: E402
from kit import zoo as own_zoo  # noqa: E402
from kit.catalogue import CATALOGUE, Network  # noqa: E402
from kit.referee import NEVER, Referee  # noqa: E402
from kit.sources import PinnedFile, Repository, Unavailable, table_rows  # noqa: E402

CONTENT = b"sentence\tlabel\na fine film \t1\na dull one \t0\n"
FILE = PinnedFile(
    Repository("someone/reviews", "a" * 40, "MIT"),
    "data/two rows.tsv",
    len(CONTENT),
    hashlib.sha256(CONTENT).hexdigest(),
)
PINNED = [item for item in CATALOGUE.values() if isinstance(item, items.Pinned)]


class Replier(BaseHTTPRequestHandler):
    """Sends the server's replies in turn, and then repeats the last. Each is a status, a body and a stated length."""

    def do_GET(self):
        self.server.asked.append(self.path)
        status, body, length = self.server.replies[min(len(self.server.asked), len(self.server.replies)) - 1]
        self.send_response(status)
        self.send_header("Content-Length", length)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


WHOLE, CUT_OFF = (200, CONTENT, len(CONTENT)), (200, CONTENT[:10], len(CONTENT))


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A server on loopback takes GitHub's place, and the cache is empty."""
    with HTTPServer(("127.0.0.1", 0), Replier) as server:
        server.asked, server.replies = [], [WHOLE]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("JOSTLE_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("JOSTLE_DOWNLOADS", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("JOSTLE_ZOO", raising=False)
        yield server
        server.shutdown()


@pytest.fixture
def reviews(server, monkeypatch):
    """The catalogue gains a data set of two sentences, which the server holds."""
    item = items.Pinned("reviews", "Someone", (FILE,), data_files.sst2, items.Copy("reviews.tsv", data_files.sst2))
    checksum = items.content_checksum({"x": np.array(["a fine film", "a dull one"]), "y": np.array([1, 0], np.int64)})
    monkeypatch.setitem(CATALOGUE, "reviews", item)
    monkeypatch.setattr(items, "table_rows", lambda _: [{"name": "reviews", "sha256": checksum}])
    common._failure_to_get.cache_clear()
    return item


def cached_files():
    return [path for path in cache.folder().rglob("*") if path.is_file()]


def test_a_file_is_downloaded_once_from_its_commit(server):
    assert cache.get(FILE).read_bytes() == cache.get(FILE).read_bytes() == CONTENT
    assert server.asked == [f"/someone/reviews/{'a' * 40}/data/two%20rows.tsv"]
    assert cached_files() == [cache.folder() / FILE.address]


@pytest.mark.parametrize(
    "reply, reason, requests",
    [
        ((200, CONTENT.upper(), len(CONTENT)), "does not have the pinned SHA-256", 1),
        ((200, CONTENT * 2, 2 * len(CONTENT)), "does not have the pinned SHA-256", 1),
        ((200, CONTENT[:10], 10), "does not have the pinned SHA-256", 1),
        ((404, b"", 0), "the server replied 404", 1),
        ((503, b"", 0), "the server replied 503", cache.ATTEMPTS),
        (CUT_OFF, f"closed after 10 of {len(CONTENT)} bytes", cache.ATTEMPTS),
    ],
)
def test_a_failed_download_says_why_and_leaves_nothing(server, reply, reason, requests):
    server.replies = [reply]
    with pytest.raises(Unavailable, match=f"two%20rows.tsv.*{reason}"):
        cache.get(FILE)
    assert (len(server.asked), cached_files()) == (requests, [])


def test_an_interrupted_download_is_tried_again(server):
    server.replies = [CUT_OFF, WHOLE]
    assert cache.get(FILE).read_bytes() == CONTENT


def test_a_damaged_file_in_the_cache_is_replaced(server):
    cache.get(FILE).write_bytes(CONTENT.upper())
    assert cache.get(FILE).read_bytes() == CONTENT


def test_a_cache_that_cannot_be_written_is_named(server):
    cache.folder().write_text("This is a file, and not a folder.")
    with pytest.raises(Unavailable, match="JOSTLE_DOWNLOADS can name another folder"):
        cache.get(FILE)


def test_a_mirror_must_be_a_web_address(server, monkeypatch):
    monkeypatch.setenv("JOSTLE_MIRROR", "downloads")
    with pytest.raises(Unavailable, match="JOSTLE_MIRROR must start with http"):
        cache.get(FILE)


def test_an_item_is_downloaded_converted_and_checked(reviews):
    assert reviews.state().startswith("to download")
    assert own_zoo.texts("reviews") == (["a fine film", "a dull one"], [1, 0])
    assert reviews.state() == "in the cache"
    misread = dataclasses.replace(reviews, convert=lambda path: data_files.sst2(path) | {"y": np.array([0, 1])})
    with pytest.raises(Unavailable, match="not the one in pinned_contents"):
        misread.get()


@pytest.mark.parametrize("path", ["reviews.tsv", FILE.address])
def test_a_local_folder_stands_in_and_nothing_is_downloaded(reviews, server, tmp_path, monkeypatch, path):
    monkeypatch.setenv("JOSTLE_ZOO", str(tmp_path))
    with pytest.raises(Unavailable, match=r"has neither reviews\.tsv nor"):
        reviews.get()
    (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / path).write_bytes(CONTENT)
    assert reviews.get()["y"].tolist() == [1, 0]
    for damaged in (CONTENT.replace(b"fine", b"good"), b"\xff"):
        (tmp_path / path).write_bytes(damaged)
        with pytest.raises(Unavailable):
            reviews.get()
    assert server.asked == []


def test_a_section_that_lacks_an_item_is_named_and_the_others_run(reviews, server):
    server.replies, ran = [(404, b"", 0)], []
    sections = {
        "first": common.needs("reviews")(lambda: ran.append("first")),
        "second": common.needs()(lambda: ran.append("second")),
    }
    with pytest.raises(SystemExit, match=r"(?s)Could not get reviews.*404.*cannot run: first\.$"):
        common.run(argparse.Namespace(list=False, download=False), sections)
    assert ran == ["second"]


def test_a_section_cannot_use_what_it_did_not_list(reviews):
    section = common.needs()(lambda: own_zoo.texts("reviews"))
    with pytest.raises(LookupError, match="uses reviews, so add that name to its @needs"):
        common.run(argparse.Namespace(list=False, download=False), {"section": section})


def test_a_checkpoint_that_holds_more_than_tensors_is_refused(tmp_path):
    torch.save(nn.Linear(2, 2), tmp_path / "whole_module.pt")
    with pytest.raises(pickle.UnpicklingError):
        weight_files.from_checkpoint(tmp_path / "whole_module.pt")


def test_every_pin_is_whole_and_is_used():
    files = {file for item in PINNED for file in item.files}
    assert all(re.fullmatch("[0-9a-f]{104}", file.repository.commit + file.sha256) for file in files)
    assert len(files) == len(table_rows("pinned_files.tsv"))
    assert [row["name"] for row in table_rows("pinned_contents.tsv")] == [item.name for item in PINNED]


def test_the_downloaded_originals_convert_to_the_pinned_contents(monkeypatch):
    monkeypatch.setenv("JOSTLE_ZOO", str(cache.folder()))
    present = [item for item in PINNED if item.state() == "in JOSTLE_ZOO"]
    if not present:
        pytest.skip("needs the benchmarks' downloads: run `make benchmarks-long FLAGS=--download`")
    assert all(item.get() for item in present)


@pytest.fixture
def stand_in(zoo, monkeypatch):
    monkeypatch.setenv("JOSTLE_ZOO", str(zoo.ROOT))


def test_the_zoo_stands_in_for_every_item(stand_in):
    assert all(item.get() for item in PINNED)


@pytest.mark.parametrize("name", [item.name for item in PINNED if isinstance(item, Network)])
def test_a_network_gives_the_outputs_of_the_zoos(name, zoo, stand_in):
    import modern

    source = modern if name in modern.EPS else zoo
    x, y = own_zoo.data(name, 8)
    assert all(torch.equal(ours, theirs[:8]) for ours, theirs in zip((x, y), source.data(name)))
    assert torch.equal(own_zoo.load(name)(x), source.load(name)(x))


@pytest.mark.parametrize("name", own_defences.SAME_DECISIONS)
def test_a_defence_that_hides_the_gradient_keeps_the_answers(name, digits):
    net, x, y = digits
    models, x = (net, own_defences.Defended(net, own_defences.SAME_DECISIONS[name])), x.clone().requires_grad_()
    plain, hidden = (torch.autograd.grad(nn.functional.cross_entropy(model(x), y), x)[0] for model in models)
    assert torch.equal(*(model(x).argmax(1) for model in models))
    assert not torch.allclose(plain, hidden)


@pytest.mark.parametrize("norm, eps", [("linf", 0.25), ("l2", 0.25), ("l0", 1)])
@pytest.mark.parametrize("targeted", [False, True])
def test_the_referee_counts_up_to_the_first_valid_example(norm, eps, targeted):
    """The model answers 1 where the first value is at least 0.35, or is negative."""

    def model(batch):
        first = batch[:, 0, 0]
        return nn.functional.one_hot(((first >= 0.35) | (first < 0)).long(), 2)

    x = torch.tensor([[[0.2, 0.1, 0.1]], [[0.1, 0.9, 0.9]]])
    referee = Referee(model, x, torch.full((2,), int(targeted)), eps, norm, targeted)
    too_far, out_of_range, valid = torch.tensor([[[[0.6, 0.2, 0.1]]], [[[-0.01, 0.1, 0.1]]], [[[0.4, 0.1, 0.1]]]])
    for batch in (x, too_far, out_of_range, valid, valid):
        referee(batch)
    assert (referee.queries.tolist(), referee.first_success.tolist()) == ([5, 1], [4, NEVER])
    assert (referee.rows_out_of_range, referee.largest_batch) == (1, 2)


LIST_EACH = """
import contextlib, io, json, runpy, sys

def refuse_the_network(event, _):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        raise SystemExit("A benchmark used the network.")

sys.addaudithook(refuse_the_network)
# Only `make benchmarks` installs these. They are hidden so that the test gives one result with or without them.
sys.modules.update(dict.fromkeys(["adv_lib", "art", "matplotlib", "pyautoattack", "veritas"]))
sys.path.insert(0, "benchmarks")
printed = {}
for file in sys.argv[1:]:
    sys.argv = [file, "--list"]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(f"benchmarks/{file}", run_name="__main__")
    printed[file] = output.getvalue()
print(json.dumps(printed))
"""


def test_each_benchmark_starts_in_a_bare_clone_and_names_its_downloads(tmp_path):
    pytest.importorskip("torchattacks")
    clone = tmp_path / "clone"
    for folder in ("benchmarks", "tests"):
        shutil.copytree(ROOT / folder, clone / folder, ignore=shutil.ignore_patterns("__pycache__", "stored"))
    programs = {path.name for path in clone.glob("benchmarks/*.py") if '"__main__"' in path.read_text("utf-8")}
    assert programs == {*run.EVERYTHING, "run.py", "seeded_runs.py"}
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JOSTLE_")}
    environment |= {"XDG_CACHE_HOME": str(tmp_path / "caches"), "HF_HUB_CACHE": str(tmp_path / "hub")}
    command = [sys.executable, "-c", LIST_EACH, *programs - {"run.py"}]
    printed = json.loads(subprocess.check_output(command, cwd=clone, env=environment))

    for file, text in printed.items():
        states = dict(re.findall(r"^(\w+): (.*)", text, re.MULTILINE))
        assert states and all(state.startswith("to download") for state in states.values()), file
    assert "github.com/akamaster/pytorch_resnet_cifar10 at d5489e8 (BSD-2-Clause)" in printed["queries.py"]
    assert "huggingface.co/timm/resnet18.a1_in1k" in printed["queries.py"]
    assert not (tmp_path / "caches" / "jostle").exists()
    for file, *sections in map(str.split, run.HEADLINES):
        for section in sections:
            assert re.search(rf"^{section} (needs|may need): ", printed[file], re.MULTILINE)


def test_a_set_of_benchmarks_goes_on_after_a_failure_and_names_it(tmp_path, monkeypatch, capsys):
    (tmp_path / "failing.py").write_text("raise SystemExit('Could not get a model.')")
    (tmp_path / "working.py").write_text("import sys; print(sys.argv[1:])")
    monkeypatch.setattr(run, "FOLDER", tmp_path)
    monkeypatch.setitem(run.SETS, "short", ["failing.py", "working.py section"])
    monkeypatch.setattr(sys, "argv", ["run.py", "short", "--smoke", "--jobs", "1"])
    with pytest.raises(SystemExit, match=r"did not finish.*: failing\.py\.$"):
        run.main()
    printed = capsys.readouterr().out
    assert "Could not get a model." in printed and "['section', '--smoke']" in printed
