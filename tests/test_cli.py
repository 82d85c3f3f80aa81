import gzip
import io
import json
import re
import subprocess
import sys

import pytest
import running
import tiny
from running import write_lines

from skimqa import Reader
from skimqa.search import Index

ITEMS = tiny.items(6, seed=3)
cli = pytest.fixture(running.cli)


@pytest.fixture
def reader(saved):
    return Reader.from_pretrained(saved / "model", skim=saved / "skimmer")


def test_ask_names_the_file_and_shows_the_sentence(cli, tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/a.txt").write_text("")
    (tmp_path / "docs/b.md").write_text("\n\nslate\n")
    lines = cli("ask", "Which?", "docs").splitlines()
    assert lines[0].startswith("slate  (score 0.") and lines[0].endswith("docs/b.md:3)")
    assert lines[1] == "  [slate]"
    assert "less work" in lines[-1]


def test_ask_reads_standard_input_and_prints_json(cli, reader, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(tiny.TEXT.encode())))
    printed = json.loads(cli("ask", "Who?", "--top-k", 2, "--json"))
    expected = reader.ask("Who?", tiny.TEXT, top_k=2)
    assert [a["text"] for a in printed["answers"]] == [a.text for a in expected.answers]
    assert printed["cost"]["flops"] == expected.cost.flops


def test_text_cannot_steer_the_terminal(cli, tmp_path):
    (tmp_path / "a.txt").write_text("grey \x1b]0;title\x07 \x9b2J slate")
    printed = cli("ask", "Which?", "a.txt")
    assert "\\x1b" in printed and not set(printed) & set("\x1b\x07\x9b")


def test_predict_writes_a_line_for_each_question_in_order(cli, reader, tmp_path):
    write_lines(tmp_path / "in.jsonl", [*ITEMS, {"id": "x", "question": "Who?", "passages": []}])
    cli("predict", "in.jsonl", "--out", "new/out.jsonl")
    *lines, last = map(json.loads, (tmp_path / "new/out.jsonl").read_text().splitlines())
    for number, (line, result) in enumerate(zip(lines, reader.ask_many(ITEMS), strict=True), 1):
        best = result.answers[0]
        place = {"start": best.start, "end": best.end, "passage": 0}
        assert line == {"id": str(number), "answer": best.text, "score": best.score, **place}
    assert (last["id"], last["answer"], last["start"]) == ("x", "", None)
    assert "itself" in cli("predict", "in.jsonl", "--out", "in.jsonl", "--overwrite", status=1)
    cli("predict", "in.jsonl", "--out", "new/out.jsonl", "--overwrite", "--limit", 2)
    assert len((tmp_path / "new/out.jsonl").read_text().splitlines()) == 2


def test_eval_scores_gzipped_squad(cli, tmp_path):
    golds = ["slate", "grey slate", "sea", "The slate."]
    qas = [{"id": i, "question": "Which?", "answers": [{"text": g}]} for i, g in enumerate(golds)]
    squad = {"data": [{"paragraphs": [{"context": "slate", "qas": qas}]}]}
    (tmp_path / "dev.json.gz").write_bytes(gzip.compress(json.dumps(squad).encode()))
    report = json.loads(cli("eval", "dev.json.gz", "--json"))
    assert (report["questions"], report["exact_match"]) == (4, 50)
    assert report["f1"] == pytest.approx(100 * (2 + 2 / 3) / 4)
    assert min(report["flops"], report["full_flops"], report["seconds"]) > 0
    assert "F1 change    +0.00" in cli("eval", "dev.json.gz", "--against-full")


def test_against_full_needs_no_gold_answers(cli, reader, saved):
    items = tiny.items(80)
    pairs = zip(*(reader.ask_many(items, max_loss=loss) for loss in (100, 0)), strict=True)
    changed = [
        str(i) for i, (a, b) in enumerate(pairs, 1) if a.answers[0].text != b.answers[0].text
    ]
    options = ["--against-full", "--json", "--max-loss", 100]
    report = json.loads(cli("eval", saved / "data.jsonl", *options))
    assert changed and [c["id"] for c in report["against_full"]["changed"]] == changed
    assert report["against_full"]["agreement"] == pytest.approx(100 - len(changed) / 0.8)
    assert report["f1"] is None
    assert "no gold answers" in cli("eval", saved / "data.jsonl", status=1)


