"""Where the blocks of a pack's contexts lie."""

from functools import cached_property

import numpy as np
import torch

from skimqa.engine import Pack
from skimqa.engine.towers import Floats, Mask


class Blocks:
    """A grid (towers, most blocks) of each context, cut into runs of `size` tokens.

    Blocks keep their places as their neighbours leave. The question and the special tokens belong
    to no block, so they are never dropped and never in a loss.
    """

    def __init__(self, pack: Pack, size: int) -> None:
        self.pack, self.size = pack, size
        counts = [-(-len(tower.context) // size) for tower in pack.towers]
        self.counts, self.shape = np.array(counts), (len(counts), max(1, *counts))
        (self.rows,) = pack.in_context.nonzero()  # (context tokens,) rows of the pack
        slots = pack.owners * (self.shape[1] * size) + (pack.positions - pack.context_edges[:, 0])
        self.slots = slots[self.rows]  # places in the flat grid of tokens
        self.cells = self.slots // size  # places in the flat grid of blocks

    @cached_property
    def live(self) -> Mask:
        """(towers, blocks) True for those that still hold tokens."""
        return self.sums(np.ones(len(self.pack.positions), np.float32)) > 0

    def sums(self, values: Floats | Mask) -> Floats:
        """(tokens,) to (towers, blocks)."""
        sums = np.bincount(self.cells, values[self.rows], self.shape[0] * self.shape[1])
        return sums.reshape(self.shape).astype(np.float32)

    def gather(self, features: torch.Tensor) -> torch.Tensor:
        """(tokens, …) to (towers, blocks, size, …), with zeros where there is no token."""
        source = np.full(self.shape[0] * self.shape[1] * self.size, len(features))
        source[self.slots] = self.rows
        with_zeros = torch.cat([features, features.new_zeros(1, *features.shape[1:])])
        rows = with_zeros.index_select(0, self.pack.tensor(source))
        return rows.view(*self.shape, self.size, *features.shape[1:])

    def token_mask(self, keep: Mask) -> Mask:
        """(towers, blocks) to (tokens,)."""
        mask = ~self.pack.in_context
        mask[self.rows] = keep.ravel()[self.cells]
        return mask
