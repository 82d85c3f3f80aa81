"""Writes answers for many questions at once: beam search, which with one beam is greedy."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from skimqa.ape.decoder import Decoder, Drafts


@dataclass
class Written:
    """One question's answers, likeliest first."""

    ids: list[list[int]]  # each without its end token
    probabilities: list[float]
    steps: int  # that the decoder took, for each beam
    attention: torch.Tensor  # (encoded tokens,) how much its last layer looked at each


def write(
    decoder: Decoder,
    memories: Sequence[torch.Tensor],
    longest: int,
    beams: int = 1,
    allow_empty: bool = False,
) -> list[Written]:
    """`memories` are (encoded tokens, width). A question leaves once all its beams have ended."""
    device, eos = decoder.embeddings.device, decoder.eos
    drafts, asked, done = Drafts(memories), list(range(len(memories))), {}
    looks = [memory.new_zeros(len(memory)) for memory in memories]
    ids = torch.full((len(asked), beams, 1), decoder.start, device=device)
    totals = torch.full((len(asked), beams), -torch.inf, device=device)
    totals[:, 0] = 0  # all beams start alike, so only one may branch
    while asked:
        last = ids[..., -1].reshape(-1, 1)
        gains = decoder.logits(decoder.states(last, drafts)[:, 0]).log_softmax(1)
        for question, attention in zip(
            asked, drafts.attention[len(decoder.layers) - 1], strict=True
        ):
            looks[question] += attention.sum(0)
        if drafts.written == 1 and not allow_empty:
            gains[:, eos] = -torch.inf
        gains, tokens = gains.topk(beams)
        ended = last == eos  # such a beam goes on in one way only, for free
        gains = gains.masked_fill(ended, -torch.inf)
        gains[:, :1].masked_fill_(ended, 0)
        tokens = tokens.masked_fill(ended, eos).view(len(asked), -1)
        totals, best = (totals.view(-1, 1) + gains).view(len(asked), -1).topk(beams)
        rows = best // beams + beams * torch.arange(len(asked), device=device)[:, None]
        ids = torch.cat([ids.flatten(0, 1)[rows], tokens.gather(1, best)[..., None]], 2)

        over = ((ids[..., -1] == eos).all(1) | (drafts.written == longest)).tolist()
        going = [place for place, stop in enumerate(over) if not stop]
        for place, question in enumerate(asked):
            if over[place]:
                answers = [[i for i in beam if i != eos] for beam in ids[place, :, 1:].tolist()]
                chances = totals[place].exp().tolist()
                done[question] = Written(answers, chances, drafts.written, looks[question].cpu())
        if beams > 1 or any(over):
            drafts.keep(going, rows[going].flatten())
            asked, ids, totals = [asked[place] for place in going], ids[going], totals[going]
    return [done[question] for question in range(len(memories))]
