import sys
from itertools import count, islice
from pathlib import Path
from unittest import mock

import datasets
import pytest

from skimqa.data import Record, read_records

ROWS = [
    {"id": "a", "question": "Who?", "context": "Ada, or A.", "answers": {"text": ["Ada", "A."]}},
    {"id": "b", "question": "Why?", "context": "Ada", "answers": {"text": []}},
]
RECORDS = [
    Record("a", "Who?", "Ada, or A.", answers=("Ada", "A.")),
    Record("b", "Why?", "Ada", answers=()),
]


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    return datasets.Dataset.from_list(ROWS)


@pytest.fixture
def hub(data):
    with mock.patch("datasets.load_dataset", return_value=data.to_iterable_dataset()) as load:
        yield load


def read(source):
    return list(read_records(source))


def test_objects(data):
    assert read(data) == read(data.to_iterable_dataset()) == read(ROWS) == read(RECORDS) == RECORDS
    assert read(datasets.DatasetDict(train=data)) == RECORDS
    with pytest.raises(ValueError, match="splits: train, test"):
        read(datasets.DatasetDict(train=data, test=data))
    with pytest.raises(ValueError, match="Dataset: row 1: question is missing"):
        read(data.remove_columns("question"))


def test_an_endless_stream_is_read_as_needed():
    stream = ({"question": f"{i}?", "context": "c"} for i in count())
    assert [r.question for r in islice(read_records(stream), 2)] == ["0?", "1?"]


def test_saved_folders(data, hub):
    data.save_to_disk("one")
    datasets.DatasetDict(train=data.select([0]), test=data).save_to_disk("two")
    assert read("one") == read(Path("two/test")) == read("two:test") == RECORDS
    for source in ("two", "two:dev"):
        with pytest.raises(ValueError, match=f"{source}: choose one of the splits: train, test"):
            read(source)
    with pytest.raises(ValueError, match="no splits"):
        read("one:test")
    hub.assert_not_called()


def test_a_clone_of_a_hub_repository_is_streamed(data):
    data.to_parquet("clone/data/validation-00000-of-00001.parquet")
    assert read("clone:validation") == RECORDS
    with pytest.raises(ValueError, match=r"clone:test: .*validation"):
        read("clone:test")


def test_every_export_gives_the_same_records(data):
    for name, rows in [("nested", data), ("flat", data.flatten())]:
        rows.to_csv(f"{name}.csv")
        rows.to_json(f"{name}.json")
        rows.to_parquet(f"{name}.parquet")
        assert read(f"{name}.csv") == read(f"{name}.json") == read(f"{name}.parquet") == RECORDS


@pytest.mark.parametrize(
    ("source", "name", "config"),
    [
        ("rajpurkar/squad_v2:validation", "rajpurkar/squad_v2", None),
        ("squad:validation", "squad", None),
        ("google/xquad:xquad.de:validation", "google/xquad", "xquad.de"),
    ],
)
def test_hub_names(hub, source, name, config):
    assert read(source) == RECORDS
    hub.assert_called_once_with(name, config, split="validation", streaming=True)


def test_a_hub_failure_is_one_line_with_the_name(hub):
    hub.side_effect = RuntimeError("no\nroute")
    with pytest.raises(OSError, match="a/b: cannot read this data set: no route"):
        read("a/b:train")


@pytest.mark.parametrize(
    "source",
    [
        "dev.json",
        "dev.jsno",
        "data/dev",
        "dev.json.gz:train",
        "runs/12:30.jsonl",
        "./saved:train",
        "here/saved:train",
        "C:dev",
        r"C:\data\dev",
        Path("a/b:train"),
    ],
)
def test_a_mistyped_path_never_reaches_the_hub(hub, source):
    Path("here").mkdir()
    with pytest.raises(FileNotFoundError, match="No such file"):
        read_records(source)
    hub.assert_not_called()


def test_a_name_without_a_split_gets_a_hint():
    with pytest.raises(FileNotFoundError, match="as in rajpurkar/squad:validation"):
        read_records("rajpurkar/squad")


def test_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(ImportError, match="`datasets` extra"):
        read("a/b:train")
