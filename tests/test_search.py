import json
import logging
import math
import os
import random
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from documents import pdf

from skimqa.data import Document
from skimqa.search import Index, Source
from skimqa.search.bm25 import BM25
from skimqa.search.cutting import cut
from skimqa.search.folder import MANIFEST

PASSAGES = [
    "Grey slate",
    {"id": "m", "title": "Ada", "text": "The mills turned"},
    " ",
    {"text": "A mill"},
]


@pytest.fixture
def folder(tmp_path):
    Index.from_passages(PASSAGES).save_pretrained(tmp_path / "ix")
    return tmp_path / "ix"


def ids(index, question, k=20):
    return [passage.id for passage in index.search(question, k)]


def pieces(text, max_words):
    return [passage.text for passage in cut(Document("a", text), max_words)]


def test_cutting_loses_nothing_and_keeps_offsets():
    rng = random.Random(0)
    parts = [
        "mill ",
        "weir. ",
        "é😀 ",
        "水車",
        "。",
        "น้ำ",
        "x" * 90,
        "\n",
        "\n\n",
        "\r\n \r\n",
        "\t",
    ]
    for _ in range(300):
        weights = [rng.random() ** 4 for _ in parts]
        text = "".join(rng.choices(parts, weights, k=rng.randrange(400)))
        max_words = rng.choice([1, 8, 30, 200])
        covered, previous = 0, -1
        for passage in cut(Document("a", text), max_words):
            start, end = passage.start, passage.start + len(passage.text)
            assert text[start:end] == passage.text == passage.text.strip() != ""
            assert passage.line == text.count("\n", 0, start) + 1
            assert len(passage.text.split()) <= max_words
            assert len("".join(passage.text.split())) <= 40 * max_words
            assert start > previous and end > covered and not text[covered:start].strip()
            if covered and start >= covered and max_words >= 8:
                assert text.count("\n", covered, start) >= 2  # no overlap: between paragraphs
            covered, previous = end, start
        assert not text[covered:].strip()


def test_cuts_prefer_paragraphs_then_sentences_then_words():
    assert pieces("a b\n\nc d\n\ne. f g h i", 8) == ["a b\n\nc d", "e. f g h i"]
    assert pieces("a b c d. e f. g h i j", 8) == ["a b c d. e f.", "e f. g h i j"]
    assert pieces("Top\n\na b c d e f g h i", 8) == ["Top\n\na b c d e f g", "g h i"]
    assert [len(piece) for piece in pieces("水" * 500, 200)] == [400, 150]


def test_scores_follow_the_formula_and_unmatched_passages_fill_up():
    found = Index.from_passages(PASSAGES).search("Which MILL?", 100)
    idf = math.log(1 + 1.5 / 2.5)
    expected = [idf / (1 + 1.5 * (0.25 + 0.75 * length / 2)) for length in (1, 3)]
    assert [(p.id, p.title) for p in found] == [("4", None), ("m", "Ada"), ("1", None)]
    assert [p.score for p in found] == pytest.approx([*expected, 0])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("question", ["Is it the?", "zebra", "???"])
def test_a_question_that_matches_nothing_gets_the_first_passages(question):
    assert ids(Index.from_passages(PASSAGES), question, 2) == ["1", "m"]
    assert ids(Index.from_passages(["the", "..."]), question) == ["1", "2"]


@pytest.mark.parametrize(
    ("question", "text"),
    [
        ("谁建造了磨坊", "这座磨坊由艾达建造。"),
        ("タワーはどこ", "東京タワーは港区にあります。"),
        ("เมืองหลวงคืออะไร", "กรุงเทพเป็นเมืองหลวงของไทย"),
        ("서울은", "서울에서 만나요"),
        ("राजधानी", "दिल्ली भारत की राजधानी है"),
        ("iphone", "新しいiPhoneを買う"),
        ("cafe\u0301", "Le Café"),
    ],
)
def test_other_scripts_are_searchable(question, text):
    others = ["今天天气很好", "ねこがすき", "แมวกินปลา", "राजा धन"]
    assert Index.from_passages([*others, text]).search(question, 1)[0].text == text


def test_the_language_is_saved(tmp_path):
    Index.from_passages(["Weg", "Haus"], language="german").save_pretrained(tmp_path)
    assert ids(Index.from_pretrained(tmp_path), "Häuser", 1) == ["2"]


def test_a_moved_index_gives_the_same_results_in_silence(tmp_path, caplog, capsys):
    caplog.set_level(logging.INFO, "filelock")
    caplog.set_level(logging.DEBUG)
    built = Index.from_passages(PASSAGES)
    built.save_pretrained(tmp_path / "a")
    loaded = Index.from_pretrained((tmp_path / "a").rename(tmp_path / "b"))
    assert loaded.search("Ada's mill") == built.search("Ada's mill")
    assert not caplog.records and capsys.readouterr() == ("", "")


def test_overwriting_is_asked_for_and_spares_other_files(folder):
    old, new = Index.from_pretrained(folder), Index.from_passages(["weir"])
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="overwrite"):
        new.save_pretrained(folder)
    new.save_pretrained(folder, overwrite=True)
    assert len(Index.from_pretrained(folder)) == 1 and len(list(folder.glob("*/"))) == 1
    assert (folder / "notes.txt").read_text() == "mine"
    assert ids(old, "Ada", 1) == ["m"]
    for other in (folder.parent, folder / "notes.txt"):
        with pytest.raises(FileExistsError, match="not an index"):
            new.save_pretrained(other, overwrite=True)


