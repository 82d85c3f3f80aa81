"""A reader's folder: the encoder and tokenizer as transformers saves them, and our heads beside."""

import os
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch
from safetensors import SafetensorError

from skimqa.choice.design import Design
from skimqa.choice.knowledge import Knowledge
from skimqa.choice.network import Heads
from skimqa.data.tuples import Fact
from skimqa.engine import Encoder
from skimqa.reader.loading import check_tokenizer, load_config, load_tokenizer
from skimqa.reader.skimmer import write_atomically

FORMAT_VERSION = 1
CONFIG_KEY, HEADS_FILE, GRAPH_FILE = "skimqa_choice", "choice.safetensors", "graph.json"


class Description(msgspec.Struct):
    """Kept in config.json, under `CONFIG_KEY`."""

    format_version: int
    design: Design
    graph: bool
    fitted_on: dict[str, Any]


def describe(heads: Heads, fitted_on: dict[str, Any]) -> dict[str, Any]:
    description = Description(FORMAT_VERSION, heads.design, bool(heads.knowledge), fitted_on)
    return dict(msgspec.to_builtins(description))


def save(
    folder: Path, model: Any, tokenizer: Any, heads: Heads | None, fitted_on: dict[str, Any]
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if heads:
        state = {name: weight.contiguous() for name, weight in heads.state_dict().items()}
        write_atomically(folder / HEADS_FILE, safetensors.torch.save(state))
        if heads.knowledge:
            write_atomically(folder / GRAPH_FILE, msgspec.json.encode(heads.knowledge.facts))
        setattr(model.config, CONFIG_KEY, describe(heads, fitted_on))
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)


def load(name: str | os.PathLike[str], **hub: Any) -> tuple[Any, Any, Heads | None]:
    """The model, its tokenizer and its heads, of which a stock checkpoint has none."""
    from transformers import MODEL_FOR_MULTIPLE_CHOICE_MAPPING, AutoModelForMultipleChoice
    from transformers.utils.hub import cached_file

    name = os.fspath(name)
    config = load_config(name, **hub)
    if not hasattr(config, CONFIG_KEY):
        trained = any("ForMultipleChoice" in kind for kind in config.architectures or [])
        if not (trained and type(config) in MODEL_FOR_MULTIPLE_CHOICE_MAPPING):
            raise ValueError(
                f"{name} has no trained multiple-choice head. Make a reader with "
                "`skimqa fit MODEL DATA --out DIR` on multiple-choice data, and use that."
            )
        return *_loaded(AutoModelForMultipleChoice, name, (), hub), None
    try:
        stored = getattr(config, CONFIG_KEY)
        if (version := stored["format_version"]) != FORMAT_VERSION:
            raise ValueError(f"{name} has format_version {version}: upgrade skimqa to read it.")
        description, knowledge = msgspec.convert(stored, Description), None
        if description.graph:
            facts = Path(str(cached_file(name, GRAPH_FILE, **hub))).read_bytes()
            knowledge = Knowledge(msgspec.json.decode(facts, type=list[Fact]))
        model, tokenizer = load_encoder(name, **hub)
        heads = Heads(Encoder(model, headless=True), description.design, knowledge)
        weights = Path(str(cached_file(name, HEADS_FILE, **hub))).read_bytes()
        heads.load_state_dict(safetensors.torch.load(weights))
    except (KeyError, TypeError, RuntimeError, msgspec.DecodeError, SafetensorError) as error:
        raise ValueError(f"The multiple-choice reader in {name} is damaged: {error}") from None
    return model, tokenizer, heads.eval()


def load_encoder(name: str | os.PathLike[str], **hub: Any) -> tuple[Any, Any]:
    """The encoder of any checkpoint, and its tokenizer."""
    from transformers import AutoModel

    return _loaded(AutoModel, os.fspath(name), ("pooler",), hub)


def _loaded(kind: Any, name: str, unused: tuple[str, ...], hub: dict[str, Any]) -> tuple[Any, Any]:
    options = {"dtype": torch.float32, "trust_remote_code": False, "output_loading_info": True}
    model, report = kind.from_pretrained(name, config=load_config(name, **hub), **options, **hub)
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith(unused)):
        raise ValueError(f"{name} lacks {len(missing)} of its weights, such as {missing[0]}.")
    check_tokenizer(tokenizer := load_tokenizer(name, **hub), name)
    return model, tokenizer
