import numpy as np
import pytest

from skimqa.data import Passage, Record, as_record

BASE = {"question": "Who?", "context": "Ada built it."}


def test_context_is_the_callers_own_object():
    context = "  Röntgen 😀\r\n" * 1000
    record = as_record({"question": " Who? ", "context": context, "passages": None}, "7")
    assert record == Record("7", " Who? ", context)
    assert record.context is context


@pytest.mark.parametrize("container", [list, tuple, iter, lambda x: np.array(x, dtype=object)])
def test_passage_forms_keep_their_positions(container):
    given = ["a", "", Passage("b", "B", np.float32(2)), {"text": "c", "title": 84, "score": "1.5"}]
    assert as_record({"question": "Who?", "passages": container(given)}).passages == (
        Passage("a"),
        Passage(""),
        Passage("b", "B", 2.0),
        Passage("c", "84", 1.5),
    )


def test_empty_passages_and_question_only():
    assert as_record({"question": "Who?", "passages": []}).passages == ()
    assert as_record({"question": "Who?"}, need_text=False) == Record("", "Who?")


def test_hotpot_context_becomes_passages():
    context = {"title": ["A", "B"], "sentences": [["One.", " Two."], []]}
    record = as_record({"question": "Who?", "context": context})
    assert (record.context, record.passages) == (
        None,
        (Passage("One. Two.", "A"), Passage("", "B")),
    )


@pytest.mark.parametrize(
    ("given", "expected"), [(0, "0"), (7.0, "7"), ("x", "x"), (None, "9"), ("", "9")]
)
def test_ids(given, expected):
    assert as_record({**BASE, "id": given}, "9").id == expected


@pytest.mark.parametrize(
    ("given", "answers", "starts"),
    [
        ({}, None, ()),
        ({"answers": None, "is_impossible": False}, None, ()),
        ({"answers": []}, (), ()),
        ({"answer": ""}, (), ()),
        ({"is_impossible": True}, (), ()),
        ({"answers": {"text": [], "answer_start": []}}, (), ()),
        ({"answer": "Ada"}, ("Ada",), ()),
        ({"answers": "Ada"}, ("Ada",), ()),
        ({"answer": ["Ada", 1837]}, ("Ada", "1837"), ()),
        ({"answer": {"text": "it", "answer_start": 10}}, ("it",), (10,)),
        ({"answers": [{"text": "Ada", "answer_start": 0}]}, ("Ada",), (0,)),
        ({"answers": [{"text": "Ada", "answer_start": 0}, {"text": "it"}]}, ("Ada", "it"), ()),
        ({"answers": {"text": [" ", "it"], "answer_start": [3, 10]}}, ("it",), (10,)),
        ({"answers": {"text": ["Ada", "it"], "answer_start": [0.0, "10"]}}, ("Ada", "it"), (0, 10)),
        ({"answers": {"text": ["it"], "answer_start": [-1]}}, ("it",), ()),
    ],
)
def test_answer_forms(given, answers, starts):
    record = as_record({**BASE, **given})
    assert (record.answers, record.answer_starts) == (answers, starts)
    assert as_record(record) == record


def with_passages(passages):
    return {"question": "Who?", "passages": passages}


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ("Who?", "a record must be a mapping"),
        ({"context": "c"}, "question is missing"),
        ({**BASE, "question": " \n"}, "question is blank"),
        ({**BASE, "question": 3}, "question must be a string, got 3"),
        ({**BASE, "context": ""}, "context is blank"),
        ({**BASE, "context": b"c"}, "context must be a string, got bytes"),
        ({**BASE, "context": ["c"]}, "give several texts as passages"),
        ({**BASE, "context": "é\ud83d"}, "lone surrogate U+D83D at character 1"),
        ({**BASE, "context": {"title": [], "sentences": [[]]}}, "differ in length"),
        ({**BASE, "passages": []}, "either context or passages, not both"),
        ({"question": "Who?"}, "give context or passages"),
        (with_passages("text"), "got one string"),
        (with_passages({"text": "a"}), "passages must be a list, got dict"),
        (with_passages({"a", "b"}), "passages must be a list, got set"),
        (with_passages(["a", {"title": "T"}]), "passages[1].text is missing"),
        (with_passages([4]), "passages[0] must be a string or a mapping"),
        (with_passages([{"text": "a", "title": "\udc80"}]), "passages[0].title is not valid"),
        (with_passages([{"text": "a", "score": "high"}]), "score must be a finite number"),
        (with_passages([{"text": "a", "score": 10**400}]), "score must be a finite number"),
        (with_passages([Passage("a", score=float("nan"))]), "score must be a finite number"),
        ({**BASE, "id": 7.5}, "id must be a string or an integer"),
        ({**BASE, "id": True}, "id must be a string or an integer"),
        ({**BASE, "is_impossible": "false"}, "is_impossible must be true or false"),
        ({**BASE, "answers": [{"answer_start": 0}]}, "answers[0].text is missing"),
        ({**BASE, "answers": [{"text": "a", "answer_start": "x"}]}, "must be an integer"),
        (Record("1", "", "c"), "question is blank"),
        (Record("1", "Who?", "c", answers=("a",), answer_starts=(1, 2)), "differ in length"),
    ],
)
def test_faults_name_their_cause(item, cause):
    with pytest.raises(ValueError) as error:
        as_record(item)
    assert cause in str(error.value)
