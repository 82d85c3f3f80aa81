"""A graph network over each candidate's subgraph, after GreaseLM (Zhang et al., 2022)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from skimqa.choice.heads import row_flops
from skimqa.choice.knowledge import ROLES, Subgraph
from skimqa.reader.text import TextEncoder

WIDTH, ROUNDS = 64, 2


@dataclass
class Graphs:
    """Many candidates' subgraphs as one."""

    nodes: torch.Tensor  # (nodes, WIDTH)
    edges: torch.Tensor  # (3, edges) sources, targets and kinds
    roots: torch.Tensor  # (candidates,) the nodes that stand for the text

    @property
    def summary(self) -> torch.Tensor:
        """(candidates, WIDTH)"""
        return self.nodes[self.roots]


class GraphNetwork(nn.Module):
    def __init__(self, edge_kinds: int, word_width: int, text_width: int, interacts: bool) -> None:
        super().__init__()
        self.concept, self.role = nn.Linear(word_width, WIDTH), nn.Embedding(len(ROLES), WIDTH)
        self.rounds: Any = nn.ModuleList(
            _Round(edge_kinds, text_width, interacts) for _ in range(ROUNDS)
        )

    def start(self, subgraphs: list[Subgraph], text: TextEncoder, words: torch.Tensor) -> Graphs:
        """A concept starts as the mean of its tokens' rows in `words`, the encoder's own table."""

        def tensor(values: object) -> torch.Tensor:
            return torch.from_numpy(np.array(values, np.int64)).to(self.role.weight.device)

        phrases = [phrase for subgraph in subgraphs for phrase in subgraph.phrases]
        tokens = text.encode(phrases)
        ids = [tokens[phrase].ids for phrase in phrases]
        offsets = tensor(np.cumsum([0, *map(len, ids[:-1])])).to(words.device)
        means = F.embedding_bag(tensor(np.concatenate(ids)).to(words.device), words, offsets)
        nodes = self.concept(F.layer_norm(means.to(self.role.weight), means.shape[1:]))
        nodes = nodes + self.role(tensor([role for own in subgraphs for role in own.roles]))
        roots = np.cumsum([0, *(len(own.roles) for own in subgraphs[:-1])]).tolist()
        edges = [
            (root + source, root + target, kind)
            for root, own in zip(roots, subgraphs, strict=True)
            for source, target, kind in own.edges
        ]
        return Graphs(nodes, tensor(edges).view(-1, 3).T, tensor(roots))

    def flops(self, subgraph: Subgraph) -> int:
        each_node = row_flops(self.concept, *(m for r in self.rounds for m in (r.send, r.update)))
        return row_flops(self) + each_node * (len(subgraph.roles) - 1)


class _Round(nn.Module):
    def __init__(self, edge_kinds: int, text_width: int, interacts: bool) -> None:
        super().__init__()
        self.listen, self.kind = nn.Linear(text_width, WIDTH), nn.Embedding(edge_kinds, WIDTH)
        self.send, self.update = nn.Linear(WIDTH, WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        if interacts:
            self.reply = nn.Linear(WIDTH, text_width, bias=False)
            nn.init.zeros_(self.reply.weight)  # the encoder starts undisturbed

    def forward(self, graphs: Graphs, texts: torch.Tensor) -> None:
        """The roots hear `texts`, (candidates, text width); then all hear their neighbours."""
        nodes = graphs.nodes.index_add(0, graphs.roots, self.listen(texts))
        sources, targets, kinds = graphs.edges
        messages = (self.send(nodes).index_select(0, sources) + self.kind(kinds)).relu()
        counts = targets.bincount(minlength=len(nodes)).clamp(min=1)
        heard = torch.zeros_like(nodes).index_add(0, targets, messages) / counts[:, None].sqrt()
        update = F.gelu(self.update(torch.cat([nodes, heard], 1)))
        graphs.nodes = F.layer_norm(nodes + update, (WIDTH,))