def test_ask_names_the_file_and_line_of_an_indexed_answer(cli, tmp_path):
    text = "road " * 200 + "\r\n\r\n\r\nslate\r\n"
    (tmp_path / "a.txt").write_bytes(text.encode())
    assert json.loads(cli("index", "a.txt", "--out", "ix", "--json"))["passages"] == 2
    (tmp_path / "a.txt").unlink()
    ask = ["ask", "Which slate?", "--index", "ix", "--passages", 1]
    assert cli(*ask).splitlines()[0].endswith(", a.txt:4)")
    (answer,) = json.loads(cli(*ask, "--json"))["answers"]
    assert (answer["text"], answer["passage"], answer["start"]) == ("slate", 0, 0)
    place = {"file": "a.txt", "line": 4, "start": 1003, "end": 1008}
    assert answer["source"].items() >= {**place, "id": None, "title": None}.items()
    assert "--overwrite" in cli("index", "absent.txt", "--out", "ix", status=1)


def test_predict_and_eval_read_retrieved_passages_only(cli, reader, tmp_path):
    corpus = [{"id": "r", "text": "road"}, {"id": "s", "title": "Roof\x1b", "text": "slate"}]
    write_lines(tmp_path / "corpus.jsonl", corpus)
    questions = [
        {"question": "Which slate?", "answers": ["slate"]},
        {"question": "Which road?", "context": "sea", "answers": ["road"]},
        {"question": "Which roof?", "context": " ", "answers": ["sea"]},
    ]
    write_lines(tmp_path / "in.jsonl", questions)
    cli("index", "corpus.jsonl", "--out", "ix")
    best_only = ["--index", "ix", "--passages", 1]
    assert ", passage s: Roof\\x1b)" in cli("ask", "Which roof?", *best_only)
    report = json.loads(cli("eval", "in.jsonl", *best_only, "--json"))
    assert report["exact_match"] == pytest.approx(200 / 3) and report["retrieval_seconds"] > 0

    cli("predict", "in.jsonl", "--index", "ix", "--out", "out.jsonl")
    lines = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    for line, item in zip(lines, questions, strict=True):
        found = Index.from_pretrained("ix").search(item["question"])
        best = reader.ask(item["question"], passages=found).answers[0]
        assert (line["answer"], line["passage"]) == (best.text, best.passage)
        assert line["source"]["id"] == best.text[0]


def test_fit_prints_its_operating_points(cli, saved, tmp_path):
    printed = cli("fit", saved / "model", saved / "data.jsonl", "--out", "new", "--layer", 2)
    assert "On 24 held-out questions" in printed
    assert json.loads((tmp_path / "new/skimmer.json").read_text())["heads"]["layers"] == [2]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["ask", " ", "a.txt"], 1, "question is blank"),
        (["ask", "Who?", "blank.txt"], 1, "blank.txt is blank"),
        (["ask", "Who?", "absent.txt"], 1, "absent.txt: No such file"),
        (["ask", "road " * 500, "a.txt"], 1, "too long"),
        (["ask", "Who?", "a.txt", "--stride", 400], 1, "cannot advance"),
        (["ask", "Who?", "a.txt", "--model", "./absent"], 1, "No model folder"),
        (["ask", "Who?", "a.txt", "--no-skim"], 1, "not both"),
        (["ask", "Who?", "a.txt", "--index", "ix"], 1, "files or --index, not both"),
        (["ask", "Who?", "a.txt", "--passages", 3], 1, "needs --index"),
        (["ask", "Who?", "--index", "ix"], 1, "No index in ix"),
        (["index", "blank.txt", "--out", "ix"], 1, "holds no text"),
        (["index", "a.txt", "--out", ".", "--overwrite"], 1, "is not an index"),
        (["index", "a.txt", "--out", "ix", "--language", "elvish"], 1, "language must be"),
        (["eval", "a.txt"], 1, "a.txt: line 1"),
        (["eval", "a.txt", "--limit", 0], 2, "--limit"),
        (["predict", "a.txt"], 2, "--out"),
    ],
)
def test_bad_input_gets_one_line(cli, tmp_path, arguments, status, message):
    (tmp_path / "a.txt").write_text("grey slate")
    (tmp_path / "blank.txt").write_text(" \n")
    (line,) = cli(*arguments, status=status).splitlines()
    assert line.startswith("skimqa: error: ") and message in line


def test_help_does_not_load_torch():
    command = [sys.executable, "-X", "importtime", "-m", "skimqa", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "predict" in done.stdout and " torch" not in done.stderr


def test_index_is_quiet_and_does_not_load_torch(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "skimqa", "index", "-", "--out", tmp_path]
    done = subprocess.run(command, input="grey slate", capture_output=True, text=True, check=True)
    said = re.sub(r"import time:.*\n", "", done.stderr).splitlines()
    assert said == [f"skimqa: indexed 1 passage; use it with --index {tmp_path}"]
    assert not done.stdout and " torch" not in done.stderr
