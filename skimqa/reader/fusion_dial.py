"""The dial of a Fusion-in-Decoder reader."""

from dataclasses import replace

import torch

from skimqa.adaptive import Cascade, Scheduler
from skimqa.engine import Encoder
from skimqa.engine.adapter import Adapter
from skimqa.reader.dial import Dial, Setting, Skim
from skimqa.reader.loading import own_skimmer
from skimqa.reader.ranking import MultiPassage


def check_fusable(setting: Setting) -> None:
    if setting.precision == "fp16":
        raise ValueError("T5 overflows in fp16. Use bf16 or fp32.")
    if setting.multi_passage or getattr(setting.scheduler, "any_layer", False):
        raise ValueError(
            "multi_passage, any_layer and FixedDepth rank spans, and Fusion-in-Decoder has "
            "none: its decoder reads complete passages."
        )


class FusionDial(Dial):
    """A skimmer's adapter is what makes a T5 a FiD, so every setting but `skim=False` has it."""

    def __init__(
        self,
        encoder: Encoder,
        skim: Skim,
        device: torch.device,
        precision: str = "auto",
        scheduler: Scheduler | None = None,
        multi_passage: MultiPassage | None = None,
    ) -> None:
        check_fusable(Setting(precision, scheduler=scheduler, multi_passage=multi_passage))
        super().__init__(encoder, skim, device, precision, scheduler)
        if self.custom and not self.skimmer:
            self.skimmer = own_skimmer(encoder, warn=False)
        if skim is False and self.skimmer and self.skimmer.adapter:
            self.skimmer = None  # nothing in it was fitted for the model's own weights
            if scheduler and scheduler.needs_model(self.depth):
                raise ValueError(
                    f"{type(scheduler).__name__} needs heads that were fitted under this model's "
                    "adapter, and skim=False leaves that out. Pass skim=Policy() to drop no blocks."
                )

    def adapter(self, setting: Setting) -> Adapter | None:
        return setting.policy.adapter or (self.skimmer.adapter if self.skimmer else None)

    def cascade(self, margin: float) -> Cascade:
        return Cascade(margin, haste=0)  # a decoder gains from passages that agree

    def setting(self, max_loss: float) -> Setting:
        setting = super().setting(max_loss)
        return replace(setting, precision="fp32") if setting.precision == "fp16" else setting
