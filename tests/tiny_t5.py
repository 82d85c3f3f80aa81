"""A tiny seeded T5, and stock transformers' Fusion-in-Decoder to check ours against."""

import random
import string

import tiny
import torch
import transformers as hf
from transformers.modeling_outputs import BaseModelOutput


def tokenizer():
    pieces = [(special, 0.0) for special in ("<pad>", "</s>", "<unk>")]
    pieces += [("▁" + word, -3.0) for word in tiny.WORDS]
    pieces += [(c, -9.0) for c in "▁" + string.ascii_letters + string.digits + string.punctuation]
    return hf.T5Tokenizer(vocab=pieces, extra_ids=0)


def model(flan=True):
    """Flan-T5 has gates and its own output matrix. T5 ties it and scales the states."""
    torch.manual_seed(0)
    sizes = {"d_model": 32, "d_kv": 8, "num_heads": 3, "d_ff": 48, "num_decoder_layers": 2}
    own = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False} if flan else {}
    config = hf.T5Config(
        vocab_size=len(tokenizer()), num_layers=4, decoder_start_token_id=0, **sizes, **own
    )
    made = hf.T5ForConditionalGeneration(config).eval()
    with torch.no_grad():
        if flan:
            made.lm_head.weight = torch.nn.Parameter(torch.randn_like(made.shared.weight))
        for name, weight in made.named_parameters():
            if weight.dim() == 1 or "relative_attention_bias" in name:
                weight += (0.1 if weight.dim() == 1 else 1) * torch.randn_like(weight)
            elif "EncDecAttention" in name:  # so that the passages decide the answer
                weight *= 3
    return made


def items(count, most=6, seed=0):
    """Each has its own number of passages. Its answer is the last word of one of them."""
    chance, made = random.Random(seed), []
    for _ in range(count):
        texts = [" ".join(chance.sample(tiny.WORDS, chance.randint(8, 30))) for _ in range(most)]
        texts = texts[: chance.randint(1, most)]
        words = chance.choice(texts).split()
        passages = [{"text": text, "title": chance.choice([None, "Mill"])} for text in texts]
        made.append({"question": " ".join(words[:3]), "passages": passages, "answers": words[-1:]})
    return made


def stock_states(t5, item, closing="</s>"):
    """(1, tokens, width) each passage encoded alone, then all joined."""
    states, tokenise = [], tokenizer()
    for passage in item["passages"]:
        title = f" title: {passage['title']}" if passage["title"] else ""
        text = f"question: {item['question']}{title} context: {passage['text']}{closing}"
        ids = tokenise(text, add_special_tokens=False, return_tensors="pt").input_ids
        states.append(t5.encoder(ids).last_hidden_state)
    return BaseModelOutput(torch.cat(states, 1))


@torch.no_grad()
def stock_answer(t5, item, longest, closing="</s>"):
    """The text and its probability."""
    limits = {"min_new_tokens": 1, "max_new_tokens": longest}
    states = stock_states(t5, item, closing)
    ids = t5.generate(encoder_outputs=states, **limits)[:, 1:].contiguous()
    loss = t5(encoder_outputs=stock_states(t5, item, closing), labels=ids).loss
    text = tokenizer().backend_tokenizer.decode(ids[0].tolist()).strip()
    return text, float((-loss * ids.shape[1]).exp())
