"""Loads a reader's model, and finds the skimmer that belongs to it."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from skimqa.ape.model import generates, load_t5
from skimqa.engine import Encoder
from skimqa.engine.families import Opaque, cannot_skim, view_of
from skimqa.engine.precision import DTYPES, resolve_device
from skimqa.reader.fingerprint import fingerprint
from skimqa.reader.skimmer import DESCRIPTION_FILE, Skimmer, read_description

SHIPPED = Path(__file__).parent.parent / "skimmers"

_UNTRAINED = (
    "{} has no trained question-answering head, so its answers would be random. "
    "Use a checkpoint that was fine-tuned for extractive QA."
)


def load_model(
    name: str | os.PathLike[str], tokenizer: Any = None, **hub_options: Any
) -> tuple[Any, Any]:
    """The model, and its own tokenizer unless another is given or named."""
    from transformers import MODEL_FOR_QUESTION_ANSWERING_MAPPING, AutoModelForQuestionAnswering

    name, options = os.fspath(name), {"trust_remote_code": False, **hub_options}
    config = load_config(name, **options)
    if generates(config):
        model, own = load_t5(name, config, **options)
        return model, own if tokenizer is None else load_tokenizer(tokenizer, **options)
    if type(config) not in MODEL_FOR_QUESTION_ANSWERING_MAPPING:
        raise ValueError(f"{name} is of type {config.model_type!r}, which answers no questions.")
    model, report = AutoModelForQuestionAnswering.from_pretrained(
        name, config=config, dtype=torch.float32, output_loading_info=True, **options
    )
    if missing := sorted(report["missing_keys"]):
        if any(key.startswith(("qa_outputs", "classifier")) for key in missing):
            raise ValueError(_UNTRAINED.format(name))
        raise ValueError(f"{name} lacks {len(missing)} of its weights, such as {missing[0]}.")
    return model, load_tokenizer(name if tokenizer is None else tokenizer, **options)


def load_config(name: str, **hub_options: Any) -> Any:
    from transformers import AutoConfig

    if (os.path.isabs(name) or name.startswith(".")) and not os.path.isdir(name):
        raise FileNotFoundError(f"No model folder at {name}.")
    return AutoConfig.from_pretrained(name, **{"trust_remote_code": False, **hub_options})


def load_tokenizer(source: Any, **hub_options: Any) -> Any:
    from transformers import AutoTokenizer

    if not isinstance(source, str | os.PathLike):
        return source
    return AutoTokenizer.from_pretrained(source, **{"trust_remote_code": False, **hub_options})


def place(model: Any, reader_options: Mapping[str, Any]) -> None:
    """Moves and converts a model that we loaded, if it is to run on its own modules."""
    if generates(model.config):
        return
    if reader_options.get("runner") == "stock" or not view_of(model).is_plain:
        dtype = DTYPES.get(reader_options.get("precision", "auto"))
        model.to(resolve_device(reader_options.get("device")), dtype)


def check_usable(encoder: Encoder, tokenizer: Any) -> None:
    config = encoder.model.config
    name = config.name_or_path or "The model"
    saved_for_qa = any("QuestionAnswering" in kind for kind in config.architectures or [])
    # transformers gives a head that the checkpoint lacks a bias of exactly zero.
    bias = getattr(encoder.span_head, "bias", None)
    if config.architectures and not saved_for_qa and bias is not None and not bias.any():
        raise ValueError(_UNTRAINED.format(name))
    check_tokenizer(tokenizer, name)


def check_tokenizer(tokenizer: Any, name: str) -> None:
    # transformers builds an empty tokenizer for a folder that has none.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ValueError(f"{name} has no tokenizer files. Save its tokenizer in the same folder.")


def matching_skimmer(encoder: Encoder, source: Skimmer | str | os.PathLike[str]) -> Skimmer:
    """The skimmer that the user named, if it was fitted for these weights."""
    encoder.check_skimmable()
    skimmer = source if isinstance(source, Skimmer) else Skimmer.from_pretrained(source)
    if set(skimmer.description.fingerprint).isdisjoint(fingerprint(encoder)):
        raise ValueError(
            f"This skimmer was fitted for a different base model "
            f"({skimmer.description.base_model or 'unnamed'}): the fingerprint of the weights "
            "does not match. Make one for this model with `skimqa fit`."
        )
    return skimmer


def own_skimmer(encoder: Encoder, warn: bool) -> Skimmer | None:
    """The skimmer in the model's folder, or else the one that ships for its weights."""
    if isinstance(encoder, Opaque):
        if warn:
            warnings.warn(
                f"{cannot_skim(encoder.model.config)} Text is read in full; pass skim=False to "
                "silence this.",
                stacklevel=4,
            )
        return None
    name, own = encoder.model.config.name_or_path, set(fingerprint(encoder))
    beside = [Path(name)] if name and Path(name, DESCRIPTION_FILE).is_file() else []
    shipped = sorted(path.parent for path in SHIPPED.glob(f"*/{DESCRIPTION_FILE}"))
    for folder in beside + shipped:
        if own.intersection(read_description(folder)[1].fingerprint):
            return Skimmer.from_pretrained(folder)
    if warn:
        cause = (
            "The skimmer in its folder was fitted for other weights" if beside else "It has none"
        )
        warnings.warn(
            f"No skimmer matches {name or 'this model'}. {cause}, so text is read in full. "
            "Make one with `skimqa fit MODEL DATA --out DIR`, or pass skim=False.",
            stacklevel=4,
        )
    return None
