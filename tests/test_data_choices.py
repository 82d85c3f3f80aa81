import json

import pytest

from skimqa.data.choices import ChoiceRecord, as_choice_record, read_choices, read_either
from skimqa.data.tuples import read_tuples

LISTED = [{"label": "A", "text": "red"}, {"label": "B", "text": "blue"}]
PARALLEL = {"label": ["A", "B"], "text": ["red", "blue"]}
SKY = ChoiceRecord("1", "Sky?", choices=("red", "blue"), label=1, names=("A", "B"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("original.jsonl", {"question": {"stem": "Sky?", "choices": LISTED}, "answerKey": "B"}),
        ("csqa.jsonl", {"question": "Sky?", "choices": PARALLEL, "answerKey": "B"}),
        ("obqa.json", [{"question_stem": "Sky?", "choices": PARALLEL, "answerKey": "B"}]),
        ("sheet.csv", "\ufeffQuestion;A;B;C;Answer\r\n\r\nSky?;red;blue;;b\r\n"),
    ],
)
def test_every_layout_gives_the_same_question(name, content, tmp_path):
    text = content if isinstance(content, str) else json.dumps(content)
    (tmp_path / name).write_bytes(text.encode())
    assert list(read_choices(tmp_path / name)) == list(read_either(tmp_path / name)) == [SKY]


def test_a_question_with_text_to_read_is_not_multiple_choice():
    (record,) = read_either([{"question": "Sky?", "context": "Blue.", "choices": ["a", "b"]}])
    assert not isinstance(record, ChoiceRecord)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"choices": ["red"]}, "at least two choices"),
        ({"choices": ["red", " "]}, r"choices\[1\]"),
        ({"choices": "red, blue"}, "choices"),
        ({"choices": ["x"] * 1001}, "at most 1,000"),
        ({"choices": PARALLEL, "answerkey": "C"}, r"name of a choice \(A, B\)"),
        ({"choices": ["red", "blue"], "label": 2}, "0 to 1"),
        ({"choices": ["1", "0"], "label": "1"}, "could be"),
    ],
)
def test_bad_questions_are_named(given, message):
    with pytest.raises(ValueError, match=message):
        as_choice_record({"question": "Sky?"} | given)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("plain.tsv", "IsA\tpear\tfruit\t2.0\n\nIsA\tpear\tfish\t0\n"),
        ("quoted.tsv", '"IsA"\t"pear"\t"fruit"\t"2.5"\n'),
        ("semicolons.csv", "IsA;pear;fruit\n;;\n"),
        ("headed.csv", "\ufeffHead,Relation,Tail\r\npear,IsA,fruit\r\n"),
        ("lines.jsonl", '{"relation": "IsA", "head": "pear", "tail": "fruit"}\n'),
    ],
)
def test_tuple_files(name, text, tmp_path):
    (tmp_path / name).write_bytes(text.encode())
    assert list(read_tuples(tmp_path / name)) == [("IsA", "pear", "fruit")]


def test_a_short_tuple_is_named_by_line(tmp_path):
    (tmp_path / "graph.tsv").write_text("IsA\tpear\tfruit\nIsA\tpear\n")
    with pytest.raises(ValueError, match=r"line 2.*tail"):
        list(read_tuples(tmp_path / "graph.tsv"))
