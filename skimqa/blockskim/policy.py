"""The Block-Skim policy."""

from functools import lru_cache

import numpy as np

from skimqa.blockskim.blocks import Blocks
from skimqa.blockskim.heads import BlockHeads
from skimqa.engine import Pack, Policy
from skimqa.engine.towers import Floats, Mask


class BlockSkim(Policy):
    """Keeps the blocks whose worth reaches `threshold`, and always a tower's best one."""

    def __init__(self, heads: BlockHeads, threshold: float) -> None:
        self.heads, self.threshold = heads, threshold
        self.adapter = heads.adapter if threshold else None  # 0 is the user's own model

    def wants_attention(self, height: int) -> bool:
        return self.heads.settings.kind == "attention" and self.heads.after(height) is not None

    def keep(self, pack: Pack) -> Mask | None:
        head, settings = self.heads.after(pack.height), self.heads.settings
        if head is None or not self.threshold:
            return None
        blocks = Blocks(pack, settings.block_size)
        if not len(blocks.rows):
            return None
        pack.charge(head.flops(blocks))
        return self.kept(blocks, head.chances(blocks))

    def kept(self, blocks: Blocks, chances: Floats, also: Mask | bool = False) -> Mask:
        """(tokens,) from the head's `chances`, (towers, blocks). The blocks in `also` stay too."""
        pack, settings = blocks.pack, self.heads.settings
        index = settings.layers.index(pack.height)
        reach = settings.reach[index] / settings.block_size
        keep = worth(chances, reach) >= self.threshold * settings.strictness[index]
        keep[np.arange(len(keep)), chances.argmax(1)] = True
        tokens = blocks.token_mask(keep | also)
        if pack.height == settings.question_until:  # the first token stands for "no answer"
            tokens &= pack.in_context | (pack.positions == 0)
        return tokens


def worth(chances: Floats, reach: float) -> Floats:
    """(towers, blocks) a block's chance of holding the answer, plus a share of its neighbours'.

    A frozen reader loses more by missing the words around an answer than by dropping answers.
    """
    return chances @ _shares(chances.shape[1], reach) if reach else chances


@lru_cache(maxsize=512)
def _shares(blocks: int, reach: float) -> Floats:
    places = np.arange(blocks, dtype=np.float32)
    return np.asarray(np.exp(-np.abs(places - places[:, None]) / reach))
