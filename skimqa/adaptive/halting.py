"""TowerBuilder's rule as a layer-by-layer policy, for the hooks."""

from skimqa.adaptive.model import AdaptiveModel
from skimqa.adaptive.schedulers import check_confidence, still_hopeful
from skimqa.engine import Pack, Policy
from skimqa.engine.towers import Mask


class Halting(Policy):
    """Stops each tower once its answer is absent with probability `confidence`.

    `inside` drops tokens from the towers that go on.
    """

    def __init__(self, model: AdaptiveModel, confidence: float, inside: Policy | None = None):
        check_confidence(confidence)
        self.model, self.confidence, self.inside = model, confidence, inside or Policy()
        self.adapter = model.adapter

    def wants_attention(self, height: int) -> bool:
        return self.inside.wants_attention(height)

    def keep(self, pack: Pack) -> Mask | None:
        going_on = still_hopeful(self.model.judge(pack)[0], self.confidence)[pack.owners]
        tokens = self.inside.keep(pack)
        return going_on if tokens is None else going_on & tokens
