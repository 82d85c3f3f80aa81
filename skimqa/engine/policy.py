"""What a policy is, and the step that applies one after a layer."""

import numpy as np

from skimqa.engine.adapter import Adapter
from skimqa.engine.cost import Shape
from skimqa.engine.towers import Mask, Pack


class Policy:
    """Says, after each layer but the last, which tokens go on. This base class keeps them all.

    Decide for each tower on its own, or answers will depend on their batch mates. Add the cost of
    deciding with `pack.charge`.
    """

    adapter: Adapter | None = None  # updates to the reader's weights that this policy relies on

    def keep(self, pack: Pack) -> Mask | None:
        """(tokens,) True for the tokens that stay, or None for all of them."""
        return None

    def wants_attention(self, height: int) -> bool:
        """Whether `keep` reads `pack.queries_keys` after this many layers."""
        return False


def after_layer(pack: Pack, policy: Policy, shape: Shape) -> Pack:
    """Record the layer that was just computed on `pack`, then drop what the policy drops."""
    for tower in pack.towers:
        tower.history.append(tower.positions)
    pack.charge(map(shape.layer_flops, pack.lengths))
    keep = policy.keep(pack) if pack.height < shape.depth else None
    if keep is None:
        return pack
    if not isinstance(keep, np.ndarray) or keep.dtype != bool or keep.shape != (len(pack.hidden),):
        raise ValueError(
            f"{type(policy).__name__}.keep must return None or a NumPy array of "
            f"{len(pack.hidden)} booleans, one for each token of the pack."
        )
    return pack if keep.all() else pack.compact(keep)
