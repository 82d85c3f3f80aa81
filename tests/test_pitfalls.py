"""Faults that other readers have had. test_reader.py and test_windows.py cover some more."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny
import torch

from skimqa import Reader, pipeline
from skimqa.integrations import Pipeline
from skimqa.reader.spans import best_answers

# Each would be cut by some tokenizer: marks, joiners, a flag, and letters that change when folded.
FOREIGN = [
    *("港口", "\U00020bb7野家", "مِينَاءٌ", "ท่าเรือน้ำ", "बंदरगाह", "cafe\u0301", "İstanbul"),
    *("ﬁsh", "🐟", "👩\u200d👩\u200d👧", "👍🏽", "🇳🇴", "1\ufe0f\u20e3"),
]


def reader_of(family):
    return Reader(tiny.model(family), tiny.tokenizer(family), skim=False, precision="fp32")


def with_logits(reader, item, value=0.0):
    windows = tiny.unread_windows(reader, [item])
    for window in windows:
        window.output = torch.full((len(window.ids), 2), value)
    return windows


def test_no_span_comes_twice_and_five_come_when_five_exist(family):
    reader, item = reader_of(family), ("Which mineral was found?", "The survey found molybdenite.")
    for top_k in (5, 10):
        own = [(a.text, a.start, a.end) for a in reader.ask(*item, top_k=top_k).answers]
        old = [(a["answer"], a["start"], a["end"]) for a in Pipeline(reader)(*item, top_k=top_k)]
        for found in (own, old):
            assert len(set(found)) == len(found) >= 5
        assert len(own) == top_k


def test_tiny_texts_give_only_real_spans(family):
    reader, passages = reader_of(family), ["Ice floats", "Salt"]
    for texts, answers in (
        (["Teal"], reader.ask("Which colour?", "Teal", top_k=4).answers),
        (passages, reader.ask("What floats?", passages=passages, top_k=20).answers),
    ):
        assert answers and all(texts[a.passage][a.start : a.end] == a.text != "" for a in answers)
    assert [a["answer"] for a in Pipeline(reader)("Which colour?", "Teal", top_k=4)] == ["Teal"]


def test_blank_passages_do_not_shift_the_index(family):
    passages = ["", "   ", "Owls hunt at night."]
    assert reader_of(family).ask("When?", passages=passages).answers[0].passage == 2


def test_10_and_1500_words_in_one_call_give_what_separate_calls_give():
    qa, words = Pipeline(reader_of("roberta")), tiny.TEXT.split() * 3
    items = [{"question": "Who?", "context": " ".join(words[:count])} for count in (10, 1500)]
    for together, alone in zip(qa(items), map(qa, items), strict=True):
        assert together == alone | {"score": pytest.approx(alone["score"], rel=1e-3)}


def test_a_window_past_the_models_positions_names_the_limit(family):
    with pytest.raises(ValueError, match="1024, but this model reads at most 512"):
        Reader(tiny.model(family), tiny.tokenizer(family), skim=False, max_seq_len=1024)


def test_only_the_text_can_answer_and_no_answer_only_if_allowed(family):
    passage = {"title": "Stone", "text": "grey </s> slate [SEP] wall"}
    (window,) = with_logits(reader_of(family), {"question": "Which?", "passages": [passage]}, 50.0)
    window.output[window.context.start : window.context.stop] = 0
    window.output[window.context[0], 0] = window.output[window.context[-1], 1] = 5
    assert best_answers([window], 1, 30, False)[0].text == passage["text"]
    assert best_answers([window], 1, 30, True)[0].text == ""
    window.output[0] = 4
    assert best_answers([window], 1, 30, True)[0].text == passage["text"]


@pytest.mark.parametrize("context", ["The gate is green", "The gate is green."])
def test_end_is_exclusive(family, context):
    reader = reader_of(family)
    (window,) = with_logits(reader, {"question": "Which colour?", "context": context})
    last = len(reader.tokenizer.tokenize("The gate is green")) - 1
    window.output[window.context[0], 0] = window.output[window.context[last], 1] = 5
    (answer,) = best_answers([window], 1, 30, False)
    assert (answer.text, answer.start, answer.end) == ("The gate is green", 0, 17)


def check_offsets(reader):
    """Tokens are found by counting, not by their offsets. No answer splits a grapheme."""
    for word in FOREIGN:
        before = " ".join([*FOREIGN[:7], "the"])
        context = f"{before} {word} wall"
        (window,) = with_logits(reader, {"question": "Which?", "context": context})
        first, stop = (len(reader.tokenizer.tokenize(t)) for t in (before, f"{before} {word}"))
        own = window.context[first:stop]
        assert window.characters(own[0], own[-1]) == (len(before) + 1, len(context) - 5), word
        if word in FOREIGN[-5:]:
            pieces = {context[slice(*window.characters(token, token))] for token in own}
            assert pieces - {""} == {word}


def test_offsets_are_exact_in_any_script(family):
    check_offsets(reader_of(family))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["albert/albert-base-v2", "FacebookAI/xlm-roberta-base"])
def test_offsets_are_exact_under_real_normalisers(name):
    from transformers import AutoTokenizer

    check_offsets(Reader(tiny.model(), AutoTokenizer.from_pretrained(name), skim=False))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["deepset/roberta-base-squad2", "deepset/bert-base-cased-squad2"])
@pytest.mark.filterwarnings("ignore:No skimmer")
def test_squad2_checkpoints_abstain_when_allowed(name):
    qa, item = pipeline(name), ("Who built the dam?", "Pears ripen in autumn.")
    assert qa.reader.ask(*item, allow_no_answer=True).answers[0].text == ""
    assert qa(*item, handle_impossible_answer=True)["answer"] == ""
    assert qa.reader.ask(*item).answers[0].text and qa(*item)["answer"]
    for context in ("The gate is green", "The gate is green."):
        found = qa("What colour is the gate?", context)
        assert (found["answer"], found["start"], found["end"]) == ("green", 12, 17)
    check_offsets(qa.reader)


@pytest.mark.parametrize("runner", ["packed", "stock"])
def test_threads_with_different_requests_share_one_reader(saved, runner):
    """The model is being trained, so the stock runner has to keep dropout off for all of them."""
    options = {"skim": saved / "skimmer", "max_loss": 100, "runner": runner}
    reader = Reader(tiny.model().train(), tiny.tokenizer(), **options)
    qa = Pipeline(reader)

    def ask(**keywords):
        return [(a.passage, a.start, a.end, a.score) for a in reader.ask(**keywords).answers]

    requests = [
        lambda item: ask(**item, top_k=3),
        lambda item: ask(**item, max_loss=0, allow_no_answer=True),
        lambda item: ask(question=item["question"], passages=tiny.PARAGRAPHS),
        lambda item: [(a["answer"], a["score"]) for a in qa(item, max_seq_len=64, top_k=2)],
    ]
    work = [(request, item) for item in tiny.items(8) for request in requests]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(lambda pair: pair[0](pair[1]), work))
    finally:
        sys.setswitchinterval(interval)
    for own, (request, item) in zip(found, work, strict=True):
        alone = request(item)
        assert [a[:-1] for a in own] == [a[:-1] for a in alone]
        assert [a[-1] for a in own] == pytest.approx([a[-1] for a in alone], rel=1e-4)
    assert all(module.training for module in reader.model.modules())
