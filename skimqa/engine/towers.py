"""Towers, packs of them, and the one compaction that every runner uses."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

import numpy as np
import torch
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]
Floats = NDArray[np.float32]


@dataclass(eq=False)
class Tower:
    """A window or passage with its question, and the layers computed on it so far."""

    ids: Indices  # (tokens,)
    types: Indices  # (tokens,) segment ids
    context: range  # the tokens that can hold the answer

    positions: Indices = field(init=False)  # (live,) original indices of the tokens still read
    hidden: torch.Tensor | None = field(default=None, init=False)  # (live, width) while it grows
    output: torch.Tensor | None = field(default=None, init=False)  # (live, …) once it is complete
    history: list[Indices] = field(default_factory=list, init=False)  # `positions` at each layer
    flops: int = field(default=0, init=False)
    uses_kernels: bool = field(default=False, init=False)  # its runner does, so its heads may too

    def __post_init__(self) -> None:
        self.positions = np.arange(len(self.ids))

    @property
    def height(self) -> int:
        return len(self.history)

    @property
    def growing(self) -> bool:
        """False once it is complete, or a policy has dropped all of its tokens."""
        return self.output is None and len(self.positions) > 0

    def depths(self) -> Indices:
        """(tokens,) the number of layers that read each token."""
        return np.bincount(
            np.concatenate([self.positions[:0], *self.history]), minlength=len(self.ids)
        )


@dataclass(eq=False)
class Pack:
    """The live tokens of towers of one height, end to end with no padding."""

    towers: list[Tower]
    hidden: torch.Tensor  # (tokens, width)
    # The last layer's attention inputs, each (tokens, heads, head size), if the policy asked.
    queries_keys: tuple[torch.Tensor, torch.Tensor] | None = None

    @classmethod
    def of(cls, towers: list[Tower]) -> Pack:
        """The pack of towers that are waiting with their hidden states."""
        states = [tower.hidden for tower in towers if tower.hidden is not None]
        return cls(towers, torch.cat(states) if len(states) > 1 else states[0])

    @property
    def height(self) -> int:
        return self.towers[0].height

    @cached_property
    def lengths(self) -> list[int]:
        return [len(tower.positions) for tower in self.towers]

    @cached_property
    def bounds(self) -> Indices:
        """(towers + 1,) tower i holds the rows bounds[i]:bounds[i + 1]."""
        return np.array([0, *accumulate(self.lengths)])

    @cached_property
    def owners(self) -> Indices:
        """(tokens,) the index of each token's tower."""
        return np.arange(len(self.towers)).repeat(self.lengths)

    @cached_property
    def ids(self) -> Indices:
        """(tokens,)"""
        return np.concatenate([tower.ids[tower.positions] for tower in self.towers], dtype=np.int64)

    @cached_property
    def positions(self) -> Indices:
        """(tokens,) each token's original index in its tower."""
        return np.concatenate([tower.positions for tower in self.towers])

    @cached_property
    def context_edges(self) -> Indices:
        """(tokens, 2) where the context of each token's tower starts and stops."""
        edges = [(tower.context.start, tower.context.stop) for tower in self.towers]
        return np.array(edges).repeat(self.lengths, 0)

    @cached_property
    def in_context(self) -> Mask:
        """(tokens,) False for the question and the special tokens."""
        edges = self.context_edges
        return (self.positions >= edges[:, 0]) & (self.positions < edges[:, 1])

    @cached_property
    def slots(self) -> torch.Tensor:
        """(towers, longest) True where the padded form holds a token."""
        lengths = np.array(self.lengths)
        return self.tensor(np.arange(lengths.max()) < lengths[:, None])

    def tensor(self, array: NDArray[np.generic]) -> torch.Tensor:
        if self.hidden.is_cuda:  # from ordinary memory, a copy would wait for all queued work
            return torch.from_numpy(array).pin_memory().to(self.hidden.device, non_blocking=True)
        return torch.from_numpy(array).to(self.hidden.device)

    @cached_property
    def device_bounds(self) -> torch.Tensor:
        """`bounds` as flash attention takes them."""
        return self.tensor(self.bounds.astype(np.int32))

    def padded(self, rows: torch.Tensor) -> torch.Tensor:
        """(tokens, …) to (towers, longest, …), filled with zeros."""
        out = rows.new_zeros(self.slots.numel(), *rows.shape[1:])
        return out.index_copy(0, self._padded_rows, rows).view(*self.slots.shape, *rows.shape[1:])

    def unpadded(self, batch: torch.Tensor) -> torch.Tensor:
        """(towers, longest, …) to (tokens, …)."""
        return batch.flatten(0, 1).index_select(0, self._padded_rows)

    @cached_property
    def _padded_rows(self) -> torch.Tensor:
        # Indices made on the host: selecting by mask would make a GPU synchronise.
        within = np.arange(len(self.owners)) - self.bounds[self.owners]
        return self.tensor(self.owners * max(self.lengths) + within)

    def suits_kernel(self, first_layer: torch.nn.Linear) -> bool:
        """Whether a CPU kernel may stand in for a head that starts with this layer."""
        weight = first_layer.weight
        fits = weight.dtype == self.hidden.dtype and weight.shape[1] == self.hidden.shape[1]
        return self.towers[0].uses_kernels and fits and not first_layer.training

    def charge(self, flops: Iterable[int]) -> None:
        """Add work to the ledger, one figure for each tower."""
        for tower, amount in zip(self.towers, flops, strict=True):
            tower.flops += int(amount)

    def unpack(self) -> None:
        """Give each tower its rows, to wait for its next layer."""
        for tower, rows in zip(
            self.towers, self.hidden.split_with_sizes(self.lengths), strict=True
        ):
            tower.hidden = rows

    def compact(self, keep: Mask) -> Pack:
        """The pack of the kept tokens. A tower that keeps none leaves it, for good."""
        (rows,) = keep.nonzero()
        positions, cuts = self.positions[rows], rows.searchsorted(self.bounds).tolist()
        for tower, start, stop in zip(self.towers, cuts, cuts[1:], strict=False):
            tower.positions, tower.hidden = positions[start:stop], None
        survivors = [tower for tower in self.towers if len(tower.positions)]
        return Pack(survivors, self.hidden.index_select(0, self.tensor(rows)))


def share_out(towers: Sequence[Tower], tokens: int) -> Iterator[list[Tower]]:
    """Split towers, in order, into groups of about `tokens` live tokens, with no small rest."""
    total = sum(len(tower.positions) for tower in towers)
    share = max(1, total) / max(1, round(total / tokens))
    group: list[Tower] = []
    filled, limit = 0, share
    for tower in towers:
        group.append(tower)
        filled += len(tower.positions)
        if filled >= limit:
            yield group
            group, limit = [], (filled // share + 1) * share
    if group:
        yield group
