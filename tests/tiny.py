"""Tiny seeded readers of every family, with tokenizers of their real kinds. Nothing downloads."""

import json
import random
import string
from functools import cache

import numpy as np
import torch
import transformers as hf
from tokenizers import ByteLevelBPETokenizer
from tokenizers.processors import TemplateProcessing

from skimqa import Policy
from skimqa.blockskim import BlockHeads
from skimqa.demo import TEXT
from skimqa.engine import Encoder
from skimqa.fit import FitSettings
from skimqa.reader.reader import as_records

PARAGRAPHS = TEXT.strip().split("\n\n")
WORDS = sorted({word.strip(".,") for word in TEXT.split()})

_XLM_R = "XLMRobertaTokenizer", "<s> <pad> </s> <unk> <mask>"
_DEBERTA = "DebertaV2Tokenizer", "[PAD] [CLS] [SEP] [UNK] [MASK]"
_UNIGRAMS = {
    "xlm-roberta": _XLM_R,
    "minilm": _XLM_R,
    "camembert": ("CamembertTokenizer", "<s>NOTUSED <pad> </s>NOTUSED <unk> <s> </s> <mask>"),
    "albert": ("AlbertTokenizer", "<pad> <unk> [CLS] [SEP] [MASK]"),
    "deberta-v2": _DEBERTA,
    "deberta-v3": _DEBERTA,
}
_OFFSET_POSITIONS = {"max_position_embeddings": 514, "type_vocab_size": 1}
_DISENTANGLED = {
    "relative_attention": True,
    "position_buckets": 32,
    "pos_att_type": ["p2c", "c2p"],
    "norm_rel_ebd": "layer_norm",
    "position_biased_input": False,
}
# Each family's config beside the common sizes, after its best-known checkpoints.
FAMILIES = {
    "bert": {},
    "roberta": _OFFSET_POSITIONS,
    "xlm-roberta": _OFFSET_POSITIONS,
    "camembert": _OFFSET_POSITIONS,
    "distilbert": {},
    "electra": {"embedding_size": 16},
    "minilm": {"model_type": "bert", "num_attention_heads": 8},  # BERT with XLM-R's tokenizer
    "albert": {"embedding_size": 16, "num_hidden_groups": 2},
    "deberta-v2": _DISENTANGLED | {"conv_kernel_size": 3, "type_vocab_size": 2},
    "deberta-v3": _DISENTANGLED | {"model_type": "deberta-v2", "share_att_key": True},
    "modernbert": {"local_attention": 16, "pad_token_id": 1}
    | dict.fromkeys(["bos_token_id", "cls_token_id"], 0)
    | dict.fromkeys(["eos_token_id", "sep_token_id"], 2),
}


@cache
def _byte_pairs():
    trainer = ByteLevelBPETokenizer()
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    trainer.train_from_iterator([TEXT], 1500, 1, show_progress=False, special_tokens=specials)
    model = json.loads(trainer.to_str())["model"]
    return model["vocab"], [tuple(pair) for pair in model["merges"]]


def tokenizer(family="bert"):
    letters = list(string.ascii_letters + string.digits + string.punctuation)
    if family == "roberta":
        return hf.RobertaTokenizer(*_byte_pairs())
    if family == "modernbert":  # byte pairs in BERT's template
        backend = hf.RobertaTokenizer(*_byte_pairs()).backend_tokenizer
        ends = [("<s>", 0), ("</s>", 2)]
        backend.post_processor = TemplateProcessing("<s> $A </s>", "<s> $A </s> $B </s>", ends)
        specials = {"cls_token": "<s>", "sep_token": "</s>", "pad_token": "<pad>"}
        return hf.PreTrainedTokenizerFast(tokenizer_object=backend, **specials)
    if family in _UNIGRAMS:
        kind, specials = _UNIGRAMS[family]
        pieces = [(special, 0.0) for special in specials.split()]
        pieces += [("▁" + word, -3.0) for word in WORDS] + [(c, -9.0) for c in ["▁", *letters]]
        return getattr(hf, kind)(vocab=pieces, do_lower_case=False)
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *WORDS]
    pieces = dict.fromkeys(pieces + [f"##{letter}" for letter in letters])
    kind = hf.DistilBertTokenizer if family == "distilbert" else hf.BertTokenizer
    return kind({piece: index for index, piece in enumerate(pieces)}, do_lower_case=False)


def model(family="bert", seed=0, **changes):
    settings = {"vocab_size": 1500, "num_hidden_layers": 4, "num_attention_heads": 4}
    settings |= {"hidden_size": 32, "initializer_range": 0.2, "max_position_embeddings": 512}
    settings["hidden_dim" if family == "distilbert" else "intermediate_size"] = 64
    settings |= {"model_type": family} | FAMILIES.get(family, {})
    torch.manual_seed(seed)
    config = hf.AutoConfig.for_model(**settings | changes)
    made = hf.AutoModelForQuestionAnswering.from_config(config).eval()
    with torch.no_grad():  # zero biases and unit norms would hide a forgotten one
        for weight in made.parameters():
            if weight.dim() == 1:
                weight += 0.1 * torch.randn_like(weight)
    return made


def heads(reader_model, kind="hidden"):
    torch.manual_seed(1)
    settings = FitSettings(head=kind, block_size=8, layers=[1, 2, 3])
    made = BlockHeads(settings.heads_for(Encoder(reader_model).shape)).eval()
    with torch.no_grad():  # sharp enough to tell blocks apart
        for head in made.values():
            head.out.weight *= 40
    return made


def items(count, seed=0):
    """Questions made of a few words of their own context."""
    chance, made = random.Random(seed), []
    for _ in range(count):
        words = chance.choice(PARAGRAPHS).split()[: chance.randint(12, 120)]
        question = " ".join(chance.sample(words, chance.randint(2, 6)))
        made.append({"question": f"{question}?", "context": " ".join(words)})
    return made


def encoded(own_tokenizer, some, **options):
    pairs = [item["question"] for item in some], [item["context"] for item in some]
    return own_tokenizer(*pairs, padding=True, return_tensors="pt", **options)


def unread_windows(reader, some):
    jobs = reader.jobs.each(as_records(some))
    return [window for job in jobs for window in reader.jobs.windows(job)]


class DropByToken(Policy):
    """Drops a scattered quarter of the context after each layer, by token id alone."""

    def keep(self, pack):
        ids = np.concatenate([tower.ids[tower.positions] for tower in pack.towers])
        return ~pack.in_context | (ids % 4 != pack.height)
