"""The score of a phrase: an inner product of its vector and the question's.

    start·q_start + end·q_end + q_coherency·(c_start·c_end)         dense, as in DenSPI
    + the question's words in and around the phrase                 sparse, for the phrase
    + BM25                                                          sparse, for its passage

A phrase's sparse vector is its neighbouring tokens, weighted by distance. It stands in for the
learned one of Sparc (Lee et al., 2020), and needs nothing stored but the token ids.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

LONGEST = 20  # tokens in a phrase
VECTOR, COHERENCY = 128, 16
BARRED = -1e4

_REACH, _DECAYS = 20, (1.0, 3.0, 10.0)  # in tokens
_KERNELS = 1 + 2 * len(_DECAYS)  # at the boundary itself, and fading to the left and the right
_UNRELATED = 0.25  # the cosine below which two word embeddings do not match at all


class Text(NamedTuple):
    """Encoded passages, end to end. An axis of size 2 is start, then end."""

    vectors: Tensor  # (tokens, 2, VECTOR + COHERENCY)
    allowed: Tensor  # (tokens, 2) whether a phrase may start or end here
    ids: Tensor  # (tokens,)
    sentences: Tensor  # (tokens,) numbered within the passage
    passages: Tensor  # (tokens,) numbered from 0


class Queries(NamedTuple):
    vectors: Tensor  # (questions, 2, VECTOR)
    coherency: Tensor  # (questions,)
    ids: Tensor  # (questions, words)
    weights: Tensor  # (questions, words, 2 * _KERNELS + 2), zero for padding

    def one(self, row: int) -> "Queries":
        return Queries(*(field[row : row + 1] for field in self))


class Heads(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.token = nn.Linear(width, 2 * (VECTOR + COHERENCY))
        self.boundary = nn.Linear(width, 2)
        self.question = nn.Linear(width, 2 * VECTOR + 1)
        self.word = nn.Linear(width, 2 * _KERNELS + 2)
        distance = torch.arange(-_REACH, _REACH + 1)
        fades = [(s * distance > 0) * (-distance.abs() / d).exp() for s in (-1, 1) for d in _DECAYS]
        self.kernels = nn.Parameter(torch.stack([distance == 0, *fades]).repeat(2, 1, 1))
        self.length = nn.Parameter(-torch.arange(1.0, LONGEST + 1).log())
        self.bm25 = nn.Parameter(torch.tensor(0.5))
        with torch.no_grad():  # Equal projections keep the similarities that the model has learnt.
            own = self.token.weight.unflatten(0, (2, -1))[:, :VECTOR]
            self.question.weight[:-1] = own.flatten(0, 1)
            self.word.weight.zero_()

    def tokens(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """(tokens, width) to `Text.vectors`, and (tokens, 2) logits for being a boundary."""
        states = _normal(states)
        return self.token(states).unflatten(1, (2, -1)), self.boundary(states)

    def queries(self, states: list[Tensor], ids: list[Tensor]) -> Queries:
        """From each question's (words, width) states and (words,) token ids."""
        pooled = self.question(_normal(torch.stack([own.mean(0) for own in states])))
        weights = 0.2 * self.word(_normal(torch.cat(states)))
        return Queries(
            pooled[:, :-1].unflatten(1, (2, VECTOR)) * 2 / VECTOR**0.5,
            0.2 + 0.1 * pooled[:, -1],
            pad_sequence(ids, batch_first=True),
            pad_sequence(list(weights.split([len(own) for own in ids])), batch_first=True),
        )

    def forward(self, queries: Queries, text: Text, bm25: Tensor, embeddings: Tensor) -> Tensor:
        """(questions, tokens, LONGEST) the score of each phrase, by its start and its length.

        `bm25` is (questions, passages), and `embeddings` (vocabulary, width) has unit rows.
        """
        edges = dense_scores(queries, text) + self._word_scores(queries, text, embeddings)
        starts, ends = edges.masked_fill(~text.allowed.T, BARRED).unbind(1)
        starts = starts + self.bm25 * bm25[:, text.passages]
        opening, closing = text.vectors[..., VECTOR:].permute(1, 2, 0)
        coherency = (opening[..., None] * _ahead(closing, 0)).sum(0)
        overruns = _ahead(text.passages, -1) != text.passages[:, None]
        shape = queries.coherency[:, None, None] * coherency + (self.length + BARRED * overruns)
        scores: Tensor = starts[..., None] + _ahead(ends, 0) + shape
        return scores

    def _word_scores(self, queries: Queries, text: Text, embeddings: Tensor) -> Tensor:
        """(questions, 2, tokens) Words match by their embeddings, so "built" finds "build"."""
        cosines = embeddings[queries.ids] @ embeddings[text.ids].T  # (questions, words, tokens)
        matches = cosines.sub_(_UNRELATED).clamp_(min=0)
        channels = queries.weights[..., :-1].transpose(1, 2) @ matches

        places = torch.arange(len(text.ids)) + _REACH * text.passages  # gaps keep passages apart
        spread = channels.new_zeros(len(channels), 2 * _KERNELS, int(places[-1]) + 1)
        spread = spread.index_copy(2, places, channels[:, :-1])
        near = F.conv1d(spread, self.kernels, padding=_REACH, groups=2).index_select(2, places)

        so_far = channels[:, -1].cumsum(1)  # its end's less its start's is the sum over a phrase
        pairs = text.passages * len(text.ids) + text.sentences
        sentences = pairs.unique_consecutive(return_inverse=True)[1]
        present = matches.new_zeros(*matches.shape[:2], int(sentences[-1]) + 1)
        present.scatter_reduce_(2, sentences.expand_as(matches), matches, "amax")
        in_sentence = (queries.weights[..., -1:] * present).sum(1)[:, sentences]
        return near + torch.stack([in_sentence - so_far + channels[:, -1], so_far], 1)


def dense_scores(queries: Queries, text: Text) -> Tensor:
    """(questions, 2, tokens)"""
    return torch.einsum("qsv,tsv->qst", queries.vectors, text.vectors[..., :VECTOR])


def _ahead(values: Tensor, beyond: int) -> Tensor:
    """(…, tokens) to (…, tokens, LONGEST): each value, and those that follow it."""
    return F.pad(values, (0, LONGEST - 1), value=beyond).unfold(-1, LONGEST, 1)


def _normal(states: Tensor) -> Tensor:
    return F.layer_norm(states, states.shape[-1:])
