from collections import Counter
from functools import cache

import numpy as np
import pytest
import tiny
import torch

from skimqa import Reader, pipeline
from skimqa.engine import Engine

ITEMS = tiny.items(3)
QUESTIONS, CONTEXTS = ([item[key] for item in ITEMS] for key in ("question", "context"))
EXACT = {"skim": False, "precision": "fp32"}


@cache
def exact(family="bert"):
    return pipeline(tiny.model(family), tokenizer=tiny.tokenizer(family), **EXACT)


def places(outputs):
    return [(output["answer"], output["start"], output["end"]) for output in outputs]


def by_the_old_rules(qa, question, context, top_k, align, length, stride):
    """Each text's summed score, and that of no answer, from the model's own forward pass."""
    whole = qa.tokenizer(question, context, return_offsets_mapping=True)
    inside = [i for i, side in enumerate(whole.sequence_ids()) if side == 1]
    room, scores, null = length - inside[0] - 1, Counter(), 1
    for first in range(0, max(1, len(inside) - stride), room - stride):
        part = inside[first : first + room]
        tokens = [*range(inside[0]), *part, -1]
        out = qa.model(
            **{k: torch.tensor(whole[k])[None, tokens] for k in qa.tokenizer.model_input_names}
        )
        rivals = [0, *range(inside[0], len(tokens) - 1)]
        starts, ends = (logits[0, rivals].softmax(0).tolist() for logits in out[:2])
        null = min(null, starts[0] * ends[0])
        pairs = [(i, j) for i in range(len(part)) for j in range(i, min(i + 15, len(part)))]
        pairs.sort(key=lambda pair: -starts[pair[0] + 1] * ends[pair[1] + 1])
        for i, j in pairs[: 2 * top_k + 10 if align else top_k]:
            span = [part[i], part[j]]
            if align:
                words = [whole.word_ids()[token] for token in span]
                span = [token for token in part if words[0] <= whole.word_ids()[token] <= words[1]]
            start, end = whole["offset_mapping"][span[0]][0], whole["offset_mapping"][span[-1]][1]
            scores[context[start:end].strip().lower()] += starts[i + 1] * ends[j + 1]
    return scores, null


@pytest.mark.parametrize("align", [True, False])
@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_answers_and_scores_follow_the_old_rules(family, align):
    qa, context = exact(family), "Molybdenite glitters. " + tiny.PARAGRAPHS[0] * 2
    for question in QUESTIONS:
        scores, null = by_the_old_rules(qa, question, context, 3, align, 96, 48)
        options = {"top_k": 3, "max_seq_len": 96, "align_to_words": align}
        found = qa(question=question, context=context, **options)
        assert [(a["answer"].lower(), a["score"]) for a in found] == [
            (text, pytest.approx(score, rel=1e-3)) for text, score in scores.most_common(3)
        ]
        assert all(context[a["start"] : a["end"]] == a["answer"] for a in found)
    found = qa(question, context, top_k=9999, max_seq_len=96, handle_impossible_answer=True)
    assert {"score": pytest.approx(null, rel=1e-3), "start": 0, "end": 0, "answer": ""} in found


def test_every_call_form():
    qa, question, context = exact(), QUESTIONS[0], CONTEXTS[0]
    one, many = qa(question=question, context=context), qa(question=QUESTIONS, context=CONTEXTS)
    assert {key: type(value) for key, value in one.items()} == {
        "score": float,
        "start": int,
        "end": int,
        "answer": str,
    }
    for same in (qa(question, context), qa(ITEMS[0]), qa(ITEMS[:1]), qa(X=ITEMS[0])):
        assert same == one
    assert qa(question, context=context) == qa(question=[question], context=[context]) == one
    for same in (qa(ITEMS), qa(*ITEMS), qa(QUESTIONS, CONTEXTS), qa(data=ITEMS, batch_size=8)):
        assert same == many
    assert places(many) == places(map(qa, ITEMS))
    assert qa(question=QUESTIONS, context=context) == qa(QUESTIONS, [context] * 3)
    assert qa(question=np.array(QUESTIONS), context=iter(CONTEXTS)) == many
    assert qa(QUESTIONS, context=CONTEXTS) == many
    stream = qa(item for item in ITEMS)
    assert [next(stream), *stream] == many
    assert qa([]) == []


