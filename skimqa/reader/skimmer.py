"""A fitted skimmer and its folder: `skimmer.json` beside `skimmer.safetensors`."""

from __future__ import annotations

import hashlib
import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch
from torch import nn

from skimqa.adaptive import AdaptiveModel
from skimqa.ape.gated import ApeModel
from skimqa.blockskim import BlockHeads, BlockSkim, HeadSettings
from skimqa.engine import Policy
from skimqa.engine.adapter import Adapter
from skimqa.engine.packed import ActivationStats
from skimqa.reader.points import Calibration, OperatingPoint

FORMAT_VERSION = 2  # 1 had no adapter, and reads as it is
DESCRIPTION_FILE, WEIGHTS_FILE = "skimmer.json", "skimmer.safetensors"


class Description(msgspec.Struct, frozen=True):
    base_model: str
    fingerprint: list[str]
    depth: int
    heads: HeadSettings
    calibration: Calibration
    fitted_on: dict[str, Any]


class _Header(msgspec.Struct):
    format_version: int
    weights_sha256: str = ""


@dataclass(eq=False, repr=False)
class Skimmer:
    """Everything that `skimqa fit` learns about one reader."""

    description: Description
    heads: BlockHeads
    stats: ActivationStats
    adaptive: AdaptiveModel | None = None
    adapter: Adapter | None = None

    def adopt(self, adapter: Adapter) -> None:
        """The heads refer to it too, so that a policy or scheduler made of them brings it along."""
        self.adapter = self.heads.adapter = adapter
        if self.adaptive:
            self.adaptive.adapter = adapter

    def __repr__(self) -> str:
        return f"Skimmer(base_model={self.description.base_model!r})"

    def to(self, device: torch.device) -> None:
        for module in self._modules().values():
            module.to(device)
        if self.adapter:
            self.adapter.updates.to(device)

    def _modules(self) -> dict[str, nn.Module]:
        return {"heads": self.heads} | ({"adaptive": self.adaptive} if self.adaptive else {})

    def policy(self, point: OperatingPoint | None) -> Policy:
        return BlockSkim(self.heads, point.threshold) if point and point.threshold else Policy()

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        groups = {name: module.state_dict() for name, module in self._modules().items()}
        groups |= {"stats": self.stats, "adapter": self.adapter.state() if self.adapter else {}}
        tensors = {
            f"{group}.{name}": tensor
            for group, members in groups.items()
            for name, tensor in members.items()
        }
        weights = safetensors.torch.save({k: v.cpu().contiguous() for k, v in tensors.items()})
        header = _Header(FORMAT_VERSION, hashlib.sha256(weights).hexdigest())
        fields = msgspec.to_builtins(header) | msgspec.to_builtins(self.description)
        write_atomically(Path(folder, WEIGHTS_FILE), weights)
        text = msgspec.json.format(msgspec.json.encode(fields))
        write_atomically(Path(folder, DESCRIPTION_FILE), text + b"\n")

    @classmethod
    def from_pretrained(cls, folder: str | os.PathLike[str]) -> Skimmer:
        header, description = read_description(Path(folder))
        weights = Path(folder, WEIGHTS_FILE).read_bytes()
        if hashlib.sha256(weights).hexdigest() != header.weights_sha256:
            raise ValueError(
                f"{Path(folder, WEIGHTS_FILE)} is damaged, or does not belong with the "
                f"{DESCRIPTION_FILE} beside it."
            )
        groups: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
        for key, tensor in safetensors.torch.load(weights).items():
            group, name = key.split(".", 1)
            groups[group][name] = tensor
        with torch.device("meta"):  # initialising would draw from the caller's random numbers
            skimmer = cls(description, BlockHeads(description.heads), groups["stats"])
            if groups["adaptive"]:
                heads = description.heads
                kind = ApeModel if "gate.weight" in groups["adaptive"] else AdaptiveModel
                skimmer.adaptive = kind(description.depth, heads.width, heads.pre_norm)
        for name, module in skimmer._modules().items():
            try:
                module.load_state_dict(groups[name], assign=True)
            except RuntimeError:
                raise ValueError(f"{folder}: the weights do not match their description.") from None
            module.eval().requires_grad_(False)
        if groups["adapter"]:
            skimmer.adopt(Adapter.from_state(groups["adapter"]))
        return skimmer


def read_description(folder: Path) -> tuple[_Header, Description]:
    path = folder / DESCRIPTION_FILE
    if not path.is_file():
        raise FileNotFoundError(f"No skimmer in {folder}: it has no {DESCRIPTION_FILE}.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        header = msgspec.json.decode(text, type=_Header)
        if not 1 <= header.format_version <= FORMAT_VERSION:
            raise ValueError(
                f"{path} has format_version {header.format_version}, and this skimqa reads "
                f"up to {FORMAT_VERSION}. Upgrade skimqa."
            )
        return header, msgspec.json.decode(text, type=Description)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is not a valid skimmer description: {error}") from None


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_bytes(content)
    draft.replace(path)
