"""Multiple-choice questions: their validation and layouts."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from skimqa.data import fields, limits
from skimqa.data.files import question_items
from skimqa.data.items import converted
from skimqa.data.records import Record
from skimqa.data.validation import ANSWER_KEYS, TEXT_KEYS, as_record

Source = str | os.PathLike[str] | Iterable[Any]

_LABEL_KEYS = ("answerkey", "answer_key", "label", "answer")
_LETTERS = tuple(ascii_lowercase[:10])  # a spreadsheet's columns A, B, C…
_COLUMNS = ("choices", "choice_labels", *_LETTERS, *_LABEL_KEYS)


@dataclass(frozen=True, slots=True)
class ChoiceRecord(Record):
    """`label` indexes `choices`, and is None when the question is unlabelled."""

    choices: tuple[str, ...] = ()
    label: int | None = None
    names: tuple[str, ...] = ()  # the data's own names for the choices, if it has any


def read_choices(source: Source) -> Iterator[ChoiceRecord]:
    """Yield the multiple-choice questions of anything that `read_records` opens."""
    return converted(*question_items(source, _COLUMNS), as_choice_record, "questions")


def read_either(source: Source) -> Iterator[Record]:
    """`read_choices` if the first question has choices and no text to read, else `read_records`.

    The source is opened once, since it may be a pipe.
    """
    convert = None

    def like_the_first(item: Any, number: str) -> Record:
        nonlocal convert
        convert = convert or (as_choice_record if _offers_choices(item) else as_record)
        return convert(item, number)

    columns = (*_COLUMNS, *TEXT_KEYS, *ANSWER_KEYS)
    return converted(*question_items(source, columns), like_the_first, "questions")


def as_choice_record(item: object, default_id: str = "") -> ChoiceRecord:
    """Validate a question, raising a ValueError that names the field at fault."""
    if isinstance(item, ChoiceRecord):
        choices, label = _checked(item.question, item.choices), item.label
        if label is not None and label not in range(len(choices)):
            raise ValueError(f"label {label!r} names none of the {len(choices)} choices")
        return item
    item = fields.mapping(item, "a record")
    if isinstance(nested := item.get("question"), Mapping):  # as CommonsenseQA was published
        item = {**item, **nested, "question": nested.get("stem")}
    texts, names = _listed(item)
    question = fields.nonblank(item.get("question"), "question")
    choices = _checked(question, texts)
    key = next((key for key in _LABEL_KEYS if item.get(key) not in (None, "")), None)
    label = None if key is None else _index(item[key], key, choices, names)
    given_id = "" if item.get("id") is None else fields.label(item["id"], "id")
    return ChoiceRecord(given_id or default_id, question, choices=choices, label=label, names=names)


def _offers_choices(item: object) -> bool:
    if not isinstance(item, Mapping) or any(item.get(key) is not None for key in TEXT_KEYS):
        return isinstance(item, ChoiceRecord)
    return isinstance(item.get("question"), Mapping) or "choices" in item or "b" in item


def _listed(item: Mapping[str, Any]) -> tuple[list[Any], tuple[str, ...]]:
    """The candidates as given, and their names."""
    given, names = item.get("choices"), item.get("choice_labels")
    if given is None and (filled := [i for i, key in enumerate(_LETTERS) if key in item]):
        given = {key.upper(): item.get(key) for key in _LETTERS[: filled[-1] + 1]}
        while given and given[last := next(reversed(given))] is None:
            del given[last]
    if isinstance(given, Mapping):  # the Hub's parallel lists, or names and their texts
        parallel = "text" in given
        given, names = (
            (given["text"], given.get("label")) if parallel else (given.values(), [*given])
        )
    texts = fields.items(given, "choices")
    if texts and all(isinstance(entry, Mapping) for entry in texts):
        names = [entry["label"] for entry in texts if entry.get("label") is not None] or None
        texts = [entry.get("text") for entry in texts]
    if names is None:
        return texts, ()
    names = tuple(fields.label(name, "a choice's label") for name in fields.items(names, "labels"))
    if len({name.strip().casefold() for name in names}) != len(names) or len(names) != len(texts):
        raise ValueError("each choice needs a label of its own")
    return texts, names


def _checked(question: object, given: Iterable[Any]) -> tuple[str, ...]:
    size, texts = len(fields.nonblank(question, "question")), fields.items(given, "choices")
    if not 2 <= len(texts) <= limits.CHOICES:
        raise ValueError(
            f"a question needs at least two choices and at most {limits.CHOICES:,}, "
            f"got {len(texts):,}"
        )
    choices = tuple(
        fields.nonblank(str(text) if type(text) in (int, float) else text, f"choices[{index}]")
        for index, text in enumerate(texts)
    )
    if size + sum(map(len, choices)) > limits.CHOICE_TEXT:
        raise ValueError(f"the question and its choices exceed {limits.CHOICE_TEXT:,} characters")
    return choices


def _index(value: object, key: str, choices: tuple[str, ...], names: tuple[str, ...]) -> int:
    """A choice is known by its name. Without one: by its index from 0, its letter or its text."""
    word = fields.label(value, key).strip().casefold()

    def among(options: Iterable[object]) -> list[int]:
        pairs = zip(range(len(choices)), options, strict=False)
        return [index for index, option in pairs if str(option).strip().casefold() == word][:1]

    numbered = [] if names else among(range(len(choices)))  # named ones could count from 1
    if isinstance(value, str):
        found = among(names) or sorted(
            {*numbered, *among(names or ascii_uppercase), *among(choices)}
        )
    else:
        found = among(names) or among(range(len(choices)))
    if not found:
        known = ", ".join(names[:10]) if names else f"0 to {len(choices) - 1}"
        raise fields.wrong(key, f"the name of a choice ({known})", value)
    if len(found) > 1:
        raise ValueError(
            f"{key} {value!r} could be choices[{found[0]}] or choices[{found[1]}]: give the "
            "choices labels, or the answer as a JSON number"
        )
    return found[0]
