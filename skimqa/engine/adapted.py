"""The stock runner under an adapter."""

from skimqa.engine.adapter import Adapter
from skimqa.engine.families import Encoder
from skimqa.engine.stock import StockRunner
from skimqa.engine.towers import Pack


class AdaptedRunner(StockRunner):
    """The updates stay unmerged, since the modules are the user's own."""

    def __init__(self, encoder: Encoder, adapter: Adapter) -> None:
        super().__init__(encoder)
        self.adapter = adapter

    def layer(self, pack: Pack, with_attention: bool) -> None:
        with self.adapter.applied(self.encoder.model):
            super().layer(pack, with_attention)
