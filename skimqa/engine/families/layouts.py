"""Where each skimmable model family keeps its parts, and how its layers are called."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

LayerArguments = tuple[torch.Tensor, dict[str, Any]]  # the mask, and further keywords


class LayerParts(NamedTuple):
    """The modules of one encoder layer, or their paths."""

    query: Any
    key: Any
    value: Any
    mix: Any
    mix_norm: Any
    up: Any
    down: Any
    down_norm: Any


_BERT_PARTS = LayerParts(
    "attention.self.query",
    "attention.self.key",
    "attention.self.value",
    "attention.output.dense",
    "attention.output.LayerNorm",
    "intermediate.dense",
    "output.dense",
    "output.LayerNorm",
)


@dataclass(frozen=True)
class Family:
    """The defaults describe BERT. Paths start at the base model."""

    name: str
    layers: str = "encoder.layer"
    parts: LayerParts = _BERT_PARTS
    activation: str = "hidden_act"  # a key of the config
    counts_from_padding: bool = False  # positions start after the padding index
    embedding_inputs: tuple[str, ...] = ("input_ids", "position_ids", "token_type_ids")
    projection: str = ""  # from the embeddings' width to the layers', where there is one
    convolution: str = ""  # follows the first layer, where there is one
    head: tuple[str, ...] = ("qa_outputs",)  # from the last layer to the logits; from the QA model
    pre_norm: bool = False
    packs: bool = True  # whether the packed runner computes this kind of layer

    def layers_of(self, base: Any) -> list[Any]:
        """In the order of their calls."""
        return list(base.get_submodule(self.layers))

    def arguments(
        self, base: Any, layer: Any, hidden: torch.Tensor, real: torch.Tensor, places: torch.Tensor
    ) -> LayerArguments:
        """For a padded batch. `real` and `places`, the original positions, are (rows, length)."""
        return additive_mask(real[:, None, None, :], hidden), {}

    def extra_work(self, base: Any) -> dict[str, int]:
        """Fields of `Shape` that a BERT layer has no use for."""
        return {}


class _Albert(Family):
    def layers_of(self, base: Any) -> list[Any]:
        """One layer object may stand at many depths."""
        groups, calls = base.get_submodule(self.layers), base.config.num_hidden_layers
        chosen = (groups[int(call / (calls / len(groups)))] for call in range(calls))
        return [layer for group in chosen for layer in group.albert_layers]


class _Deberta(Family):
    def arguments(
        self, base: Any, layer: Any, hidden: torch.Tensor, real: torch.Tensor, places: torch.Tensor
    ) -> LayerArguments:
        encoder, relative = base.encoder, None
        if encoder.relative_attention:
            # The model's own bucket for each distance, from -reach to reach.
            reach = int(places.max())
            table = encoder.get_rel_pos(hidden.new_empty(reach + 1, 0))[0]
            buckets = torch.cat([table[0].flip(0), table[1:, 0]])
            longest = places[real.sum(1).argmax()]
            if bool(((places == longest) | ~real).all()):  # until a drop, one table serves all rows
                places = longest[None]
            relative = buckets[places[:, :, None] - places[:, None, :] + reach]
            if len(relative) > 1:  # attention folds the heads into the batch axis
                relative = relative.repeat_interleave(base.config.num_attention_heads, 0)[None]
        keywords = {"relative_pos": relative, "rel_embeddings": encoder.get_rel_embedding()}
        return real[:, None, None, :], keywords

    def extra_work(self, base: Any) -> dict[str, int]:
        encoder, projection, work = base.encoder, base.embeddings.embed_proj, {}
        if encoder.relative_attention:
            # Content to position, and the reverse.
            terms = len({"c2p", "p2c"} & set(encoder.layer[0].attention.self.pos_att_type))
            work["position_rows"] = terms * encoder.rel_embeddings.num_embeddings
        if encoder.conv is not None:
            work["opening_weights"] = encoder.conv.conv.weight.numel()
        return work | ({} if projection is None else {"projected": projection.in_features})


class _ModernBert(Family):
    def arguments(
        self, base: Any, layer: Any, hidden: torch.Tensor, real: torch.Tensor, places: torch.Tensor
    ) -> LayerArguments:
        seen = real[:, None, :]
        if layer.attention_type == "sliding_attention":  # neighbours as they were before any drop
            distances = (places[:, :, None] - places[:, None, :]).abs()
            seen = seen & ((distances <= base.config.sliding_window) | ~real[:, :, None])
        rotation = base.rotary_emb(hidden, places, layer.attention_type)
        return additive_mask(seen[:, None], hidden), {"position_embeddings": rotation}

    def extra_work(self, base: Any) -> dict[str, int]:
        config = base.config
        return {"gates": config.intermediate_size, "closing_weights": config.hidden_size**2}


FAMILIES = {
    "bert": Family("BERT"),
    "roberta": Family("RoBERTa", counts_from_padding=True),
    "xlm-roberta": Family("XLM-R", counts_from_padding=True),
    "camembert": Family("CamemBERT", counts_from_padding=True),
    "electra": Family("ELECTRA", projection="embeddings_project"),
    "distilbert": Family(
        "DistilBERT",
        "transformer.layer",
        LayerParts(
            "attention.q_lin",
            "attention.k_lin",
            "attention.v_lin",
            "attention.out_lin",
            "sa_layer_norm",
            "ffn.lin1",
            "ffn.lin2",
            "output_layer_norm",
        ),
        "activation",
        embedding_inputs=("input_ids", "position_ids"),
    ),
    "albert": _Albert(
        "ALBERT",
        "encoder.albert_layer_groups",
        LayerParts(
            "attention.query",
            "attention.key",
            "attention.value",
            "attention.dense",
            "attention.LayerNorm",
            "ffn",
            "ffn_output",
            "full_layer_layer_norm",
        ),
        projection="encoder.embedding_hidden_mapping_in",
    ),
    "deberta-v2": _Deberta(
        "DeBERTa-v2/v3",
        parts=_BERT_PARTS._replace(
            query="attention.self.query_proj",
            key="attention.self.key_proj",
            value="attention.self.value_proj",
        ),
        convolution="encoder.conv",
        packs=False,
    ),
    "modernbert": _ModernBert(
        "ModernBERT",
        "layers",
        LayerParts(
            "attn.Wqkv",
            "attn.Wqkv",
            "attn.Wqkv",
            "attn.Wo",
            "attn_norm",
            "mlp.Wi",
            "mlp.Wo",
            "mlp_norm",
        ),
        "hidden_activation",
        embedding_inputs=("input_ids",),
        head=("model.final_norm", "head", "drop", "classifier"),
        pre_norm=True,
        packs=False,
    ),
}


def family_of(config: Any) -> Family | None:
    """None for a model whose layers skimqa does not know."""
    causal = getattr(config, "is_decoder", False)
    return None if causal else FAMILIES.get(getattr(config, "model_type", ""))


def additive_mask(seen: torch.Tensor, hidden: torch.Tensor) -> torch.Tensor:
    """(rows, 1, length, length) to add to the scores. Both eager and sdpa take this form."""
    barred = hidden.new_zeros(seen.shape).masked_fill_(~seen, torch.finfo(hidden.dtype).min)
    return barred.expand(-1, 1, seen.shape[-1], -1)
