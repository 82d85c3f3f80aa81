"""The forward pass that training and reading share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import nn

from skimqa.choice import graph
from skimqa.choice.design import Design
from skimqa.choice.encodings import ChoiceTower, Question
from skimqa.choice.heads import Gate, Pooling, Scorer, Spans, row_flops
from skimqa.choice.knowledge import Knowledge
from skimqa.engine import Encoder, Pack, Policy, Runner, Shape, Tower
from skimqa.engine.policy import after_layer
from skimqa.reader.text import TextEncoder

_KEEP_ALL = Policy()


class Scoring(Protocol):
    def __call__(self, questions: list[Question], runner: Runner) -> torch.Tensor:
        """(candidates,) logits, one question after another. Charges the towers for the work."""


class Heads(nn.Module):
    """Every weight that is added to the encoder."""

    def __init__(self, encoder: Encoder, design: Design, knowledge: Knowledge | None) -> None:
        super().__init__()
        shape = encoder.shape
        if design.interaction and not (knowledge and shape.depth >= graph.ROUNDS):
            raise ValueError(f"interaction needs a graph, and {graph.ROUNDS} layers or more.")
        self.design, self.knowledge = design, knowledge
        self.pooling = Pooling(design.pooling, shape)
        self.gate = Gate(shape) if design.gate else None
        self.scorer = Scorer(shape.width, graph.WIDTH if knowledge else 0)
        words = encoder.model.get_input_embeddings().embedding_dim
        self.graph = knowledge and graph.GraphNetwork(
            knowledge.edge_kinds, words, shape.width, design.interaction
        )


@dataclass
class Network:
    encoder: Encoder
    heads: Heads
    text: TextEncoder

    def __call__(self, questions: list[Question], runner: Runner) -> torch.Tensor:
        heads, design, depth = self.heads, self.heads.design, self.encoder.shape.depth
        towers = [tower for question in questions for tower in question.towers]
        asked, offered = self._spans(questions)
        graphs, rounds = self._graphs(questions)

        def exchange(pack: Pack) -> None:
            """Before each top layer, a round of the graph hears its candidate and answers it."""
            if graphs and design.interaction and depth - pack.height <= len(rounds):
                one_round = rounds.pop(0)
                one_round(graphs, offered.reduce(offered.within(pack.hidden), "mean"))
                reply = one_round.reply(graphs.summary).to(pack.hidden)[offered.owners]
                pack.hidden = pack.hidden.index_add(0, offered.rows, reply)

        apart = round(design.apart * depth) if design.encoding == "blind" else 0
        layers = list(climb(runner, towers, apart, exchange))
        question, own = heads.pooling(layers, asked), heads.pooling(layers, offered)
        if len(question) < len(own):  # one tower holds all of a question's candidates
            question = question[self._owners(questions)]
        for one_round in rounds:
            one_round(graphs, own)
        if heads.gate:
            own = heads.gate(question, own, slots(questions).to(own.device))
        self._charge(questions)
        scores: torch.Tensor = heads.scorer(question, own, *([graphs.summary] if graphs else []))
        return scores

    @property
    def device(self) -> torch.device:
        return self.heads.scorer.likeness.weight.device

    def _owners(self, questions: list[Question]) -> torch.Tensor:
        return slots(questions).nonzero()[:, 0].to(self.device)

    def _spans(self, questions: list[Question]) -> tuple[Spans, Spans]:
        """The rows of each tower's question, and of each candidate. Neither holds a separator."""
        towers = [tower for question in questions for tower in question.towers]
        starts = np.cumsum([0, *(len(tower.ids) for tower in towers[:-1])]).tolist()
        placed = list(zip(starts, towers, strict=True))
        by_first = self.heads.design.pooling in ("first", "layerwise")  # which is <s>
        asked = [(at, range(1) if by_first else tower.context) for at, tower in placed]
        offered = [(at, span) for at, tower in placed for span in tower.scored]

        def spans(own: list[tuple[int, range]]) -> Spans:
            return Spans.of([at + s.start for at, s in own], [len(s) for _, s in own], self.device)

        return spans(asked), spans(offered)

    def _graphs(self, questions: list[Question]) -> tuple[graph.Graphs | None, list[Any]]:
        network, knowledge, subgraphs = self.heads.graph, self.heads.knowledge, []
        if not (network and knowledge):
            return None, []
        for question in questions:
            subgraphs += (
                own := knowledge.subgraphs(question.record.question, question.record.choices)
            )
            question.head_flops += sum(map(network.flops, own))
        words = self.encoder.model.get_input_embeddings().weight.detach()
        return network.start(subgraphs, self.text, words), list(network.rounds)

    def _charge(self, questions: list[Question]) -> None:
        gate, width = self.heads.gate, self.encoder.shape.width
        each_word = row_flops(self.heads.pooling)
        each_choice = row_flops(self.heads.scorer) + (row_flops(gate) if gate else 0)
        for question in questions:
            count = len(question.pairs)
            attention = 4 * count**2 * width if gate else 0
            words = sum(len(span) for t in question.towers for span in (t.context, *t.scored))
            question.head_flops += words * each_word + count * each_choice + attention


def climb(
    runner: Runner,
    towers: list[ChoiceTower],
    apart: int = 0,
    before_layer: Callable[[Pack], None] | None = None,
) -> Iterator[torch.Tensor]:
    """Yield each layer's output, (tokens, width).

    The first `apart` layers see the same rows cut into pieces, so that no attention mask is needed.
    """
    whole: list[Tower] = [*towers]
    pieces = [tower.pieces() for tower in towers] if apart else []
    pack = Pack([piece for own in pieces for piece in own] or whole, runner.embed(whole))
    pack.charge(map(runner.shape.embedding_flops, pack.lengths))
    for height in range(1, runner.shape.depth + 1):
        if before_layer:
            before_layer(pack)
        runner.layer(pack, False)
        yield after_layer(pack, _KEEP_ALL, runner.shape).hidden
        if height == apart:
            for tower, own in zip(towers, pieces, strict=True):
                tower.history, tower.flops = [tower.positions] * height, sum(p.flops for p in own)
            pack = Pack(whole, pack.hidden)


def slots(questions: list[Question]) -> torch.Tensor:
    """(questions, most candidates) True where a question has a candidate."""
    counts = torch.tensor([len(question.pairs) for question in questions])
    return torch.arange(int(counts.max())) < counts[:, None]


def logits_of(scoring: Scoring, questions: list[Question], runner: Runner) -> torch.Tensor:
    """(questions, most candidates), with minus infinity where there is none."""
    order = sorted(range(len(questions)), key=lambda index: len(questions[index].towers[0].ids))
    ranked = [questions[index] for index in order]  # like lengths side by side, since some pad
    filled = np.cumsum([question.tokens for question in ranked])
    packs = (filled - 1) * max(1, round(filled[-1] / runner.pack_tokens)) // filled[-1]
    groups = [[ranked[i] for i in np.flatnonzero(packs == pack)] for pack in np.unique(packs)]
    scores = torch.cat([scoring(group, runner) for group in groups]).float()
    real = slots(ranked).to(scores.device)
    logits = scores.new_full(real.shape, -torch.inf).masked_scatter(real, scores)
    return logits[np.argsort(order)]


def encoder_flops(shape: Shape, tokens: int) -> int:
    return shape.embedding_flops(tokens) + shape.depth * shape.layer_flops(tokens)
