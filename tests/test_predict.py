import json
import os

import pytest
import running
import tiny
from running import write_lines

from skimqa import Reader
from skimqa.measure import Log, log

ITEMS = tiny.items(11, seed=4)
PREDICT = ("predict", "in.jsonl", "--out", "out.jsonl")
cli = pytest.fixture(running.cli)


@pytest.fixture
def whole(cli, tmp_path, monkeypatch):
    """What an undisturbed run writes, in chunks of 4."""
    monkeypatch.setattr(log, "CHUNK_QUESTIONS", 4)
    write_lines(tmp_path / "in.jsonl", ITEMS)
    cli(*PREDICT)
    return (tmp_path / "out.jsonl").read_bytes()


def test_answers_are_on_disk_before_later_questions_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(log, "CHUNK_QUESTIONS", 4)
    path, written = tmp_path / "out", []

    def records():
        for record in tiny.as_records(ITEMS):
            written.append(len(path.read_text().splitlines()))
            yield record

    list(Log(path, {}, {}).fill(records(), lambda chunk: [{"id": r.id} for r in chunk]))
    assert written == [0] * 4 + [4] * 4 + [8] * 3


def test_a_run_cut_at_any_byte_resumes_to_the_same_file(tmp_path, monkeypatch):
    monkeypatch.setattr(log, "CHUNK_QUESTIONS", 2)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    path, journal, records = tmp_path / "out", tmp_path / "out.run", tiny.as_records(ITEMS[:5])

    def run():
        return list(Log(path, {"a": 1}, {}).fill(records, lambda c: [{"id": r.id} for r in c]))

    run()
    lines, entries = path.read_bytes(), journal.read_bytes()
    header, first, *_ = entries.splitlines(True)
    chunk = 2 * len(lines) // 5
    states = [(size, len(entries)) for size in range(len(lines) + 1)]
    states += [(chunk, len(header + first) + size) for size in range(len(first))]
    for size, journal_size in states:
        path.write_bytes(lines[:size])
        journal.write_bytes(entries[:journal_size])
        assert run()[0] == (5 if size == len(lines) else size // chunk * 2)
        assert (path.read_bytes(), journal.read_bytes()) == (lines, entries)


def test_a_killed_run_reads_only_what_is_missing(cli, whole, tmp_path, monkeypatch):
    (tmp_path / "out.jsonl").write_bytes(whole[: len(whole) // 2])
    asked, ask_many = [], Reader.ask_many
    monkeypatch.setattr(
        Reader, "ask_many", lambda r, c, **o: asked.extend(c) or ask_many(r, c, **o)
    )
    assert json.loads(cli(*PREDICT, "--json"))["resumed"] == 4
    cli(*PREDICT)
    assert len(asked) == 7 and (tmp_path / "out.jsonl").read_bytes() == whole


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ('{"question": "Who?", "cont', "line 7"),
        ('{"context": "slate"}', "line 7"),
        (json.dumps({"question": "road " * 500, "context": "slate"}), "record 7"),
    ],
    ids=["cut off", "no question", "too long"],
)
def test_a_bad_record_keeps_the_answers_before_it(cli, whole, tmp_path, bad, message):
    good, out = (tmp_path / "in.jsonl").read_text(), tmp_path / "out.jsonl"
    (tmp_path / "in.jsonl").write_text("".join([*good.splitlines(True)[:6], bad]))
    said = cli(*PREDICT, "--overwrite", status=1)
    assert message in said and "keeps the first 6" in said
    assert len(out.read_text().splitlines()) == 6
    (tmp_path / "in.jsonl").write_text(good)
    cli(*PREDICT)
    for line, expected in zip(out.read_text().splitlines(), whole.splitlines(), strict=True):
        assert json.loads(line) == pytest.approx(json.loads(expected), abs=1e-3)


def test_nothing_is_mixed_or_replaced_unasked(cli, whole, tmp_path):
    def refused(*more):
        before = (tmp_path / "out.jsonl").read_bytes()
        said = cli(*PREDICT, *more, status=1)
        assert "--overwrite" in said and (tmp_path / "out.jsonl").read_bytes() == before
        return said

    assert "(max_answer_len)" in refused("--max-answer-len", 3)
    assert "(allow_no_answer)" in refused("--allow-no-answer")
    assert "operating_point" in refused("--max-loss", 100)
    assert "records 5 to 8" in refused("--limit", 6)
    write_lines(tmp_path / "in.jsonl", [*ITEMS[:9], ITEMS[0], ITEMS[10]])  # the same ids
    assert "records 9 to 11" in refused()
    write_lines(tmp_path / "in.jsonl", ITEMS)
    for edited in (whole.replace(b'"1"', b'"x"'), whole + b"a note\n"):
        (tmp_path / "out.jsonl").write_bytes(edited)
        assert "edited" in refused()
    (tmp_path / "out.jsonl.run").unlink()
    assert "exists" in refused()


def test_two_runs_cannot_write_one_file(tmp_path):
    first = Log(tmp_path / "out", {}, {}).fill([], list)
    next(first)
    with pytest.raises(OSError, match="Another run"):
        next(Log(tmp_path / "out", {}, {}, overwrite=True).fill([], list))
    list(first)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "out.run"]


def test_a_device_is_written_with_no_journal(cli, whole):
    cli("predict", "in.jsonl", "--out", os.devnull)
    assert not os.path.exists(f"{os.devnull}.run")


def test_the_squad_file_maps_ids_to_answers(cli, whole, tmp_path):
    squad = tmp_path / "squad.json"
    cli(*PREDICT, "--overwrite", "--limit", 4, "--squad-out", squad)
    cli(*PREDICT, "--squad-out", squad)
    lines = map(json.loads, whole.splitlines())
    assert json.loads(squad.read_text()) == {line["id"]: line["answer"] for line in lines}
    squad.write_text('{"1": "another reader\'s"}')
    assert "something else" in cli(*PREDICT, "--squad-out", squad, status=1)
    assert "itself" in cli(*PREDICT, "--squad-out", "in.jsonl", "--overwrite", status=1)
    write_lines(tmp_path / "in.jsonl", [item | {"id": 7} for item in ITEMS])
    assert "id 7" in cli(*PREDICT, "--squad-out", squad, "--overwrite", status=1)
