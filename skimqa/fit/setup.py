"""What `fit` and `recalibrate` share: loading, guarding the output folder, and saving."""

import hashlib
import os
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from skimqa.ape.model import generates
from skimqa.blockskim import BlockHead
from skimqa.data import Record
from skimqa.engine.naming import own_classes, source_digest
from skimqa.engine.precision import fastest_precision
from skimqa.fit.fid_stages import FusionStages
from skimqa.fit.settings import FitSettings
from skimqa.fit.stages import Stages
from skimqa.fit.workspace import Workspace, launched
from skimqa.reader import Reader, Skimmer
from skimqa.reader.fingerprint import fingerprint
from skimqa.reader.loading import load_model
from skimqa.reader.skimmer import DESCRIPTION_FILE, Description


class FitRun:
    """A loaded reader, and the folder that its skimmer is bound for."""

    def __init__(
        self, model: str | os.PathLike[str], out: Path, device: str | None, options: dict[str, Any]
    ) -> None:
        self.accelerator, place = launched(device)
        network, tokenizer = load_model(model)
        self.make_reader = partial(Reader, network.to(place), tokenizer, device=place, **options)
        writes = generates(network.config)
        self.kind, runner = (FusionStages, "packed") if writes else (Stages, "stock")
        self.plain = self.make_reader(skim=False, precision="fp32", runner=runner)
        self.plain.encoder.check_skimmable()
        self.out, self.options = out, options

    def begin(
        self,
        settings: FitSettings,
        records: list[Record],
        overwrite: bool,
        show_progress_bar: bool,
        start: Description | None = None,
    ) -> Skimmer | None:
        """The result of this very job if `out` has it. Anything else there is not replaced."""
        self.plain.jobs.check(records)
        digest = hashlib.sha256()
        for item in (fingerprint(self.plain.encoder), settings, self.options, start, *records):
            digest.update(msgspec.json.encode(item, order="sorted"))
        if own := own_classes(BlockHead).get(settings.head):
            digest.update(source_digest(own).encode())
        self.settings, self.signature, out = settings, digest.hexdigest()[:16], self.out
        if not overwrite and (out / DESCRIPTION_FILE).exists():
            skimmer = Skimmer.from_pretrained(out)
            if skimmer.description.fitted_on.get("signature") == self.signature:
                return skimmer
            raise FileExistsError(f"{out} holds another skimmer. Choose a new folder or overwrite.")
        if not overwrite and settings.joint and (out / "config.json").exists():
            raise FileExistsError(f"{out} holds a model. Choose a new folder or overwrite.")
        self.space = Workspace(out / f".fit-{self.signature}", self.accelerator, show_progress_bar)
        return None

    def stages(self, skimmer: Skimmer) -> Stages:
        packs = self.plain.encoder.is_plain  # else it runs on its own modules, in fp32
        precision = fastest_precision(self.plain.device, allow_int8=True) if packs else "fp32"
        return self.kind(
            self.make_reader(skim=skimmer, precision=precision), self.settings, self.space
        )

    def finish(self, skimmer: Skimmer) -> Skimmer:
        skimmer.description.fitted_on["signature"] = self.signature
        if self.accelerator.is_main_process:
            if self.settings.joint:
                self.plain.model.save_pretrained(self.out)
                self.plain.tokenizer.save_pretrained(self.out)
            skimmer.save_pretrained(self.out)
        self.space.discard()
        return skimmer