def test_top_k_gives_lists_and_may_be_a_default():
    qa = pipeline(tiny.model(), tokenizer=tiny.tokenizer(), top_k=2, batch_size=4, **EXACT)
    assert list(map(len, qa(ITEMS))) == [2, 2, 2]
    assert len(qa(ITEMS[0], topk=3)) == 3
    assert qa(ITEMS[0], top_k=1) == exact()(ITEMS[0])
    assert places(qa("Which?", "Teal", top_k=4)) == [("Teal", 0, 4)]
    with pytest.warns(UserWarning, match="top_kk"):
        qa(ITEMS[0], top_kk=3)


def test_a_repeated_answer_scores_at_most_one_and_a_blank_context_gives_an_empty_one():
    assert exact()("Which?", "slate " * 400, max_answer_len=1, max_seq_len=24)["score"] == 1
    assert exact()("Which?", " \n") == {"score": 0.0, "start": 0, "end": 0, "answer": ""}


def test_every_way_to_name_the_model(saved):
    folder, expected = str(saved / "model"), exact()(ITEMS[0])
    for qa in (
        pipeline(folder, **EXACT),
        pipeline("question-answering", folder, device=-1, **EXACT),
        pipeline(task="question-answering", model=folder, tokenizer=folder, **EXACT),
        pipeline(model=tiny.model(), tokenizer=folder, framework="pt", **EXACT),
        pipeline(folder, skim=False, torch_dtype=torch.float32, device_map="auto"),
        pipeline(folder, skim=False, model_kwargs={"dtype": "float32", "local_files_only": True}),
    ):
        assert qa(ITEMS[0]) == expected
    with pytest.raises(ValueError, match="'question-answering' only, not 'summarization'"):
        pipeline("summarization", model=folder)
    with pytest.raises(ValueError, match="needs its tokenizer"):
        pipeline(tiny.model())
    with pytest.raises(ValueError, match="at most 512"):
        pipeline(folder, max_seq_len=1024, **EXACT)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"question": "Who?"}, "a question and a context"),
        ({"question": "", "context": "text"}, "question is blank"),
        ({"question": "Who?", "context": ""}, "context is blank"),
        ({"question": "Who?", "context": None}, "nothing to read"),
        ({"question": "Who?", "context": CONTEXTS}, "one string"),
        ({"question": QUESTIONS, "context": CONTEXTS[:2]}, "3 questions and 2 contexts"),
        ({"question": "road " * 400, "context": "text"}, "too long"),
        (ITEMS[0] | {"top_k": 0}, "top_k"),
        (ITEMS[0] | {"max_answer_len": 0}, "max_answer_len"),
        (ITEMS[0] | {"max_seq_len": 64, "doc_stride": 64}, "cannot advance"),
    ],
)
def test_bad_calls_are_refused(keywords, message):
    with pytest.raises(ValueError, match=message):
        exact()(**keywords)


def test_by_default_it_does_just_the_readers_work(saved, monkeypatch):
    def work(run):
        steps, advance = [], Engine.advance

        def note(engine, towers):
            steps.append([len(tower.positions) for tower in towers])
            advance(engine, towers)

        with monkeypatch.context() as patch:
            patch.setattr(Engine, "advance", note)
            run([*ITEMS, {"question": "Who cut the road?", "context": tiny.TEXT}])
        return steps

    options = {"skim": saved / "skimmer", "max_loss": 100}
    reader = Reader.from_pretrained(saved / "model", max_answer_len=15, **options)
    assert reader.setting().scheduler
    assert work(pipeline(saved / "model", **options)) == work(reader.ask_many) != []