def test_a_failed_save_leaves_the_old_index(folder, monkeypatch):
    def fail(*_):
        raise OSError("disk full")

    before = sorted(folder.rglob("*"))
    monkeypatch.setattr(BM25, "save", fail)
    with pytest.raises(OSError, match="disk full"):
        Index.from_passages(["weir"]).save_pretrained(folder, overwrite=True)
    assert sorted(folder.rglob("*")) == before
    assert ids(Index.from_pretrained(folder), "Ada", 1) == ["m"]


def test_a_save_that_is_killed_at_any_step_leaves_a_whole_index(folder, monkeypatch):
    copies = []

    def copying_first(step):
        def run(*arguments, **options):
            copies.append(shutil.copytree(folder, folder.parent / str(len(copies))))
            return step(*arguments, **options)

        return run

    with monkeypatch.context() as patch:
        for owner, name in [(BM25, "save"), (os, "fsync"), (os, "replace"), (os, "rmdir")]:
            patch.setattr(owner, name, copying_first(getattr(owner, name)))
        Index.from_passages(["weir"]).save_pretrained(folder, overwrite=True)
    found = [ids(Index.from_pretrained(copy), "Ada", 1) for copy in copies]
    assert found == sorted(found, reverse=True) and (found[0], found[-1]) == (["m"], ["1"])
    Index.from_passages(["weir"]).save_pretrained(copies[1], overwrite=True)
    assert len(list(copies[1].glob("*/"))) == 1


def test_of_saves_at_the_same_time_one_wins(tmp_path):
    indexes = [Index.from_passages(["weir"] * size) for size in range(1, 7)]
    with ThreadPoolExecutor(6) as pool:
        saves = [pool.submit(index.save_pretrained, tmp_path) for index in indexes]
    (winner,) = [index for index, save in zip(indexes, saves, strict=True) if not save.exception()]
    assert len(Index.from_pretrained(tmp_path)) == len(winner)


def test_damage_to_any_file_is_refused(folder):
    for path in [path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"]:
        data = path.read_bytes()
        for broken in (b"", data[:-2], data[:-1] + bytes([data[-1] ^ 1])):
            path.write_bytes(broken)
            with pytest.raises(ValueError, match="is damaged"):
                Index.from_pretrained(folder).search("mill")
        path.unlink()
        with pytest.raises((ValueError, FileNotFoundError), match=r"is missing|No index"):
            Index.from_pretrained(folder)
        path.write_bytes(data)


def test_passages_are_read_only_when_found(folder):
    (path,) = folder.glob("*/passages.jsonl")
    path.write_bytes(path.read_bytes().replace(b"Grey", b"Blue"))
    assert ids(Index.from_pretrained(folder), "mill", 2) == ["4", "m"]


@pytest.mark.parametrize(
    ("change", "message"), [({"format_version": 3}, "format_version 3"), ({"kind": "x"}, "'x'")]
)
def test_an_unknown_format_is_refused(folder, change, message):
    path = folder / MANIFEST
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ValueError, match=message):
        Index.from_pretrained(folder)


def test_bad_arguments_are_named():
    for passages, message in [([], "no text"), ("mill", "a list"), (["a", 3], "Passage 2")]:
        with pytest.raises(ValueError, match=message):
            Index.from_passages(passages)
    for question, k, message in [(" ", 1, "blank"), ("a", 0, "k must"), ("a", 1.5, "k must")]:
        with pytest.raises(ValueError, match=message):
            Index.from_passages(PASSAGES).search(question, k)


def test_an_index_of_version_1_opens():
    index = Index.from_pretrained(Path(__file__).parent / "fixtures/index-v1")
    mill, roof, tower = (index.search(q, 1)[0] for q in ("Who built mills?", "roof", "タワー"))
    assert mill.text == "The weir\n\nAda built the mill in 1837."
    assert mill.source(10, 13) == Source("mill.txt", line=3, start=10, end=13)
    assert roof.source(0, 4) == Source("more.jsonl", id="s", title="Roof")
    assert (roof.text, tower.id) == ("Grey slate from Zoë.", "2")
    assert [mill.score, roof.score] == pytest.approx([0.8667793, 0.4333897])


def test_every_word_of_a_saved_pdf_knows_its_page(tmp_path):
    lengths = [30, 0, 450, 10, 190]
    pages = [" ".join([f"p{page}"] * length) for page, length in enumerate(lengths, 1)]
    (tmp_path / "a.pdf").write_bytes(pdf(*pages))
    (tmp_path / "b.html").write_text("<p>Grey <b>slate")
    Index.build(tmp_path).save_pretrained(tmp_path / "ix")
    slate, *passages = Index.from_pretrained(tmp_path / "ix").search("slate")
    assert slate.source(5, 10) == Source(str(tmp_path / "b.html"), start=5, end=10)
    words = {
        (word[0], passage.source(*word.span()))
        for passage in passages
        for word in re.finditer(r"p\d", passage.text)
    }
    assert len(words) == sum(lengths)
    assert all(word == f"p{source.page}" and source.line is None for word, source in words)
