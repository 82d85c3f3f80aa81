"""Bi-encoders: a text to one vector."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import torch
from tqdm.auto import tqdm

from skimqa.data import Passage
from skimqa.data.extras import optional
from skimqa.engine import Encoder, Runner, Tower
from skimqa.engine.families.layouts import family_of
from skimqa.engine.precision import resolve_device
from skimqa.reader.loading import load_tokenizer
from skimqa.search.hits import Floats
from skimqa.search.states import state_runner, states_of, weight_bytes

_BATCH, _PROBE = 32, "Who built the mill by the river in 1837?"


class Stamp(msgspec.Struct):
    """A model's name, and what it made of one sentence. That shows any change that matters."""

    name: str
    probe: list[float]


class Embedder:
    """A sentence-transformers model, any encoder with mean pooling, or one half of DPR."""

    def __init__(self, name: str, device: str | None = None) -> None:
        from transformers import AutoConfig

        self.name = str(Path(name).resolve()) if Path(name).is_dir() else name
        self.device, config = resolve_device(device), AutoConfig.from_pretrained(name)
        if config.model_type == "dpr":
            self.model, self.encode = _dpr(name, config, self.device)
        else:
            self.model, self.encode = _sentence_transformer(name, self.device)

    def questions(self, questions: Sequence[str], show_progress_bar: bool = False) -> Floats:
        """(questions, width)"""
        return self._vectors([Passage(text) for text in questions], True, show_progress_bar)

    def passages(self, passages: Sequence[Passage], show_progress_bar: bool = False) -> Floats:
        """(passages, width) Text beyond the model's limit is not seen."""
        return self._vectors(passages, False, show_progress_bar)

    @property
    def nbytes(self) -> int:
        return weight_bytes(self.model)

    def stamp(self) -> Stamp:
        return Stamp(self.name, self.questions([_PROBE])[0].tolist())

    @classmethod
    def from_stamp(cls, stamp: Stamp, device: str | None) -> Self:
        embedder = cls(stamp.name, device)
        now, then = np.array(embedder.stamp().probe), np.array(stamp.probe)
        # Another precision moves a vector by about 1% of its length.
        if now.shape != then.shape or np.linalg.norm(now - then) > 0.05 * np.linalg.norm(then):
            raise ValueError(
                f"The encoder {stamp.name} has changed since the index was built. Build it again."
            )
        return embedder

    def _vectors(self, items: Sequence[Passage], asking: bool, show_progress_bar: bool) -> Floats:
        parts = []
        with tqdm(total=len(items), unit="text", disable=not show_progress_bar) as bar:
            for first in range(0, len(items), _BATCH):
                batch = [items[i] for i in range(first, min(first + _BATCH, len(items)))]
                with torch.inference_mode():
                    parts.append(self.encode(batch, asking).float().cpu().numpy())
                bar.update(len(batch))
        return np.concatenate(parts)


def _sentence_transformer(name: str, device: torch.device) -> tuple[Any, Any]:
    library = optional("sentence_transformers", "search", "A dense index")
    model = library.SentenceTransformer(name, device=str(device))
    if model.similarity_fn_name not in ("cosine", "dot"):
        raise ValueError(f"{name} compares by {model.similarity_fn_name}, not by inner product.")
    _use_packed_runner(model.transformers_model, device)

    def encode(items: list[Passage], asking: bool) -> Any:
        texts = [f"{item.title}\n{item.text}" if item.title else item.text for item in items]
        return (model.encode_query if asking else model.encode_document)(
            texts,
            batch_size=len(texts),
            convert_to_tensor=True,
            normalize_embeddings=model.similarity_fn_name == "cosine",
            show_progress_bar=False,
        )

    return model, encode


def _dpr(name: str, config: Any, device: torch.device) -> tuple[Any, Any]:
    import transformers

    # AutoModel would load a context encoder's checkpoint as an untrained question encoder.
    asks = "DPRQuestionEncoder" in (config.architectures or ())
    kind = transformers.DPRQuestionEncoder if asks else transformers.DPRContextEncoder
    model: Any = kind.from_pretrained(name)
    tokenizer, limit = load_tokenizer(name), min(256, config.max_position_embeddings)
    _use_packed_runner(model.to(device).base_model.bert_model, device)

    def encode(items: list[Passage], asking: bool) -> Any:
        texts = [item.text if asking else (item.title or "", item.text) for item in items]
        batch = tokenizer(texts, padding=True, truncation=True, max_length=limit)
        return model(**batch.convert_to_tensors("pt").to(device)).pooler_output

    return model, encode


def _use_packed_runner(base: Any, device: torch.device) -> None:
    """For the families that it knows. Tokenising, prompts and pooling stay the library's."""
    if base is not None and family_of(base.config) and (view := Encoder(base, True)).is_plain:
        base.forward = partial(_packed_forward, state_runner(view, device))


def _packed_forward(
    runner: Runner, input_ids: Any, attention_mask: Any, token_type_ids: Any = None, **_: Any
) -> Any:
    from transformers.modeling_outputs import BaseModelOutputWithPooling

    real = attention_mask.bool()
    types = torch.zeros_like(input_ids) if token_type_ids is None else token_type_ids
    rows = zip(*(part.cpu().numpy() for part in (input_ids, types, real)), strict=True)
    towers = [Tower(ids[mask], kinds[mask], range(0)) for ids, kinds, mask in rows]
    states = torch.cat(states_of(runner, towers)).to(real.device)
    padded: Any = states.new_zeros(*real.shape, states.shape[1]).index_put((real,), states)
    return BaseModelOutputWithPooling(last_hidden_state=padded)
