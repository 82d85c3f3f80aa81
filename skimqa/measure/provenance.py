"""What a result depends on, and where it was measured."""

import hashlib
import platform
from collections.abc import Mapping
from typing import Any

import msgspec
import torch
import transformers

import skimqa
from skimqa.blockskim import BlockHead
from skimqa.engine.naming import own_classes, source_digest
from skimqa.reader import Reader
from skimqa.reader.fingerprint import fingerprint


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]


def environment(device: torch.device) -> dict[str, Any]:
    capabilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()  # new in torch
    return {
        "cpu": capabilities.get("cpu_name") or platform.machine(),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        "threads": torch.get_num_threads(),
        "python": platform.python_version(),
        **{module.__name__: str(module.__version__) for module in (skimqa, torch, transformers)},
    }


def identity(reader: Reader) -> dict[str, Any]:
    """What decides a reader's answers. A model is known by its weights, whatever its name."""
    cutter, skimmer = reader.jobs.cutter, reader.dial.skimmer
    scorer = own_classes(BlockHead).get(skimmer.heads.settings.kind) if skimmer else None
    return {
        "skimqa": skimqa.__version__,
        "model": fingerprint(reader.encoder)[0],
        "tokenizer": digest(reader.jobs.text.backend.to_str()),
        "skimmer": skimmer and digest(skimmer.description),
        "scorer code": scorer and source_digest(scorer),
        "operating_point": msgspec.to_builtins(reader.operating_point),
        "precision": reader.precision,
        "max_seq_len": cutter.length,
        "stride": cutter.stride,
        "own_windows": cutter.may_shorten,
        "max_answer_len": reader.max_answer_len,
    }


def differences(earlier: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """The keys whose values differ, for a message. Empty if none does."""
    keys = earlier.keys() | now.keys()
    return ", ".join(sorted(k for k in keys if digest(earlier.get(k)) != digest(now.get(k))))
