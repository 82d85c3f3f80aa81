"""A phrase encoder: someone else's base model, with an adapter and heads of our own."""

import os
from functools import cached_property
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from skimqa.engine import Encoder, Runner, Tower
from skimqa.engine.adapter import Adapter
from skimqa.engine.precision import resolve_device
from skimqa.engine.towers import Indices
from skimqa.reader.fingerprint import fingerprint
from skimqa.reader.loading import load_tokenizer
from skimqa.reader.skimmer import write_atomically
from skimqa.reader.text import TextEncoder, Tokens
from skimqa.reader.windows import Window
from skimqa.search.cutting import SENTENCE_END
from skimqa.search.phrases.scores import Heads, Queries
from skimqa.search.states import state_runner, states_of

SHIPPED = Path(__file__).parent / "shipped"
DESCRIPTION, _WEIGHTS = "phrase-encoder.json", "phrase-encoder.safetensors"
_FORMAT_VERSION, _RANK, _WINDOW = 1, 16, 384


class _Description(msgspec.Struct):
    format_version: int
    base_model: str
    fingerprint: list[str]


class PhraseEncoder:
    """Untrained, unless it comes from `from_pretrained` or `train_phrases`."""

    def __init__(self, base_model: str, device: str | None = None) -> None:
        from transformers import AutoModel

        self.base_model = (
            str(Path(base_model).resolve()) if Path(base_model).is_dir() else base_model
        )
        self.device = resolve_device(device)
        base = AutoModel.from_pretrained(base_model, dtype=torch.float32, trust_remote_code=False)
        self.view = Encoder(base.requires_grad_(False), headless=True)
        self.tokenizer = load_tokenizer(base_model)
        if not self.view.is_plain:
            raise ValueError(f"{base_model} has layers that the packed runner does not compute.")
        self.text, self.fingerprint = TextEncoder(self.tokenizer), fingerprint(self.view)
        linears = [
            part for parts in self.view.parts for part in parts if isinstance(part, nn.Linear)
        ]
        self.adapter = Adapter.fresh(self.view.model, linears, _RANK)
        self.heads = Heads(self.view.shape.width)
        self.trained = nn.ModuleDict({"adapter": self.adapter.updates, "heads": self.heads})
        table = base.get_input_embeddings().weight
        self.embeddings = F.normalize(table - table.mean(0))

    @classmethod
    def from_pretrained(
        cls, folder: str | os.PathLike[str] = SHIPPED, device: str | None = None
    ) -> Self:
        path = Path(folder, DESCRIPTION)
        if not path.is_file():
            raise FileNotFoundError(
                f"No phrase encoder in {os.fspath(folder)}. `skimqa train-phrases` makes one."
            )
        try:
            about = msgspec.json.decode(path.read_bytes(), type=_Description)
            state = safetensors.torch.load(Path(folder, _WEIGHTS).read_bytes())
        except (msgspec.DecodeError, safetensors.SafetensorError) as error:
            raise ValueError(f"The phrase encoder in {path.parent} is damaged: {error}") from None
        if about.format_version != _FORMAT_VERSION:
            raise ValueError(f"{path} has format_version {about.format_version}. Upgrade skimqa.")
        encoder = cls(about.base_model, device)
        if set(about.fingerprint).isdisjoint(encoder.fingerprint):
            raise ValueError(
                f"The weights of {about.base_model} have changed since the phrase encoder in "
                f"{path.parent} was trained."
            )
        encoder.trained.requires_grad_(False).load_state_dict(state)
        return encoder

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        state = {name: weight.half() for name, weight in self.trained.state_dict().items()}
        about = _Description(_FORMAT_VERSION, self.base_model, self.fingerprint)
        write_atomically(Path(folder, _WEIGHTS), safetensors.torch.save(state))
        write_atomically(Path(folder, DESCRIPTION), msgspec.json.format(msgspec.json.encode(about)))

    @cached_property
    def runner(self) -> Runner:
        return state_runner(self.adapter.merged(self.view), self.device)

    def windows(self, source: Tokens) -> list[Window]:
        """They hold each token once."""
        size = min(_WINDOW, self.view.max_tokens) - 2
        firsts = range(0, len(source.ids), size)
        towers = {first: self._tower(source.ids[first : first + size]) for first in firsts}
        return [Window(t.ids, t.types, t.context, 0, source, first) for first, t in towers.items()]

    def tokens(self, windows: list[Window], runner: Runner) -> tuple[Tensor, Tensor]:
        """`Heads.tokens` for the text of these windows, end to end."""
        return self.heads.tokens(torch.cat([own[1:-1] for own in states_of(runner, [*windows])]))

    def queries(self, questions: list[str], runner: Runner) -> Queries:
        size = min(_WINDOW, self.view.max_tokens) - 2
        towers = [self._tower(ids[:size]) for ids in self.text.encode_short(questions)]
        ids = [torch.from_numpy(tower.ids) for tower in towers]
        return self.heads.queries(states_of(runner, towers), ids)

    def _tower(self, text: Indices) -> Tower:
        ids = np.concatenate([[self.tokenizer.cls_token_id], text, [self.tokenizer.sep_token_id]])
        return Tower(ids, np.zeros_like(ids), range(1, len(ids) - 1))


def sentences_of(source: Tokens) -> Indices:
    """(tokens,) the number of each token's sentence."""
    ends = [match.end() for match in SENTENCE_END.finditer(source.text)]
    return np.searchsorted(ends, source.offsets[:, 0], "right")
