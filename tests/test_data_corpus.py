import gzip
import json

import pytest

from skimqa.data import read_passages
from skimqa.data.corpus import is_passage_file

ITEMS = [{"id": 7, "title": 1837, "text": " Mill ", "score": "n/a"}, {"text": "Weir", "id": None}]
LINES = "\r\n\r\n".join(map(json.dumps, ITEMS)).encode("utf-8-sig")


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.jsonl", LINES),
        ("a.jsonl.gz", gzip.compress(LINES)),
        ("a.json", json.dumps(ITEMS, indent=2).encode()),
        ("a.tsv", b'ID\tText\tTitle\n7\t" Mill "\t1837\n\tWeir\t\n'),
    ],
    ids=["lines", "gzip", "array", "table"],
)
def test_layouts_give_the_same_passages(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    found = [(p.id, p.title, p.text, p.score) for p in read_passages(tmp_path / name)]
    assert found == [("7", "1837", " Mill ", None), ("2", None, "Weir", None)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"text": "a"}\n{"body": "b"}', "line 2: passage.text is missing"),
        ('[{"text": "a"}, {"text": "b", "id": []}]', "record 2: id must be a string"),
        ('{"text": "a"}\n{"text": ', "line 2: JSON is malformed"),
        ("[]", "no passages"),
    ],
)
def test_faults_name_the_place(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(ValueError, match=f"a.json: {message}"):
        list(read_passages(tmp_path / "a.json"))


def test_only_a_table_with_a_text_column_lists_passages(tmp_path):
    (tmp_path / "a.csv").write_text("id,text\n1,Mill\n")
    (tmp_path / "b.csv").write_text("name,kind\nMill,text\n")
    assert is_passage_file(tmp_path / "a.csv") and not is_passage_file(tmp_path / "b.csv")
