"""Whatever is done to a file, its reader gives valid items, or one line that names the file."""

import gzip
import json
import os
import random

import pytest
from documents import pdf
from test_data_files import SQUAD
from test_data_tables import parquet

from skimqa.data import as_record, read_documents, read_passages, read_records
from skimqa.data.fields import SURROGATE

ROUNDS = int(os.environ.get("SKIMQA_FUZZ_ROUNDS", 150))
FLAT = [
    {"question": "Q", "ctxs": [{"text": "t", "title": "T", "score": "1"}], "answer": "t"},
    {"question": "Q", "context": {"title": ["T"], "sentences": [["s"]]}},
    {"_id": "h", "question": "Q", "context": [["T", ["s", " t"]]]},
    {"question": "Q", "context": "c", "answers": {"text": ["c"], "answer_start": [0]}},
]
MRQA = [{"header": {}}, {"context": "c", "qas": [{"qid": "q", "question": "Q", "answers": ["c"]}]}]
SHEET = b"""id,question,context,answers,is_impossible\r
1,Who?,"Zo\xc3\xab, ""or"" not",['a' 'b'],false\r
2,Why?,"[['T', ['s']]]","{'text': array(['s'], dtype=object)}",\r
"""
PAGE = b'<meta charset="utf-8"><title>T</title><script>a<b</script><p>Zo&euml; <b>x</b><!-- c -->'
PIECES = [*(bytes([c]) for c in b"\"'\\\r\n\0\xff[]{}<>,;:&9"), b"\\ud800", b"NaN", b"\xef\xbb\xbf"]
VALUES = [None, True, -1, 0.5, 10**30, "", "a\nb", [], [[]], [None], [["a", "b"]], {}, {"text": {}}]


def lines(items):
    return "\n".join(map(json.dumps, items)).encode()


SAMPLES = {
    "squad.json": (read_records, json.dumps(SQUAD, indent=1).encode()),
    "flat.jsonl": (read_records, lines(FLAT)),
    "mrqa.jsonl.gz": (read_records, gzip.compress(lines(MRQA), mtime=0)),
    "sheet.csv": (read_records, SHEET),
    "table.parquet": (read_records, parquet(FLAT[:1] * 3)),
    "corpus.tsv": (read_passages, b'id\ttext\ttitle\n1\t"a ""b"""\tT\n'),
    "notes.md": (read_documents, "# Zoë\r\n中\n".encode()),
    "page.html": (read_documents, PAGE),
    "paper.pdf": (read_documents, pdf("Ada built\nthe mill", "in 1837")),
}


def survives(read, path, data):
    path.write_bytes(data)
    try:
        items = list(read(path))
    except ValueError as error:
        assert str(error).startswith(f"{path}: ") and "\n" not in str(error), data
        return False
    for item in items:
        assert as_record(item) == item if read is read_records else not SURROGATE.search(item.text)
    return bool(items)


@pytest.mark.filterwarnings("ignore:invalid (octal )?escape", "ignore::SyntaxWarning")
@pytest.mark.parametrize("name", SAMPLES)
def test_damaged_bytes(tmp_path, name):
    rng, (read, clean) = random.Random(0), SAMPLES[name]
    assert survives(read, tmp_path / name, clean)
    for _ in range(ROUNDS):
        data = bytearray(clean)
        for _ in range(rng.randint(1, 3)):
            at = rng.randint(0, len(data))
            piece = rng.choice([b"", rng.randbytes(1), rng.choice(PIECES), clean[at // 2 : at]])
            data[at : at + rng.choice([0, len(piece), len(piece), 5, len(data)])] = piece
        survives(read, tmp_path / name, data)


@pytest.mark.parametrize("values", [[SQUAD], FLAT, [FLAT], MRQA])
def test_misplaced_values(tmp_path, values):
    rng = random.Random(0)

    def damage(value):
        if rng.random() < 0.06:
            return rng.choice(VALUES)
        if isinstance(value, dict):
            return {key: damage(item) for key, item in value.items()}
        return [damage(item) for item in value] if isinstance(value, list) else value

    saved = (lines(map(damage, values)) for _ in range(ROUNDS))
    assert {survives(read_records, tmp_path / "a.json", data) for data in saved} == {True, False}
