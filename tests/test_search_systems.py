"""The phrase index, the question-answer index, closed-book answering, and `compare`."""

import json
import random
from pathlib import Path
from types import SimpleNamespace

import pytest
import running
import tiny
import tiny_t5
import torch

from skimqa import Answer, Reader
from skimqa.data import Passage, Record
from skimqa.measure.log import read_lines
from skimqa.reader.reader import as_records
from skimqa.search import Index
from skimqa.search.labelling import generate_pairs
from skimqa.search.phrases.index import SEARCHES
from skimqa.search.phrases.scores import COHERENCY, LONGEST, VECTOR, Heads, Queries, Text
from skimqa.search.phrases.training import train_phrases
from skimqa.search.systems import ClosedBook, NearestQuestion, PhraseSearch, RetrieveAndRead

cli = pytest.fixture(running.cli)


def patterned(count, seed):
    """The answer is the word after those that the question repeats."""
    chance, made = random.Random(seed), []
    for _ in range(count):
        words, at = chance.sample(tiny.WORDS, 14), chance.randint(3, 12)
        question = " ".join(words[at - 3 : at])
        made.append({"question": question, "context": " ".join(words), "answers": [words[at]]})
    return made


ITEMS = patterned(20, 1)
TEXTS, QUESTIONS = ([item[key] for item in ITEMS] for key in ("context", "question"))


@pytest.fixture(scope="module")
def encoder(saved):
    out = saved / "phrases"
    train_phrases(patterned(200, 0), out, base_model=str(saved / "model"), taught=0, epochs=5)
    return out


@pytest.fixture(scope="module")
def reader(saved):
    return Reader.from_pretrained(saved / "model", skim=False, precision="fp32")


@pytest.mark.parametrize("search", SEARCHES)
def test_a_trained_phrase_index_answers_with_exact_offsets(search, encoder, tmp_path):
    built = Index.from_passages(TEXTS, kind="phrases", encoder=encoder)
    built.save_pretrained(tmp_path)
    found = PhraseSearch(Index.from_pretrained(tmp_path), search).ask_many(QUESTIONS, top_k=3)
    assert found == PhraseSearch(built, search).ask_many(QUESTIONS, top_k=3)
    for own in found:
        assert len({answer.text for answer in own.answers}) == 3
        assert all(own.passages[a.passage].text[a.start : a.end] == a.text for a in own.answers)
    right = [[own.answers[0].text] == i["answers"] for own, i in zip(found, ITEMS, strict=True)]
    assert sum(right) >= 10


def test_a_phrases_dense_score_is_one_inner_product_within_its_passage():
    torch.manual_seed(0)
    heads, vectors = Heads(8), torch.randn(30, 2, VECTOR + COHERENCY)
    ids, passages = torch.zeros(30, dtype=torch.long), (torch.arange(30) >= 24).long()
    text = Text(vectors, torch.ones(30, 2, dtype=torch.bool), ids, ids, passages)
    query = Queries(torch.randn(1, 2, VECTOR), torch.ones(1), ids[None, :1], torch.zeros(1, 1, 16))
    scores = heads(query, text, torch.zeros(1, 2), torch.ones(1, 1))[0].detach()
    asked = torch.cat([query.vectors.flatten(), query.coherency])
    for first, more in ((0, 0), (3, LONGEST - 1), (22, 1), (24, 5)):
        start, end = vectors[first, 0], vectors[first + more, 1]
        phrase = torch.cat([start[:VECTOR], end[:VECTOR], (start[VECTOR:] @ end[VECTOR:])[None]])
        expected = float(phrase @ asked + heads.length[more].detach())
        assert float(scores[first, more]) == pytest.approx(expected, abs=1e-3)
    assert scores[22, 2] < -5000 and scores[29, 1] < -5000


def test_a_reader_teaches_phrases_without_gold_answers(cli, saved):
    running.write_lines(Path("data.jsonl"), tiny.items(12))
    model = saved / "model"
    words = ["train-phrases", "data.jsonl", "--out", "own", "--model", model, "--encoder", model]
    cli(*words, "--epochs", 1)
    assert Index.from_passages(TEXTS, kind="phrases", encoder="own").kind == "phrases"
    assert "holds a phrase encoder" in cli(*words, status=1)


def test_stored_pairs_answer_and_unsure_questions_go_to_the_reader(saved, reader, tmp_path):
    recipe = {"kind": "pairs", "encoder": saved / "model", "pairs": ITEMS[:10]}
    Index.from_passages(TEXTS, **recipe).save_pretrained(tmp_path)
    index = Index.from_pretrained(tmp_path)
    known, new = NearestQuestion(index, reader, 3).ask_many([QUESTIONS[0], QUESTIONS[15]])
    assert [known.answers[0].text] == ITEMS[0]["answers"] and known.cost.flops == 0
    assert new == RetrieveAndRead(Index.from_passages(TEXTS), reader, 3).ask(QUESTIONS[15])
    assert NearestQuestion(index).ask(QUESTIONS[15]).answers[0].score < 0.75


