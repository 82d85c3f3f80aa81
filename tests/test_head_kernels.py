"""The heads' kernels against the torch modules that they stand in for."""

import numpy as np
import pytest
import tiny
import torch

from skimqa import Reader
from skimqa.adaptive.heads import LayerHead
from skimqa.blockskim import Blocks, BlockSkim
from skimqa.blockskim.heads import HeadSettings, HiddenStateHead
from skimqa.engine import Pack, Tower


def random_pack(chance, width):
    """Towers with gaps, from one token to hundreds. Some have no context left."""
    towers = []
    for _ in range(chance.integers(1, 6)):
        question, context = chance.choice([1, 5, 300]), chance.choice([0, 1, 8, 9, 70, 380])
        ids = chance.integers(40, size=question + context + 1)
        towers.append(Tower(ids, ids * 0, range(question, question + context)))
        kept = np.repeat(chance.random(len(ids)) < chance.random(), chance.choice([1, 20]))
        towers[-1].positions = np.union1d(0, kept[: len(ids)].nonzero()[0])
        towers[-1].uses_kernels = True
    return Pack(towers, torch.randn(sum(len(tower.positions) for tower in towers), width) * 3)


def block_head(width, pre_norm=False, kind=HiddenStateHead):
    head = kind(HeadSettings("hidden", 8, [1], [0], [1], width, 1, pre_norm=pre_norm)).eval()
    with torch.no_grad():
        head.repeated.normal_()
        head.out.weight *= 10
    return head


@pytest.mark.parametrize("seed", range(24))
def test_the_kernels_equal_the_modules(seed, threads):
    chance = np.random.default_rng(seed)
    torch.manual_seed(seed)
    width, pre_norm = int(chance.choice([3, 32, 312])), seed % 3 == 0
    pack = random_pack(chance, width)
    blocks = Blocks(pack, int(chance.choice([1, 4, 8, 32])))
    scorer, judge = block_head(width, pre_norm), LayerHead(width, pre_norm).eval()
    judge.calibration.normal_()
    with torch.no_grad():
        chances, (logits, spans) = scorer(blocks).softmax(1), judge(pack)
    scorer.forward = judge.forward = None  # so that only a kernel can answer
    np.testing.assert_allclose(scorer.chances(blocks), chances, atol=2e-5)
    found = judge.judge(pack)
    np.testing.assert_allclose(
        found[0], logits * judge.calibration[0] + judge.calibration[1], 0, 2e-5
    )
    torch.testing.assert_close(found[1], spans, atol=2e-5, rtol=0)


def test_a_kernel_sees_weights_change_and_spares_a_subclass():
    class Contrary(HiddenStateHead):
        def score(self, blocks):
            return -super().score(blocks)

    blocks = Blocks(random_pack(np.random.default_rng(0), 32), 8)
    for head in (block_head(32), block_head(32, kind=Contrary), block_head(32).double()):
        head.chances(blocks)
        with torch.no_grad():
            head.near.weight *= 2
            np.testing.assert_allclose(head.chances(blocks), head(blocks).softmax(1), atol=2e-5)


def test_a_head_for_another_width_is_refused():
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        block_head(16).chances(Blocks(random_pack(np.random.default_rng(0), 32), 8))


@pytest.mark.parametrize(("runner", "calls_torch"), [("packed", False), ("stock", True)])
def test_only_the_packed_runner_brings_in_kernels(runner, calls_torch):
    model, calls = tiny.model(), []
    heads = tiny.heads(model)
    heads["1"].register_forward_hook(lambda *_: calls.append(1))
    reader = Reader(model, tiny.tokenizer(), skim=BlockSkim(heads, 0.3), runner=runner)
    cost = reader.ask(**tiny.items(1)[0]).cost
    assert cost.flops != cost.full_flops
    assert bool(calls) == calls_torch
