"""Block-Skim (Guan et al., 2022): drop blocks of a window's context between layers."""

from skimqa.blockskim.blocks import Blocks
from skimqa.blockskim.heads import BlockHead, BlockHeads, BlockScorer, HeadSettings
from skimqa.blockskim.policy import BlockSkim

__all__ = ["BlockHead", "BlockHeads", "BlockScorer", "BlockSkim", "Blocks", "HeadSettings"]
