import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from skimqa.engine import Pack, Tower
from skimqa.engine.cpu import CpuOperations
from skimqa.engine.kernels import Product, add_norm, attend, launch, quantise
from skimqa.engine.operations import Operations


def product(tokens, columns, scaled):
    if not scaled:
        return Product(torch.randn(tokens, columns))
    filler = torch.full((3, columns), torch.nan)
    raw = torch.cat([torch.randn(tokens, columns), filler])
    return Product(raw, torch.rand(tokens, 2) * 2, torch.randn(2, columns))


@pytest.mark.parametrize("seed", range(30))
def test_attention_equals_torch_on_each_tower_alone(seed):
    chance = random.Random(seed)
    torch.manual_seed(seed)
    heads, size = chance.randint(1, 4), chance.choice([1, 8, 26, 32, 64, 80, 128])
    lengths = [chance.choice([1, 2, 31, 32, 33, 100, 512]) for _ in range(chance.randint(1, 4))]
    qkv = product(sum(lengths), 3 * heads * size, scaled=seed % 2)
    found = attend(qkv, torch.tensor([0, *lengths]).cumsum(0), max(lengths), heads)
    for rows, own in zip(qkv.values().split(lengths), found.split(lengths), strict=True):
        parts = rows.double().view(len(rows), 3, heads, size).permute(1, 2, 0, 3)
        expected = F.scaled_dot_product_attention(*parts).transpose(0, 1).flatten(1)
        torch.testing.assert_close(own, expected.float(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", [Operations, CpuOperations])
def test_a_relative_bias_goes_by_original_positions(kind):
    torch.manual_seed(0)
    towers = [Tower(np.zeros(n, int), np.zeros(n, int), range(n)) for n in (70, 1, 90)]
    towers[2].positions = np.r_[:40, 50, 60:90]
    pack, bias = Pack(towers, torch.randn(142, 3 * 2 * 16)), torch.randn(2, 179)
    operations = kind(torch.float32, torch.device("cpu"))
    found = operations.attend(pack.hidden, pack, 2, bias).split(pack.lengths)
    for tower, rows, own in zip(towers, pack.hidden.split(pack.lengths), found, strict=True):
        queries, keys, values = rows.view(-1, 3, 2, 16).permute(1, 2, 0, 3)
        scores = queries @ keys.mT / 4 + bias[:, tower.positions - tower.positions[:, None] + 89]
        torch.testing.assert_close(own, (scores.softmax(2) @ values).transpose(0, 1).flatten(1))
    with pytest.raises(ValueError, match="too short"):
        operations.attend(pack.hidden, pack, 2, bias[:, 1:-1])


def test_attention_survives_huge_scores():
    qkv = torch.randn(40, 24) * 300
    expected = F.scaled_dot_product_attention(*qkv.view(1, 40, 3, 8).unbind(2))[0]
    torch.testing.assert_close(attend(Product(qkv), torch.tensor([0, 40]), 40, 1), expected)


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("width", [7, 64, 312])
def test_add_norm_equals_torch(width, scaled):
    update, residual = product(37, width, scaled), torch.randn(37, width) + 20
    weight, bias = torch.randn(2, width)
    found = add_norm(update, residual, torch.stack([weight, bias, torch.full((width,), 0.01)]))
    expected = F.layer_norm(update.values() + residual, (width,), weight, bias, 0.01)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("gelu", [False, True])
@pytest.mark.parametrize("size", [0.0, 1.0, 50.0])
def test_quantising_is_off_by_at_most_half_a_step(size, gelu):
    torch.manual_seed(0)
    x, (centre, factor) = torch.randn(37, 100) * size, torch.rand(2, 100) * size
    codes, rows = quantise(Product(x), torch.stack([centre, factor]), 40, gelu)
    expected = ((F.gelu(x) if gelu else x) - centre) * factor
    assert codes.shape == (40, 100)
    error = (codes[:37] * rows[:, :1] + rows[:, 1:] - expected).abs()
    assert (error <= 0.55 * rows[:, :1]).all()
    assert (rows[:, 0] <= (expected.amax(1) - expected.amin(1)) / 250 + 1e-20).all()


def test_kernels_give_the_same_without_openmp(monkeypatch):
    qkv, bounds = product(90, 48, scaled=True), torch.tensor([0, 50, 90])
    with_team = attend(qkv, bounds, 50, 2)
    monkeypatch.setattr(launch, "_run_on_team", None)
    assert torch.equal(attend(qkv, bounds, 50, 2), with_team)