def test_generated_pairs_are_marked_and_unsure_ones_left_out():
    def answering(*answers):
        results = [SimpleNamespace(answers=[Answer(*own, None, None, None)]) for own in answers]
        # It checks its items as a real reader does.
        return SimpleNamespace(ask_many=lambda items, **_: results[: len(as_records(items))])

    text = "The old mill by the river was built by Ada. " * 3
    writer = answering(("Who built it?", 1), ("Not a question", 1), ("Why?", 1))
    pairs = generate_pairs([Passage(text)], writer, answering(("Ada", 0.9), ("river", 0.3)))
    assert pairs == [Record("model-labelled-1", "Who built it?", text, None, ("Ada",))]


def test_closed_book_is_stock_generation_from_the_question():
    model, tokenizer = tiny_t5.model(), tiny_t5.tokenizer()
    system = ClosedBook(Reader(model, tokenizer, skim=False, precision="fp32", max_answer_len=5))
    for question, found in zip(QUESTIONS[:3], system.ask_many(QUESTIONS[:3]), strict=True):
        ids = tokenizer(f"question: {question}", return_tensors="pt").input_ids
        written = model.generate(ids, min_new_tokens=1, max_new_tokens=5)[0, 1:].tolist()
        assert found.answers[0].text == tokenizer.backend_tokenizer.decode(written).strip()


@pytest.fixture
def files(cli):
    running.write_lines(Path("corpus.jsonl"), [{"text": text} for text in TEXTS])
    running.write_lines(Path("data.jsonl"), ITEMS)


def test_commands_answer_from_a_phrase_index(cli, files, encoder):
    cli("index", "corpus.jsonl", "--out", "index", "--kind", "phrases", "--encoder", encoder)
    expected = PhraseSearch(Index.from_pretrained("index")).ask_many(QUESTIONS)
    expected = [own.answers[0].text for own in expected]
    asked = json.loads(cli("ask", QUESTIONS[0], "--index", "index", "--json"))["answers"][0]
    assert (asked["text"], asked["file"]) == (expected[0], "corpus.jsonl")
    cli("predict", "data.jsonl", "--index", "index", "--out", "out.jsonl")
    assert [line["answer"] for line in read_lines(Path("out.jsonl"))] == expected
    right = sum([text] == item["answers"] for text, item in zip(expected, ITEMS, strict=True))
    assert f"Exact match  {5 * right:.2f}" in cli("eval", "data.jsonl", "--index", "index")


def test_fit_finds_its_text_in_an_index(cli, files, saved):
    running.write_lines(Path("pairs.jsonl"), [item | {"context": None} for item in ITEMS])
    cli("index", "corpus.jsonl", "--out", "index")
    report = cli(
        "fit", saved / "model", "pairs.jsonl", "--index", "index", "--out", "own", "--json"
    )
    assert json.loads(report)["fitted_on"]["with_gold_answers"] == 14


def test_compare_scores_each_system_and_marks_the_fronts(cli, files, saved):
    running.write_lines(Path("pairs.jsonl"), ITEMS[:15])
    tiny_t5.model().save_pretrained("t5")
    tiny_t5.tokenizer().save_pretrained("t5")
    names = ["bm25", "tfidf+unread", "hybrid+binary+full", "bm25+filtered", "pairs", "closed-book"]
    words = ["compare", "corpus.jsonl", "data.jsonl", "--passages", 3, "--pairs", "pairs.jsonl"]
    words += ["--encoder", saved / "model", "--t5", "t5", *(f"--system={name}" for name in names)]
    assert cli(*words) == Path("compared/table.md").read_text()
    rows = {row["name"]: row for row in read_lines(Path("compared/results.jsonl"))}
    assert list(rows) == names and Path("compared/pareto.png").stat().st_size
    assert rows["pairs"]["exact_match"] >= 75 and rows["bm25"]["recall"]["3"] == 100
    assert rows["pairs"]["pareto"] == ["speed", "memory"] and "f1" not in rows["tfidf+unread"]
    assert rows["hybrid+binary+full"]["flops"] == rows["hybrid+binary+full"]["full_flops"]
    assert "--overwrite" in cli(*words, status=1)
    assert "full or fid" in cli(*words, "--system", "bm25+pq", status=1)


@pytest.mark.slow
def test_the_shipped_phrase_encoder_answers():
    texts = ["The mill was built by Anna Berg in 1850.", "Pears ripen in autumn, after plums."]
    system = PhraseSearch(Index.from_passages(texts, kind="phrases"))
    found = system.ask_many(["Who built the mill?", "When was the mill built?"])
    assert [own.answers[0].text for own in found] == ["Anna Berg", "1850"]
