"""A knowledge graph, and the part of it that joins a question to one candidate."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from bm25s.stopwords import STOPWORDS_EN_PLUS

from skimqa.data.tuples import Fact
from skimqa.search.terms import Terms

ROLES = CONTEXT, ASKED, OFFERED, SHARED, BRIDGE = range(5)
_MOST_OF_A_ROLE, _LONGEST_MENTION = 8, 4
_TERMS = Terms("english", frozenset(STOPWORDS_EN_PLUS))


class Subgraph(NamedTuple):
    """Node 0 stands for the text, and is linked to all the others."""

    phrases: list[str]  # (nodes,)
    roles: list[int]  # (nodes,)
    edges: list[tuple[int, int, int]]  # source, target, kind


class Knowledge:
    """Phrases with the same stems, less stop words, are one concept."""

    def __init__(self, facts: Iterable[Fact]) -> None:
        self.facts = list(facts)
        self.phrases: dict[str, str] = {}
        # For each concept, its neighbours, and the kinds of the edges that lead to them
        self.links: dict[str, dict[str, list[int]]] = defaultdict(dict)
        kinds: dict[str, int] = {}

        @cache
        def concept(phrase: str) -> str:
            stems = " ".join(_TERMS.of(phrase))
            self.phrases.setdefault(stems, phrase.replace("_", " "))
            return stems

        for relation, *ends in self.facts:
            head, tail = map(concept, ends)
            kind = kinds.setdefault(relation, 2 * (len(ROLES) + len(kinds)))
            if head and tail and head != tail and kind not in self.links[head].get(tail, ()):
                self.links[head].setdefault(tail, []).append(kind)
                self.links[tail].setdefault(head, []).append(kind + 1)
        if not self.links:
            raise ValueError("The knowledge graph has no tuple that links two concepts.")
        self.edge_kinds = 2 * (len(ROLES) + len(kinds))

    def subgraphs(self, question: str, choices: Iterable[str]) -> list[Subgraph]:
        """The concepts that each text mentions, and those on two-step paths between them."""
        asked, made = self._mentions(question), []
        for offered in map(self._mentions, choices):
            roles = dict.fromkeys(asked, ASKED)
            roles |= {concept: SHARED if concept in roles else OFFERED for concept in offered}
            pairs = [
                (self.links[a].keys(), self.links[b].keys())
                for a in asked
                for b in offered
                if a != b
            ]
            bridges = set().union(*(one & other for one, other in pairs)) - roles.keys()
            made.append(self._subgraph(roles | dict.fromkeys(self._rarest(bridges), BRIDGE)))
        return made

    def _mentions(self, text: str) -> list[str]:
        stems, lengths = _TERMS.of(text), range(1, _LONGEST_MENTION + 1)
        runs = {" ".join(stems[at : at + length]) for at in range(len(stems)) for length in lengths}
        return self._rarest(runs & self.links.keys())

    def _rarest(self, concepts: Iterable[str]) -> list[str]:
        """A concept that is linked to everything says little."""
        return sorted(concepts, key=lambda c: (len(self.links[c]), c))[:_MOST_OF_A_ROLE]

    def _subgraph(self, roles: dict[str, int]) -> Subgraph:
        nodes, edges = {concept: node for node, concept in enumerate(roles, 1)}, []
        for concept, node in nodes.items():
            edges += [(0, node, 2 * roles[concept]), (node, 0, 2 * roles[concept] + 1)]
            links = self.links[concept]
            edges += [
                (node, to, kind) for other, to in nodes.items() for kind in links.get(other, ())
            ]
        return Subgraph(
            ["", *map(self.phrases.__getitem__, roles)], [CONTEXT, *roles.values()], edges
        )
