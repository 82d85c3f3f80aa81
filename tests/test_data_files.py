import gzip
import json
import random
import tracemalloc
from dataclasses import asdict

import pytest

from skimqa.data import Passage, Record, limits, read_records

LINE = b'{"question": "Who?", "context": "Ada."}\n'
QAS = [
    {"id": 7, "question": "Who?", "answers": [{"text": "Zoë", "answer_start": 0}]},
    {"id": "b", "question": "Why?", "answers": [], "is_impossible": True},
    {"question": "When?"},
]
SQUAD = {"data": [{"paragraphs": [{"context": "Zoë built it.", "qas": QAS}]}]}


def read(folder, data, name="data.json", **options):
    (folder / name).write_bytes(data)
    return list(read_records(folder / name, **options))


@pytest.mark.parametrize("indent", [None, 2])
def test_squad(tmp_path, indent):
    records = read(tmp_path, json.dumps(SQUAD, indent=indent).encode())
    assert records == [
        Record("7", "Who?", "Zoë built it.", answers=("Zoë",), answer_starts=(0,)),
        Record("b", "Why?", "Zoë built it.", answers=()),
        Record("3", "When?", "Zoë built it."),
    ]
    assert records[0].context is records[2].context


def test_default_ids_count_records_not_lines(tmp_path):
    data = b"\n" + LINE + b'\n{"question": "Q", "ctxs": [{"text": "t", "score": "8.5"}]}'
    assert read(tmp_path, data) == [
        Record("1", "Who?", "Ada."),
        Record("2", "Q", passages=(Passage("t", score=8.5),)),
    ]


def test_questions_only(tmp_path):
    assert read(tmp_path, b'{"question": "Q", "data": 1}', need_text=False) == [Record("1", "Q")]


@pytest.mark.parametrize("seed", range(40))
def test_every_way_of_saving_gives_the_same_records(tmp_path, seed):
    rng = random.Random(seed)

    def text():
        return "x" + "".join(rng.choices('ab "\\\n\r\u2028\x85é中😀\ufeff', k=8))

    records = [
        Record(text(), text(), text(), answers=(text(),), answer_starts=(3,)),
        Record(text(), text(), passages=(Passage(text(), text(), rng.random()),)),
    ]
    rows = [asdict(record) for record in records]
    values, indent = rng.choice([(rows, None), ([rows], None), ([rows], 1), ([{"data": rows}], 1)])
    saved = "".join(f"\n{json.dumps(v, indent=indent, ensure_ascii=seed % 3 == 0)}" for v in values)
    saved = saved.replace("\n", rng.choice(["\n", "\r\n", "\r", "\n \n"]))
    data = saved.encode(rng.choice(["utf-8", "utf-8-sig"]))
    assert read(tmp_path, data) == read(tmp_path, gzip.compress(data), "data.gz") == records


def test_json_lines_are_streamed(tmp_path):
    path = tmp_path / "big.jsonl"
    path.write_bytes(LINE.replace(b"Ada.", b"x" * 5000) * 1000)
    tracemalloc.start()
    try:
        assert sum(1 for _ in read_records(path)) == 1000
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 5
    finally:
        tracemalloc.stop()


FAULTS = [
    ("a.json", b"", "no questions"),
    ("a.json", b"\xef\xbb\xbf", "no questions"),
    ("a.json", b"[]", "no questions"),
    ("a.json", b'{"data": []}', "no questions"),
    ("a.txt", b"question\tcontext\n", "line 1: not JSON, and the file's name does not end in"),
    ("a.xlsx", b"PK\x03\x04\x14", "an Office file"),
    ("a.json", b'{"question": "Q", "positive_ctxs": []}', "line 1: positive_ctxs are DPR's"),
    ("a.jsonl", b'{"header": {}}\n{"context": "c", "qas": [{}]}', "line 2: qas[0]: question is"),
    ("a.json", b'[\n{"question":\n"\xe9"}]', "line 3: not UTF-8"),
    ("a.gz", gzip.compress(LINE)[:10] + b"\xff" * 20, "bad gzip data"),
    ("a.gz", gzip.compress(LINE)[:-12], "line 1: the gzip data is cut off"),
    ("a.json", LINE + b'{"question": "\xe9"}', "line 2: not UTF-8"),
    ("a.json", LINE.decode().encode("utf-16"), "line 1: not UTF-8"),
    ("a.json", LINE + b'{"question": "Q"\n' + LINE, "line 2: JSON is malformed"),
    ("a.json", b'{"question": "Q"\n' + LINE, "in the value that starts on line 1"),
    ("a.json", '[\n\n{"é": x}]'.encode(), "line 3, column 7: JSON is malformed"),
    ("a.json", b'[\n{"a": 1},\n', "line 2: JSON is malformed: it ends"),
    ("a.json", b'{"score": NaN}', "invalid character at 'NaN}'"),
    ("a.json", b'{"a": 1e999}', "line 1: JSON is malformed"),
    ("a.json", b"[" * 200_000, "line 1: JSON is nested too deeply"),
    ("a.json", LINE + b'\n{"context": "c"}', "line 3: question is missing"),
    ("a.json", b"[" + LINE + b", 5]", "record 2: a record must be a mapping"),
    ("a.json", b'{"data": [{"paragraphs": [{}]}]}', "data[0].paragraphs[0].qas is missing"),
    ("a.json", json.dumps(SQUAD).replace("Why?", "").encode(), "qas[1]: question is blank"),
]


