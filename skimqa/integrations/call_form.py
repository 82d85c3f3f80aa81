"""Stands in for the `question-answering` pipeline that transformers 5.3 removed."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

from skimqa import DEFAULT_MODEL
from skimqa.integrations.opening import open_reader
from skimqa.integrations.probabilities import likeliest_answers
from skimqa.reader import Answer, Reader
from skimqa.reader.windows import DEFAULT_STRIDE, DEFAULT_WINDOW

TASK = "question-answering"

_DEFAULTS = {
    "top_k": 1,
    "max_seq_len": None,
    "doc_stride": None,
    "max_answer_len": 15,
    "handle_impossible_answer": False,
    "align_to_words": True,
}
# The reader batches for itself, pads nothing, and never cuts a question.
_NEEDLESS = ("batch_size", "num_workers", "padding", "max_question_len", "framework", "use_fast")
_STREAMED_AT_ONCE = 128


def pipeline(
    task: Any = None, model: Any = None, *, tokenizer: Any = None, **options: Any
) -> "Pipeline":
    """`pipeline(model)` or `pipeline("question-answering", model=...)`; see docs/pipeline.md.

    `options` are transformers' loading options, `Reader`'s, and defaults for the call's keywords.
    """
    if task is not None and task != TASK:
        if model is not None:
            raise ValueError(f"skimqa.pipeline does {TASK!r} only, not {task!r}.")
        model = task
    defaults = _take_keywords(options)
    reader = open_reader(DEFAULT_MODEL if model is None else model, tokenizer, **options)
    return Pipeline(reader, defaults)


class Pipeline:
    """What `pipeline` returns. Several threads may call it at once."""

    task = TASK

    def __init__(self, reader: Reader, defaults: Mapping[str, Any] | None = None) -> None:
        self.reader, self.defaults = reader, {**_DEFAULTS, **(defaults or {})}
        self.model, self.tokenizer, self.device = reader.model, reader.tokenizer, reader.device
        self.save_pretrained = reader.save_pretrained
        self._answer([], **self.defaults)  # bad defaults fail here

    def __call__(self, *inputs: Any, **keywords: Any) -> Any:
        """For one example a dict, or with `top_k` above 1 a list. For several, a list of those."""
        chosen = self.defaults | _take_keywords(keywords)
        examples = _examples(inputs, keywords)
        if keywords:
            warnings.warn(f"Ignoring unknown keywords: {', '.join(keywords)}.", stacklevel=2)
        if isinstance(examples, Iterator):
            batches = iter(lambda: list(islice(examples, _STREAMED_AT_ONCE)), [])
            return (output for batch in batches for output in self._answer(batch, **chosen))
        outputs = self._answer(examples, **chosen)
        return outputs[0] if len(outputs) == 1 else outputs

    def _answer(
        self,
        examples: Iterable[Any],
        top_k: int,
        max_seq_len: int | None,
        doc_stride: int | None,
        max_answer_len: int,
        handle_impossible_answer: bool,
        align_to_words: bool,
    ) -> list[Any]:
        limits = DEFAULT_WINDOW, self.tokenizer.model_max_length, self.reader.encoder.max_tokens
        length = min(limits) if max_seq_len is None else max_seq_len
        if max_seq_len is not None or length < DEFAULT_WINDOW:  # else the skimmer may choose
            max_seq_len = length
            doc_stride = min(length // 2, DEFAULT_STRIDE) if doc_stride is None else doc_stride
        decode = partial(likeliest_answers, self.reader.jobs.text, align_to_words)
        reader = self.reader.variant(decode, max_seq_len, doc_stride, max_answer_len)
        results = reader.ask_many(
            map(_item, examples), top_k=top_k, allow_no_answer=handle_impossible_answer
        )
        outputs = [
            [
                {"score": a.score, "start": a.start, "end": a.end, "answer": a.text}
                for a in result.answers or [Answer("", 0.0, 0, 0, 0)]
            ]
            for result in results
        ]
        return outputs if top_k > 1 else [answers[0] for answers in outputs]


def _take_keywords(options: dict[str, Any]) -> dict[str, Any]:
    """Removes the call's keywords from `options`, and returns those that matter."""
    if "topk" in options:  # its earlier name
        options.setdefault("top_k", options.pop("topk"))
    taken = {name: options.pop(name, None) for name in (*_DEFAULTS, *_NEEDLESS)}
    return {name: taken[name] for name in _DEFAULTS if taken[name] is not None}


def _examples(inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Iterable[Any]:
    """Removes the examples from `keywords`, if that is where they are."""
    inputs += tuple(keywords.pop(name) for name in ("X", "data") if name in keywords)
    if len(inputs) == 1 and _is_many(inputs[0]) and "context" not in keywords:
        examples: Iterable[Any] = inputs[0]
        return examples
    if inputs and not (isinstance(inputs[0], str) or _is_many(inputs[0])):
        return inputs
    pair = [*inputs, *(keywords.pop(key) for key in ("question", "context") if key in keywords)]
    if len(pair) != 2:
        raise ValueError("Give a question and a context, or dicts with those two keys.")
    questions, contexts = pair
    if _is_many(questions):
        questions = list(questions)
        contexts = list(contexts) if _is_many(contexts) else [contexts] * len(questions)
    else:
        questions, contexts = [questions], [contexts]
    if len(questions) != len(contexts):
        raise ValueError(f"There are {len(questions)} questions and {len(contexts)} contexts.")
    return [{"question": q, "context": c} for q, c in zip(questions, contexts, strict=True)]


def _is_many(value: Any) -> bool:
    """A list, or such as a column of a data set or a data frame."""
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _item(example: Any) -> Any:
    if not isinstance(example, Mapping):
        return example  # for the reader to refuse
    question, context = example.get("question"), example.get("context")
    if isinstance(context, str) and context.isspace():  # this always gave an empty answer
        return {"question": question, "passages": []}
    return {"question": question, "context": context}
