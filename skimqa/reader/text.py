"""Text to tokens, with each token's place in the caller's own string."""

import re
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from tokenizers import Tokenizer

from skimqa.engine.towers import Indices

# The tokenizer needs hundreds of bytes for each character that it is working on, so long texts go
# in pieces. No token spans a lone space or line break, or follows a Chinese full stop.
_PIECE_CHARACTERS = 8192
_PIECES_AT_ONCE = 128
_SAFE_CUT = re.compile(r"(?<=\S)(?: |\r?\n)(?=\S)|(?<=\u3002)(?=\w)")
_CACHED_CHARACTERS = 8_000_000


@dataclass(eq=False)
class Tokens:
    text: str
    ids: Indices  # (tokens,)
    offsets: Indices  # (tokens, 2) the characters of each token, end exclusive


class Template(NamedTuple):
    """The special tokens and segment ids that a tokenizer puts around a pair of texts."""

    opening: Indices
    between: Indices
    closing: Indices
    first_type: int
    later_types: Indices  # of the second text, then of each closing token

    @classmethod
    def of(cls, backend: Any, typed: bool) -> "Template":
        """`typed` says whether the tokenizer hands segment ids to the model."""
        pair = backend.encode("a", "a")
        first, second = (np.flatnonzero([s == i for s in pair.sequence_ids]) for i in (0, 1))
        ids, types = np.array(pair.ids), np.array(pair.type_ids) * typed
        specials = ids[: first[0]], ids[first[-1] + 1 : second[0]], ids[second[-1] + 1 :]
        return cls(*specials, types[first[0]], types[second[-1] :])

    def pair(self, first: Indices, second: Indices) -> tuple[Indices, Indices, range]:
        """Token ids, segment ids, and the place of `second`."""
        ids = np.concatenate([self.opening, first, self.between, second, self.closing])
        stop = len(ids) - len(self.closing)
        start = stop - len(second)
        types = np.full_like(ids, self.later_types[0])
        types[:start], types[stop:] = self.first_type, self.later_types[1:]
        return ids, types, range(start, stop)


class TextEncoder:
    """Uses a private copy of the tokenizer, and remembers recent texts."""

    def __init__(self, tokenizer: Any) -> None:
        backend = getattr(tokenizer, "backend_tokenizer", None)
        if backend is None:
            raise ValueError(
                f"{type(tokenizer).__name__} gives no character offsets. Use a fast tokenizer."
            )
        self.backend = Tokenizer.from_str(backend.to_str())
        self.typed = "token_type_ids" in tokenizer.model_input_names
        self.backend.no_truncation()
        self.backend.no_padding()
        self.backend.encode_special_tokens = True  # a literal "</s>" is text
        # A Unigram vocabulary matches its special tokens all the same.
        self._plain_ids = np.arange(max(self.backend.get_vocab().values()) + 1)
        if tokenizer.unk_token_id is not None:
            structural = (tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.pad_token_id)
            self._plain_ids[[i for i in structural if i is not None]] = tokenizer.unk_token_id
        self._recent: OrderedDict[str, Tokens] = OrderedDict()
        self._recent_characters = 0
        self._lock = threading.Lock()

    def encode_short(self, texts: list[str]) -> list[Indices]:
        """Token ids alone, not remembered: for questions."""
        return [self._ids(encoding) for encoding in self._encodings(texts)]

    def encode(self, texts: Iterable[str]) -> dict[str, Tokens]:
        wanted = dict.fromkeys(texts)
        with self._lock:
            found = {text: self._recent[text] for text in wanted if text in self._recent}
        new = [text for text in wanted if text not in found]
        short = [text for text in new if len(text) <= _PIECE_CHARACTERS]
        for text, encoding in zip(short, self._encodings(short), strict=True):
            found[text] = Tokens(text, self._ids(encoding), _offsets(encoding))
        for text in new:
            if text not in found:
                found[text] = self._encode_long(text)
        self._remember(found)
        return found

    def forget(self) -> None:
        with self._lock:
            self._recent.clear()
            self._recent_characters = 0

    def _encodings(self, texts: list[str]) -> Iterator[Any]:
        if len(texts) == 1:  # waking the tokenizer's threads costs more than one text does
            yield self.backend.encode(texts[0], add_special_tokens=False)
            return
        for first in range(0, len(texts), _PIECES_AT_ONCE):
            batch = texts[first : first + _PIECES_AT_ONCE]
            yield from self.backend.encode_batch(batch, add_special_tokens=False)

    def _ids(self, encoding: Any) -> Indices:
        return self._plain_ids[np.array(encoding.ids, np.int64)]

    def _encode_long(self, text: str) -> Tokens:
        cuts = [0]
        while match := _SAFE_CUT.search(text, cuts[-1] + _PIECE_CHARACTERS):
            cuts.append(match.start())
        pieces = [text[start:stop] for start, stop in pairwise([*cuts, len(text)])]
        ids, offsets = [], []
        for start, encoding in zip(cuts, self._encodings(pieces), strict=True):
            ids.append(self._ids(encoding))
            offsets.append(_offsets(encoding) + start)
        return Tokens(text, np.concatenate(ids), np.concatenate(offsets))

    def _remember(self, found: dict[str, Tokens]) -> None:
        with self._lock:
            for text, tokens in found.items():
                self._recent_characters += 0 if text in self._recent else len(text)
                self._recent[text] = tokens
                self._recent.move_to_end(text)
            while self._recent_characters > _CACHED_CHARACTERS and len(self._recent) > 1:
                self._recent_characters -= len(self._recent.popitem(last=False)[0])


def _offsets(encoding: Any) -> Indices:
    return np.fromiter(chain.from_iterable(encoding.offsets), np.int64).reshape(-1, 2)