@pytest.mark.parametrize(("name", "data", "cause"), FAULTS, ids=[fault[2] for fault in FAULTS])
def test_faults_name_the_file_and_the_place(tmp_path, name, data, cause):
    with pytest.raises(ValueError) as error:
        read(tmp_path, data, name)
    assert str(error.value).startswith(f"{tmp_path / name}: ")
    assert cause in str(error.value)


def test_missing_file_and_folder(tmp_path):
    for path in (tmp_path / "absent.json", tmp_path):
        with pytest.raises(OSError, match=path.name):
            list(read_records(path))


def test_mrqa(tmp_path):
    qas = [{"id": "x", "qid": "q", "question": "Who?", "answers": ["Ada"], "detected_answers": []}]
    lines = [{"header": {"dataset": "NewsQA"}}, {"id": "p", "context": "Ada.", "qas": qas}]
    data = gzip.compress("\n".join(map(json.dumps, lines)).encode())
    assert read(tmp_path, data, "a.jsonl.gz") == [Record("q", "Who?", "Ada.", answers=("Ada",))]


def test_both_hotpot_layouts_agree(tmp_path):
    item, sentences = {"question": "Who?", "answer": "Ada"}, [["One.", " Two."], []]
    published = item | {"_id": "5a", "context": [["A", sentences[0]], ["B", sentences[1]]]}
    hub = item | {"id": "5a", "context": {"title": ["A", "B"], "sentences": sentences}}
    passages = (Passage("One. Two.", "A"), Passage("", "B"))
    expected = Record("5a", "Who?", passages=passages, answers=("Ada",))
    assert read(tmp_path, json.dumps([published, hub]).encode()) == [expected] * 2


def test_keys_in_another_case(tmp_path):
    item = {"_id": {"$oid": "f"}, "Question": "Q", "CONTEXT": "c", "answer": "c", "Answer": "x"}
    assert read(tmp_path, json.dumps(item).encode()) == [Record("1", "Q", "c", answers=("c",))]


def test_gzip_is_told_by_content(tmp_path):
    assert read(tmp_path, LINE, "a.jsonl.gz") == read(tmp_path, gzip.compress(LINE), "a.jsonl")


@pytest.mark.parametrize("fault", [b'{"question": "\xe9"}\n', b'{"question": "Wh'])
def test_records_before_a_fault_are_delivered(tmp_path, fault):
    (tmp_path / "a.jsonl").write_bytes(LINE * 3 + fault)
    records = read_records(tmp_path / "a.jsonl")
    assert [next(records).id for _ in range(3)] == ["1", "2", "3"]
    with pytest.raises(ValueError, match="line 4"):
        next(records)


@pytest.mark.parametrize(
    ("name", "start", "filler", "cause"),
    [
        ("a.jsonl", b'"', b"x", "line 1: over the limit of 1,000 "),
        ("a.json", LINE + b'"', b"x", "line 2: over the limit of 1,000 "),
        ("a.json", b'"', b"x", "line 1: over the limit of 5,000 "),
        ("a.json", b"[\n", b"1,\n", "line 1: the value .* over the limit of 5,000 "),
        ("a.csv", b"question\n", b"x", "line 2: over the limit of 1,000 "),
    ],
)
def test_limits_refuse_before_the_end(tmp_path, monkeypatch, name, start, filler, cause):
    monkeypatch.setattr(limits, "RECORD", 1000)
    monkeypatch.setattr(limits, "JSON_DOCUMENT", 5000)
    cut_off = gzip.compress(start + filler * 3_000_000, 1)[:-8]  # another error, if it is reached
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, cut_off, name)
