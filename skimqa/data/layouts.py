"""Published layouts to flat records, each with its place for error messages."""

from collections.abc import Iterator, Mapping
from typing import Any

from skimqa.data import fields
from skimqa.data.jsonfile import placed_items

ID_KEYS = ("id", "qid", "_id")  # the others are MRQA's and HotpotQA's
_FLATTENED = {
    "answers.text": "answers",
    "answers.answer_start": "answer_starts",
    **dict.fromkeys(("question.stem", "question_stem"), "question"),
    **dict.fromkeys(("question.choices", "choices.text"), "choices"),
    "choices.label": "choice_labels",
}


def key_of(name: str) -> str:
    """`is_impossible` for ` Is Impossible`."""
    key = "_".join(name.lower().split())
    return _FLATTENED.get(key, key)


def with_plain_keys(item: object) -> object:
    """A key that is already plain wins over another spelling of it."""
    if not isinstance(item, Mapping):
        return item
    plain = {key_of(key): value for key, value in item.items() if isinstance(key, str)} | {**item}
    if plain.get("id") is None:
        plain["id"] = next((plain[k] for k in ID_KEYS if type(plain.get(k)) in (str, int)), None)
    return plain


def questions_in(value: object, line: int) -> Iterator[tuple[str, Any]]:
    """Yield the questions in one JSON value."""
    if not isinstance(value, dict) or "question" in value:
        yield from placed_items(value, line)
    elif "data" in value:
        for i, article in enumerate(fields.items(value["data"], "data")):
            yield from _squad_article(fields.mapping(article, f"data[{i}]"), f"data[{i}]")
    elif "qas" in value:  # MRQA, whose scoring goes by `qid` even where there is an `id`
        for place, item in _paragraph(value, f"line {line}: "):
            yield place, item | {"id": item.get("qid", item.get("id"))}
    elif list(value) != ["header"]:
        yield from placed_items(value, line)


def _squad_article(article: Mapping[str, Any], place: str) -> Iterator[tuple[str, Any]]:
    if "question" in article:  # Files for transformers' run_qa.py keep flat records under "data".
        yield place, article
        return
    for i, entry in enumerate(fields.items(article.get("paragraphs"), f"{place}.paragraphs")):
        here = f"{place}.paragraphs[{i}]"
        yield from _paragraph(fields.mapping(entry, here), f"{here}.")


def _paragraph(paragraph: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for i, qa in enumerate(fields.items(paragraph.get("qas"), f"{prefix}qas")):
        place = f"{prefix}qas[{i}]"
        yield place, {**fields.mapping(qa, place), "context": paragraph.get("context")}
