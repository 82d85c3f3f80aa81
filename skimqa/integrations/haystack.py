"""Stands in for Haystack's `TransformersExtractiveReader`."""

import inspect
import math
import os
import threading
from functools import partial
from typing import Any

from skimqa import DEFAULT_MAX_LOSS, DEFAULT_MODEL
from skimqa.engine.checks import check_count
from skimqa.integrations.opening import open_reader
from skimqa.integrations.overlaps import candidates, pruned
from skimqa.reader import Answer, Reader

try:
    from haystack import Document, ExtractedAnswer, component, default_from_dict, default_to_dict
    from haystack.utils import ComponentDevice, Secret
except ImportError as error:
    raise ImportError("This needs Haystack: pip install 'skimqa[haystack]'") from error

_TOKEN = Secret.from_env_var(["HF_API_TOKEN", "HF_TOKEN"], strict=False)
_LOADING = threading.Lock()


@component
class SkimReader:
    """Extracts answers from documents. docs/pipeline.md describes the options."""

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        device: ComponentDevice | None = None,
        token: Secret | None = _TOKEN,
        top_k: int = 20,
        score_threshold: float | None = None,
        max_seq_length: int | None = None,
        stride: int | None = None,
        max_batch_size: int | None = None,
        answers_per_seq: int | None = None,
        no_answer: bool = True,
        calibration_factor: float = 0.1,
        overlap_threshold: float | None = 0.01,
        model_kwargs: dict[str, Any] | None = None,
        *,
        skim: bool | str | os.PathLike[str] = True,
        max_loss: float = DEFAULT_MAX_LOSS,
        precision: str = "auto",
        max_answer_len: int = 30,
    ) -> None:
        self.model, self.device, self.token = os.fspath(model), device, token
        self.top_k, self.score_threshold, self.no_answer = top_k, score_threshold, no_answer
        self.max_seq_length, self.stride = max_seq_length, stride
        self.max_batch_size, self.answers_per_seq = max_batch_size, answers_per_seq
        self.calibration_factor, self.overlap_threshold = calibration_factor, overlap_threshold
        self.model_kwargs = {
            name: str(value) if name in ("dtype", "torch_dtype") else value  # so that it saves
            for name, value in (model_kwargs or {}).items()
        }
        self.skim = skim if isinstance(skim, bool) else os.fspath(skim)
        self.max_loss, self.precision, self.max_answer_len = max_loss, precision, max_answer_len
        self.reader: Reader | None = None

    def to_dict(self) -> dict[str, Any]:
        names = inspect.signature(type(self).__init__).parameters.keys() - {"self"}
        return default_to_dict(self, **{name: getattr(self, name) for name in sorted(names)})

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "SkimReader":
        return default_from_dict(cls, data)

    def warm_up(self) -> None:
        """Loads the model, once."""
        with _LOADING:
            self.reader = self.reader or open_reader(
                self.model,
                model_kwargs=self.model_kwargs,
                device=self.device.to_torch() if self.device else None,
                token=self.token.resolve_value() if self.token else None,
                skim=self.skim,
                max_loss=self.max_loss,
                **({} if self.precision == "auto" else {"precision": self.precision}),
            )

    @component.output_types(answers=list[ExtractedAnswer])
    def run(
        self,
        query: str,
        documents: list[Document],
        top_k: int | None = None,
        score_threshold: float | None = None,
        max_seq_length: int | None = None,
        stride: int | None = None,
        max_batch_size: int | None = None,
        answers_per_seq: int | None = None,
        no_answer: bool | None = None,
        overlap_threshold: float | None = None,
    ) -> dict[str, Any]:
        """Answers, best first. An override of None or 0 leaves the component's own value."""
        self.warm_up()
        assert self.reader is not None
        if not documents:
            return {"answers": []}
        top_k, each = top_k or self.top_k, answers_per_seq or self.answers_per_seq or 20
        check_count("answers_per_seq", each, 1)
        reader = self.reader.variant(
            partial(candidates, each, self.calibration_factor),
            max_seq_length or self.max_seq_length,
            stride or self.stride,
            self.max_answer_len,
        )
        found = reader.ask(query, passages=list(map(_passage, documents)), top_k=top_k).answers
        ids = [document.id for document in documents]
        kept = pruned(found, ids, top_k, overlap_threshold or self.overlap_threshold)
        answers = [_extracted(query, answer, documents[answer.place()[2]]) for answer in kept]
        if self.no_answer if no_answer is None else no_answer:
            doubt = math.prod(1 - answer.score for answer in answers)
            answers.append(ExtractedAnswer(query=query, score=doubt, meta={}))
        least = score_threshold or self.score_threshold or 0
        answers.sort(key=lambda answer: -answer.score)
        return {"answers": [answer for answer in answers if answer.score >= least]}


def _passage(document: Document) -> dict[str, Any]:
    title, score = document.meta.get("title"), document.score
    return {
        "text": document.content or "",
        "title": title if isinstance(title, str) else None,
        "score": score if score is not None and math.isfinite(score) else None,
    }


def _extracted(query: str, answer: Answer, document: Document) -> ExtractedAnswer:
    meta, page = {}, document.meta.get("page_number")
    if isinstance(page, int) and document.content:
        meta["answer_page_number"] = page + document.content.count("\f", 0, answer.start)
    place = ExtractedAnswer.Span(*answer.place()[:2])
    return ExtractedAnswer(
        query, answer.score, answer.text, document, document_offset=place, meta=meta
    )
