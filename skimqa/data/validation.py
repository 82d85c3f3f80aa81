"""The one validation that Python callers and the file readers share."""

from collections.abc import Mapping
from typing import Any

from skimqa.data import fields
from skimqa.data.records import Passage, Record

TEXT_KEYS = ("context", "passages", "ctxs")
ANSWER_KEYS = ("answers", "answer", "answer_starts", "is_impossible")


def as_record(
    item: Record | Mapping[str, Any], default_id: str = "", *, need_text: bool = True
) -> Record:
    """Validate a question, raising a ValueError that names the field at fault.

    Strings are passed through, never copied or trimmed, so offsets index the caller's own text.
    A None value counts as absent, and unknown keys are ignored. `need_text=False` also accepts
    a question with neither context nor passages.
    """
    if isinstance(item, Record):
        item = {name: getattr(item, name) for name in Record.__dataclass_fields__}
    elif not isinstance(item, Mapping):
        raise fields.wrong("a record", "a mapping with a question", item)

    question = fields.nonblank(item.get("question"), "question")
    context, passages = _text(item, need_text)
    answers, starts = _answers(item)
    given_id = "" if item.get("id") is None else fields.label(item["id"], "id")
    return Record(given_id or default_id, question, context, passages, answers, starts)


def _text(
    item: Mapping[str, Any], need_text: bool
) -> tuple[str | None, tuple[Passage, ...] | None]:
    given = [key for key in TEXT_KEYS if item.get(key) is not None]
    if len(given) > 1:
        raise ValueError(f"give either {given[0]} or {given[1]}, not both")
    if not given:
        if need_text and "positive_ctxs" in item:  # Positives first would give the answer away.
            raise ValueError("positive_ctxs are DPR's training labels: give its retrieved ctxs")
        if need_text:
            raise ValueError("nothing to read: give context or passages")
        return None, None

    key = given[0]
    value = item[key]
    if key != "context":
        if isinstance(value, str):
            raise ValueError(f"{key} must be a list, got one string: give it as context instead")
        listed = enumerate(fields.items(value, key))
        return None, tuple(as_passage(passage, f"{key}[{i}]") for i, passage in listed)
    if isinstance(value, list | tuple):  # HotpotQA as published: [title, sentences] pairs
        if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in value):
            raise fields.wrong(key, "one string (give several texts as passages)", value)
        value = {"title": [pair[0] for pair in value], "sentences": [pair[1] for pair in value]}
    if isinstance(value, Mapping) and "sentences" in value:
        return None, _hotpot_passages(value)
    return fields.nonblank(value, key), None


def as_passage(value: object, field: str) -> Passage:
    if isinstance(value, str):
        return Passage(fields.string(value, field))
    if isinstance(value, Passage):
        value = {"text": value.text, "title": value.title, "score": value.score}
    if not isinstance(value, Mapping):
        raise fields.wrong(field, "a string or a mapping with text", value)
    title, score = value.get("title"), value.get("score")
    return Passage(
        fields.string(value.get("text"), f"{field}.text"),
        None if title is None else fields.label(title, f"{field}.title"),
        None if score is None else fields.finite(score, f"{field}.score"),
    )


def _hotpot_passages(context: Mapping[str, Any]) -> tuple[Passage, ...]:
    titles = fields.items(context.get("title"), "context.title")
    paragraphs = fields.items(context["sentences"], "context.sentences")
    if len(titles) != len(paragraphs):
        raise ValueError("context.title and context.sentences differ in length")
    passages = []
    for i, (title, sentences) in enumerate(zip(titles, paragraphs, strict=True)):
        field = f"context.sentences[{i}]"
        # HotpotQA's sentences carry their own leading spaces.
        text = "".join(fields.string(part, field) for part in fields.items(sentences, field))
        passages.append(Passage(text, fields.label(title, f"context.title[{i}]")))
    return tuple(passages)


def _answers(item: Mapping[str, Any]) -> tuple[tuple[str, ...] | None, tuple[int, ...]]:
    impossible = item.get("is_impossible")
    if impossible not in (None, False, True):
        raise fields.wrong("is_impossible", "true or false", impossible)
    if impossible:
        return (), ()

    key = "answers" if item.get("answers") is not None else "answer"
    value, starts = item.get(key), item.get("answer_starts")
    if value is None:
        return None, ()
    if isinstance(value, Mapping):
        starts = value.get("answer_start")
        key, value = f"{key}.text", value.get("text")
    if isinstance(value, str | int | float):
        value, starts = [value], [starts] if isinstance(starts, str | int | float) else starts

    entries = fields.items(value, key)
    starts = [] if starts is None else fields.items(starts, "answer_start")
    if starts and len(starts) != len(entries):
        raise ValueError(f"{key} and answer_start differ in length")

    texts, offsets = [], []
    for i, entry in enumerate(entries):
        field, start = f"{key}[{i}]", starts[i] if starts else None
        if isinstance(entry, Mapping):
            start = entry.get("answer_start")
            field, entry = f"{field}.text", entry.get("text")
        text = fields.label(entry, field)
        if text.strip():  # Some exports spell "no answer" as a blank one.
            texts.append(text)
            offsets.append(-1 if start is None else fields.integer(start, f"answer_start[{i}]"))
    # Offsets are all or nothing, so that they stay parallel. A negative one means "unknown".
    return tuple(texts), tuple(offsets) if min(offsets, default=0) >= 0 else ()
