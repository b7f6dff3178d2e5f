"""The manual's code runs, its samples of output are true to form, and its links lead somewhere.

Every Python and shell block is run, in the order of its page, unless its first line is a comment that begins with
"Needs". A command must exit with 0, or with the status that a comment such as "# exits with 1" gives it.
"""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from jostle.cli import main
from jostle.cli.parsing import parse

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"(<!-- printed -->\n)?^( *)(```|~~~)(.*)\n((?:.*\n)*?)\2\3", re.MULTILINE)
SHELLS, DATA_FORMATS = {"sh", "bash"}, {"toml", "yaml", "json"}
LOOKS_LIKE_CODE = re.compile(
    r"^(\$ |>>> |import \w|from \S+ import |\w+(, \w+)* = \w+\(|(jostle|make|pip|python) )", re.M
)


@dataclass
class Block:
    language: str
    body: str
    is_printed: bool  # The page gives it as the output of the code before it.

    @property
    def is_code(self):
        return self.language == "python" or self.language in SHELLS

    @property
    def is_marked(self):
        return re.match(r"# Needs \w+ \w+", self.body) is not None

    @property
    def lines(self):
        return [line for line in self.body.replace("\\\n", " ").splitlines() if shlex.split(line, comments=True)]


def blocks_in(text):
    return [Block(language.strip(), body, bool(mark)) for mark, _, _, language, body in FENCE.findall(text)]


def blocks_to_run(text):
    return [block for block in blocks_in(text) if block.is_code and not block.is_marked]


def escapes_the_tests(block):
    """Return true for code that is neither run nor marked with what it needs."""
    if block.language in SHELLS:
        return not block.is_marked and not all(line.startswith("jostle ") for line in block.lines)
    if block.language in {"", "text"}:
        return LOOKS_LIKE_CODE.search(block.body) is not None
    return block.language not in {"python", *DATA_FORMATS}


def run_command(line):
    expected = re.search(r"# exits with (\d+)", line)
    assert main(shlex.split(line, comments=True)[1:]) == (int(expected[1]) if expected else 0), line


def names_of_rows(output):
    """Return the first cell of each row of a printed table. Its numbers are left out, since they vary by machine."""
    return {re.sub(r"[\d.]+", "N", name) for name in re.findall(r"^ {2,4}(\w.*?) {2,}\S", output, re.MULTILINE)}


def skip_unless_downloadable(code):
    import huggingface_hub
    import timm

    repositories = {timm.get_pretrained_cfg(name).hf_hub_id for name in re.findall(r"\btimm:([\w.]+)", code)}
    for repository in repositories | set(re.findall(r"\bhf:([\w./-]+)", code)):
        try:
            huggingface_hub.hf_hub_download(repository, "config.json")
        except OSError:
            pytest.skip(f"needs {repository} from Hugging Face, which could not be downloaded")


def write_labelled_photos():
    from skimage import data

    for synset, photo in (("n02124075", data.cat()), ("n07920052", data.coffee())):
        Path("photos", synset).mkdir(parents=True)
        Image.fromarray(photo).save(Path("photos", synset, "photo.png"))


def on_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@on_pages([page for page in PAGES if blocks_to_run(page.read_text("utf-8"))])
def test_the_code_runs(page, request, tmp_path, monkeypatch, capsys):
    text, names = page.read_text("utf-8"), {}
    code = "".join(block.body for block in blocks_to_run(text))
    monkeypatch.chdir(tmp_path)
    if re.search(r"\b(timm|hf):", code):
        skip_unless_downloadable(code)
    if "photos/" in code and "mkdir" not in code:  # Some pages make their own.
        write_labelled_photos()
    if page.stem == "served":
        url, _, x, y = request.getfixturevalue("mlserver")
        np.savez("test.npz", x=x, y=y)
        text = text.replace("http://127.0.0.1:8080/v2/models/digits", url)
    for block in blocks_to_run(text):
        if block.language == "python":
            exec(compile(block.body, str(page), "exec"), names)
        else:
            for line in block.lines:
                run_command(line)
    printed = capsys.readouterr().out
    Path("printed.txt").write_text(printed, "utf-8")  # A page's samples can be renewed from this file.
    for sample in (block.body for block in blocks_in(text) if block.is_printed):
        assert set() < names_of_rows(sample) <= names_of_rows(printed)


@on_pages(PAGES)
def test_each_block_is_run_or_says_what_it_needs(page):
    text = page.read_text("utf-8")
    assert len(re.findall(r"^[ >]*(?:```|~~~)", text, re.MULTILINE)) == 2 * len(blocks_in(text))
    assert [block.body for block in blocks_in(text) if escapes_the_tests(block)] == []


@pytest.mark.parametrize(
    ("language", "body", "escapes"),
    [
        ("sh", "jostle demo  # a comment", False),
        ("bash", "make test", True),
        ("bash", "# Needs a clone.\nmake test", False),
        ("bash", "# Needs\nmake test", True),
        ("console", "jostle demo", True),
        ("", "report = evaluate(model)", True),
        ("text", "import jostle", True),
        ("text", "jostle demo", True),
        ("text", "Verdict: consistent.", False),
    ],
)
def test_code_that_would_escape_is_noticed(language, body, escapes):
    (block,) = blocks_in(f"```{language}\n{body}\n```\n")
    assert escapes_the_tests(block) == escapes


@on_pages([page for page in PAGES if any(block.is_marked for block in blocks_in(page.read_text("utf-8")))])
def test_blocks_that_cannot_run_here_are_well_formed(page):
    makefile, project = ((ROOT / name).read_text("utf-8") for name in ("Makefile", "pyproject.toml"))
    for block in (block for block in blocks_in(page.read_text("utf-8")) if block.is_marked):
        if block.language == "python":
            compile(block.body, str(page), "exec")
        for line in block.lines if block.language in SHELLS else ():
            program, *arguments = shlex.split(line, comments=True)
            if program == "jostle" and "--config" not in arguments:
                assert parse(arguments)[0] == arguments[0]
            for target in (word for word in arguments if program == "make" and re.fullmatch(r"\w[\w-]*", word)):
                assert f"\n{target}:" in makefile, line
            for extra in re.findall(r"[\[,](\w+)", line) if program == "pip" else ():
                assert f"\n{extra} = [" in project, line


def test_every_finding_is_explained():
    source = "".join(file.read_text("utf-8") for file in (ROOT / "src").rglob("*.py"))
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    causes = set(re.findall(r'\bFinding\(\s*"(\w+)"', source))
    assert "zero_gradient" in causes
    assert {cause for cause in causes if f"`{cause}`" not in manual} == set()


def test_the_readme_leads_to_every_page():
    linked = {ROOT / path for path in re.findall(r"\]\((docs/[^)#]*)", PAGES[0].read_text("utf-8"))}
    assert set(PAGES[1:]) - linked == set()


@on_pages(PAGES)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
