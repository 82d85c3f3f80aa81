"""Recognises, loads and views a T5 that generates its answers."""

from typing import Any

import torch
from torch import nn

from skimqa.ape.cost import T5Shape
from skimqa.engine import Encoder

# The original FiD code wraps the encoder, and each of its blocks, in a module of its own.
_ORIGINAL_KEYS = {
    r"^encoder\.encoder\.block\.(\d+)\.module\.": r"encoder.block.\1.",
    r"^encoder\.encoder\.(embed_tokens|final_layer_norm)\.": r"encoder.\1.",
}
_ORIGINAL_TOKENIZER = "google-t5/t5-small"  # every size of T5 has the same one


def generates(config: Any) -> bool:
    """False for a T5 that was given a span head."""
    extractive = any("QuestionAnswering" in kind for kind in config.architectures or ())
    return config.model_type == "t5" and not extractive


def load_t5(name: str, config: Any, **options: Any) -> tuple[Any, Any]:
    from transformers import AutoTokenizer, T5ForConditionalGeneration

    original = "FiDT5" in (config.architectures or ())
    if original:
        config.fid_input_eos = False  # its tokenizer added none
    loaded: Any = T5ForConditionalGeneration.from_pretrained(
        name,
        config=config,
        dtype=torch.float32,
        key_mapping=_ORIGINAL_KEYS,
        weights_only=True,
        output_loading_info=True,
        **options,
    )
    model, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"{name} lacks {len(missing)} of its weights, such as {missing[0]}.")
    tokenizer = AutoTokenizer.from_pretrained(name, **options)
    if original and len(tokenizer) < config.vocab_size // 2:  # published without tokenizer files
        tokenizer = AutoTokenizer.from_pretrained(
            _ORIGINAL_TOKENIZER, **options | {"revision": None}
        )
    return model, tokenizer


class T5(Encoder):
    """A view of a user's T5. It copies nothing and changes nothing."""

    shape: T5Shape

    def __init__(self, model: Any) -> None:
        if not hasattr(model, "lm_head"):
            raise ValueError(
                f"{type(model).__name__} cannot write answers. Load T5ForConditionalGeneration."
            )
        weighted = (m for m in model.modules() if hasattr(m, "in_features"))
        if any(type(module) is not nn.Linear for module in weighted):
            raise ValueError(
                "This T5 has adapters or quantised modules. Merge them into its weights first."
            )
        self.model, self.shape = model, T5Shape.of(model.config)
        self.max_tokens = 4096  # positions are relative, so only memory sets a limit
        # What the fingerprint covers
        self.embeddings, self.span_head = model.shared, model.lm_head
        self.layers = [*model.encoder.block, *model.decoder.block]

    @property
    def is_plain(self) -> bool:
        return True
