"""Runs the Python examples of the README and the manual, on the models that they name."""

import gzip
import json
import re
from pathlib import Path

import pytest
import tiny

import skimqa
from skimqa.demo import paragraph_questions
from skimqa.reader.loading import load_model

ROOT = Path(__file__).parent.parent
_EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def examples(page):
    """Each compiled so that a traceback names its line in the page."""
    text = page.read_text(encoding="utf-8")
    for found in _EXAMPLE.finditer(text):
        yield compile("\n" * text.count("\n", 0, found.start(1)) + found[1], page, "exec")


PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if any(examples(page))
]


@pytest.fixture(scope="module")
def givens():
    """The names that examples use without defining them."""
    model, tokenizer = load_model(skimqa.DEFAULT_MODEL)
    items = paragraph_questions()[:2]
    questions, contexts = ([item[key] for item in items] for key in ("question", "context"))
    return {
        **{"skimqa": skimqa, "model": model, "tokenizer": tokenizer},
        **{"questions": questions, "contexts": contexts, "batch": tiny.encoded(tokenizer, items)},
        **dict.fromkeys(["question", "q"], questions[0]),
        **dict.fromkeys(["context", "c"], contexts[0]),
        **dict.fromkeys(["passages", "p"], tiny.PARAGRAPHS[:3]),
    }


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, givens, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HAYSTACK_TELEMETRY_ENABLED", "false")
    Path("notes").mkdir()
    Path("notes", "mill.txt").write_text("The mill was built by Anna Berg in 1850.")
    lines = (json.dumps({"id": i, "text": text}) + "\n" for i, text in enumerate(tiny.PARAGRAPHS))
    Path("wiki.jsonl.gz").write_bytes(gzip.compress("".join(lines).encode()))
    names = dict(givens)
    for example in examples(page):
        exec(example, names)


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
