import csv
import gzip
import io
import random
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from skimqa.data import Passage, Record, read_passages, read_records

HEADER = ["id", "question", "context", "answer"]


def read(folder, data, name="a.csv", **options):
    (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return list(read_records(folder / name, **options))


@pytest.mark.parametrize("seed", range(40))
def test_every_way_of_saving_a_sheet_gives_the_same_records(tmp_path, seed):
    rng = random.Random(seed)

    def text():
        return "x" + "".join(rng.choices("ab ,;|\t\"'\\\n\r[é中😀", k=8))

    rows = [[f"00{i}", text(), text(), text()] for i in range(3)]
    header = [rng.choice([str, str.upper, str.title, " {} ".format])(name) for name in HEADER]
    above = rng.choice([[], [[]], [["Exported questions"], ["", "", "", ""]]])
    extra = rng.choice([[], [""], ["Notes"]])
    saved = io.StringIO(newline="")
    quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
    writer = csv.writer(saved, delimiter=rng.choice(",;\t|"), quoting=quoting)
    writer.writerows([*above, header + extra, *(row + extra for row in rows), [], ["", " "]])
    data = saved.getvalue().encode(rng.choice(["utf-8", "utf-8-sig"]))
    expected = [Record(id_, q, context, answers=(answer,)) for id_, q, context, answer in rows]
    assert read(tmp_path, data) == read(tmp_path, gzip.compress(data), "a.TSV.gz") == expected


@pytest.mark.parametrize(
    ("column", "cell", "answers"),
    [
        ("answer", "", None),
        ("answer", "007", ("007",)),
        ("answer", "NA", ("NA",)),
        ("answer", "[1] Ada", ("[1] Ada",)),
        ("answer", "[]", ()),
        ("answer", "['Ada' \"it's\"]", ("Ada", "it's")),
        ("answers", "[sic]", ("[sic]",)),
        ("answers", '["Ada", 1837]', ("Ada", "1837")),
        ("answers", "['an array', '1 2']", ("an array", "1 2")),
        ("answers", "{'text': array(['a'], dtype=object), 'answer_start': array([0])}", ("a",)),
        ("Is Impossible", "TRUE", ()),
        ("is_impossible", "0", None),
    ],
)
def test_cells(tmp_path, column, cell, answers):
    quoted = cell.replace('"', '""')
    (record,) = read(tmp_path, f'question,context,{column}\nQ,"[1] c","{quoted}"')
    assert record.answers == answers and record.context == "[1] c"


def test_spaces_after_the_delimiter_go_only_if_the_header_has_them(tmp_path):
    assert read(tmp_path, 'question, context\nQ, "a, b"') == [Record("1", "Q", "a, b")]
    assert read(tmp_path, "question,context\nQ, a") == [Record("1", "Q", " a")]


def test_excels_separator_line_a_repeated_header_and_a_long_cell(tmp_path):
    context = "word, " * 50_000
    data = f"sep=;\nQuestion;Context\nA;{context}\n\ufeffQuestion;Context\nB;c\n"
    assert read(tmp_path, data) == [Record("1", "A", context), Record("2", "B", "c")]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "names a question column"),
        ("query,context\nQ,c", "names a question column"),
        ("question,context,Context\nQ,c,d", "line 1: two columns are named context"),
        ("question,context\n", "no questions"),
        ("question,context\nQ,one, two", "line 2: cell 3 has no header"),
        ("question,context,\nQ,one, two", "line 2: cell 3 has no header"),
        ('question,context\nQ,"a\nb"\n\n,c', "line 5: question is missing"),
        ('question,context\nQ,c\nQ,"a\nb', "line 3: a quoted cell is malformed or cut off"),
        ("question,context,answers\nQ,c,['a", "line 2: answers must be valid JSON"),
        ("question,passages\nQ,[{" + "[" * 5000, "line 2: passages must be valid JSON"),
        ("question,context\nQ,Zoë".encode("cp1252"), "line 2: not UTF-8"),
        ("question,context".encode("utf-16"), "line 1: not UTF-8"),
    ],
    ids=range(12),
)
def test_faults_name_the_line_and_the_cause(tmp_path, data, cause):
    with pytest.raises(ValueError, match=f"a.csv: .*{cause}"):
        read(tmp_path, data)


def parquet(rows):
    saved = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), saved, row_group_size=50)
    return saved.getvalue()


def test_parquet(tmp_path):
    answers = {"text": ["c"], "answer_start": [0]}
    rows = [{"ID": i, "question": "Q", "context": "c", "answers": answers} for i in range(120)]
    expected = [Record(str(i), "Q", "c", answers=("c",), answer_starts=(0,)) for i in range(120)]
    assert read(tmp_path, parquet(rows), "a.parquet") == expected
    assert read(tmp_path, gzip.compress(parquet(rows)), "a.parquet.gz") == expected
    rows[99]["question"] = None
    with pytest.raises(ValueError, match=r"a\.parquet: row 100: question is missing"):
        read(tmp_path, parquet(rows), "a.parquet")
    with pytest.raises(ValueError, match=r"a\.parquet: not readable as Parquet"):
        read(tmp_path, parquet(rows)[:-20], "a.parquet")


def test_parquet_with_passages_flattened_answers_and_as_a_corpus(tmp_path):
    row = {"question": "Q", "ctxs": [{"text": "t", "score": 2}], "answers.text": ["t"], "text": "x"}
    (record,) = read(tmp_path, parquet([row]), "a.parquet")
    assert (record.passages, record.answers) == ((Passage("t", score=2.0),), ("t",))
    assert [passage.text for passage in read_passages(tmp_path / "a.parquet")] == ["x"]


def test_parquet_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ImportError, match="`parquet` extra"):
        read(tmp_path, b"", "a.parquet")
