"""`skimqa.skimming`: a skimmer inside the user's own forward pass."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from skimqa import DEFAULT_MAX_LOSS, engine
from skimqa.adaptive import Scheduler
from skimqa.reader.dial import Dial, Skim
from skimqa.reader.familiarity import WhereFamiliar


def skimming(
    model: Any, skimmer: Skim = True, *, max_loss: float = DEFAULT_MAX_LOSS
) -> AbstractContextManager[engine.Trace]:
    """Within the `with` block, `model(**batch)` skims. `skimmer` is as `skim` is for `Reader`.

    Logits keep their shape, with a very low value for dropped tokens and padding. Gradients flow.
    """
    if isinstance(skimmer, Scheduler):
        raise ValueError(
            "The hooks follow the model's own order of layers, so they cannot run a scheduler. "
            "Use Reader(scheduler=...), or the skimqa.adaptive.Halting policy."
        )
    encoder = engine.Encoder(model)
    dial = Dial(encoder, skimmer, encoder.device)
    setting = dial.setting(max_loss)
    if setting.point and dial.familiarity:
        return _hooked(encoder, WhereFamiliar(setting.policy, dial.familiarity))
    return _hooked(encoder, setting.policy)


@contextmanager
def _hooked(encoder: engine.Encoder, policy: engine.Policy) -> Iterator[engine.Trace]:
    adapted = policy.adapter.applied(encoder.model) if policy.adapter else nullcontext()
    with engine.skimming(encoder.model, policy) as trace, adapted:
        yield trace
