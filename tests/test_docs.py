"""Runs the examples of the README and the manual."""

import gzip
import json
import re
import shlex
from pathlib import Path

import pytest
import running
import tiny
import typer

import skimqa
from skimqa.cli import app
from skimqa.demo import paragraph_questions

ROOT = Path(__file__).parent.parent
PAGES = {
    page.name: page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
RUN_ELSEWHERE = {
    "policies.md",  # test_policies.py
}
PROGRAM = typer.main.get_command(app)

cli = pytest.fixture(running.cli)


def blocks(page, language):
    return re.finditer(rf"^```{language}\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)


def commands(page):
    """The words after `skimqa` in each shell example."""
    for block in blocks(page, "sh"):
        for line in re.findall(r"(?:^|-m )skimqa (.*)", block[1].replace("\\\n", ""), re.MULTILINE):
            yield shlex.split(line, comments=True)


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Those that examples name."""
    monkeypatch.chdir(tmp_path)
    Path("notes").mkdir()
    Path("notes", "mill.txt").write_text("The mill was built by Anna Berg in 1850.")
    running.write_lines(Path("questions.jsonl"), tiny.items(3))
    lines = (json.dumps({"id": i, "text": text}) + "\n" for i, text in enumerate(tiny.PARAGRAPHS))
    Path("wiki.jsonl.gz").write_bytes(gzip.compress("".join(lines).encode()))


@pytest.fixture(scope="module")
def givens():
    """The names that examples use without defining them."""
    reader, items = skimqa.Reader.from_pretrained(), paragraph_questions()[:2]
    model, tokenizer = reader.model, reader.tokenizer
    questions, contexts = ([item[key] for item in items] for key in ("question", "context"))
    return {
        **{"skimqa": skimqa, "model": model, "tokenizer": tokenizer, "items": items},
        **{"reader": reader, "full": skimqa.Reader(model, tokenizer, skim=False, runner="stock")},
        **{"questions": questions, "contexts": contexts, "batch": tiny.encoded(tokenizer, items)},
        **dict.fromkeys(["question", "q"], questions[0]),
        **dict.fromkeys(["context", "c"], contexts[0]),
        **dict.fromkeys(["passages", "p"], tiny.PARAGRAPHS[:3]),
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(blocks(page, "python")) and page not in RUN_ELSEWHERE]
)
def test_a_pages_python_runs_in_order_on_the_models_it_names(page, givens, files, monkeypatch):
    monkeypatch.setenv("HAYSTACK_TELEMETRY_ENABLED", "false")
    names = dict(givens)
    for block in blocks(page, "python"):
        above = "\n" * PAGES[page].count("\n", 0, block.start(1))  # a traceback names the line
        exec(compile(above + block[1], page, "exec"), names)


def test_the_command_line_page_runs(cli, files):
    asked, _, report = (cli(*words) for words in commands("cli.md"))
    assert "mill.txt:1" in asked
    assert len(json.loads(Path("predictions.json").read_text())) == 3
    report = json.loads(report)
    for key in (*report, *report["against_full"]):
        assert f"`{key}`" in PAGES["cli.md"]


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))])
def test_a_pages_commands_parse(page):
    for name, *words in commands(page):
        PROGRAM.commands[name].make_context(name, words)  # raises for an option that is not there


def test_every_command_is_listed():
    assert set(PROGRAM.commands) == set(re.findall(r"\| `skimqa ([\w-]+)", PAGES["cli.md"]))


def test_links_lead_to_a_file_and_a_heading():
    for page, text in PAGES.items():
        folder = ROOT if page == "README.md" else ROOT / "docs"
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
            path = folder / (target or page)
            assert path.exists(), f"{page} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", PAGES[path.name].lower(), re.MULTILINE)
                anchors = {re.sub(r"[^\w -]", "", own).replace(" ", "-") for own in headings}
                assert anchor in anchors, f"{page} links to {target}#{anchor}"
