import random

import numpy as np
import pytest
import tiny
import torch
import torch.nn.functional as F
from transformers.activations import get_activation

from skimqa.engine import Encoder, Pack, PackedRunner, Tower, kernels
from skimqa.engine.cpu import CpuOperations
from skimqa.engine.int8 import Int8Operations
from skimqa.engine.kernels import Product, add_norm, attend, launch, quantise
from skimqa.engine.operations import Operations


def product(tokens, columns, scaled):
    if not scaled:
        return Product(torch.randn(tokens, columns))
    filler = torch.full((3, columns), torch.nan)
    raw = torch.cat([torch.randn(tokens, columns), filler])
    return Product(raw, torch.rand(tokens, 2) * 2, torch.randn(2, columns))


def plain(product):
    raw, rows, columns = product
    if not len(rows):
        return raw
    return raw[: len(rows)] * rows[:, :1] + rows[:, 1:] * columns[0] + columns[1]


needs_own_product = pytest.mark.skipif(not kernels.can_multiply(64, 64), reason="left to oneDNN")


@needs_own_product
@pytest.mark.parametrize("rows", [1, 2, 3, 4, 5, 6, 7, 25, 193, 400])
def test_int8_products_are_exact(rows, threads):
    torch.manual_seed(rows)
    store = kernels.PanelStore()
    for outputs, inputs in [(64, 8), (192, 104), (128, 4096)]:
        x = torch.randint(256, (rows, inputs), dtype=torch.uint8)
        codes = torch.randint(-127, 128, (outputs, inputs), dtype=torch.int8)
        x[0], codes[0], codes[1], steps = 255, 127, -127, torch.rand(outputs)
        if kernels.sums_in_16_bits():  # the first two rows then reach the limit exactly
            room = 128 / kernels.largest_short_sums(codes.double())
            codes = (codes * room[:, None].clamp(max=1) * 1.000001).to(torch.int8)
            assert codes[0, 0] == 32
        found = kernels.multiply(x, store.add(codes, steps))
        assert torch.equal(found, (x.double() @ codes.double().T).float() * steps)


@needs_own_product
@pytest.mark.parametrize(("heads", "inner"), [(2, 512), (4, 64)])
def test_the_fused_layer_is_its_steps_and_near_fp32(heads, inner, threads):
    model = tiny.model(
        hidden_size=128, num_attention_heads=heads, intermediate_size=inner, initializer_range=0.05
    )
    towers = [Tower(np.zeros(n, int), np.zeros(n, int), range(n)) for n in (70, 1, 133)]
    hidden = torch.randn(204, 128)

    def after(precision, with_attention=False, count=3):
        pack = Pack(towers[:count], hidden[: sum(len(t.ids) for t in towers[:count])])
        PackedRunner(Encoder(model), precision, torch.device("cpu")).layer(pack, with_attention)
        return pack.hidden

    fused = after("int8")
    assert torch.equal(fused, after("int8", with_attention=True))
    assert torch.equal(fused[:70], after("int8", count=1))
    assert 1e-4 < (fused - after("fp32")).std() < 0.02


def test_values_undo_the_scales():
    scaled = product(9, 50, scaled=True)
    torch.testing.assert_close(kernels.values(scaled), plain(scaled))


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("seed", range(30))
def test_attention_equals_torch_on_each_tower_alone(seed, exact):
    chance = random.Random(seed)
    torch.manual_seed(seed)
    heads, size = chance.randint(1, 4), chance.choice([1, 8, 26, 32, 64, 80, 128])
    lengths = [chance.choice([1, 2, 31, 32, 33, 100, 512]) for _ in range(chance.randint(1, 4))]
    qkv = product(sum(lengths), 3 * heads * size, scaled=seed % 2)
    found = attend(qkv, np.cumsum([0, *lengths]), max(lengths), heads, exact=exact)
    for rows, own in zip(plain(qkv).split(lengths), found.split(lengths), strict=True):
        parts = rows.double().view(len(rows), 3, heads, size).permute(1, 2, 0, 3)
        expected = F.scaled_dot_product_attention(*parts).transpose(0, 1).flatten(1)
        if exact:
            torch.testing.assert_close(own, expected.float(), atol=1e-4, rtol=1e-4)
        else:
            assert (own - expected).norm() < 0.02 * expected.norm()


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
    torch.testing.assert_close(attend(Product(qkv), np.array([0, 40]), 40, 1), expected)


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("width", [7, 64, 312])
def test_add_norm_equals_torch(width, scaled):
    update, residual = product(37, width, scaled), torch.randn(37, width) + 20
    weight, bias = torch.randn(2, width)
    found = add_norm(update, residual, torch.stack([weight, bias, torch.full((width,), 0.01)]))
    expected = F.layer_norm(plain(update) + residual, (width,), weight, bias, 0.01)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("gelu", [False, True])
@pytest.mark.parametrize("size", [0.0, 1.0, 50.0])
def test_quantising_is_off_by_at_most_half_a_step(size, gelu):
    torch.manual_seed(0)
    x, (centre, factor) = torch.randn(37, 100) * size, torch.rand(2, 100) * size
    codes, rows = quantise(Product(x), torch.stack([centre, factor]), 40, kernels.Activation(gelu))
    expected = ((F.gelu(x) if gelu else x) - centre) * factor
    assert codes.shape == (40, 100)
    error = (codes[:37] * rows[:, :1] + rows[:, 1:] - expected).abs()
    assert (error <= 0.55 * rows[:, :1]).all()
    assert (rows[:, 0] <= (expected.amax(1) - expected.amin(1)) / 250 + 1e-20).all()


def test_rms_norm_equals_torch():
    x, weight = torch.randn(37, 100) + 1, torch.randn(100)
    found = CpuOperations(torch.float32, torch.device("cpu")).rms_norm(weight, 0.5)(x)
    torch.testing.assert_close(found, F.rms_norm(x, (100,), weight, 0.5))


@pytest.mark.parametrize(
    ("kind", "limit"), [(Operations, 1e-5), (CpuOperations, 1e-5), (Int8Operations, 0.03)]
)
@pytest.mark.parametrize("activation", ["gelu", "gelu_new", "relu"])
def test_a_wider_first_matrix_is_gated(kind, limit, activation):
    torch.manual_seed(0)
    x, up, down = torch.randn(9, 64), torch.randn(200, 64) / 8, torch.randn(64, 100)
    operations = kind(torch.float32, torch.device("cpu"))
    step = operations.feed_forward((up, up[:, 0], None), (down, down[:, 0], None), activation)
    gate, linear = F.linear(x, up, up[:, 0]).chunk(2, 1)
    expected = F.linear(get_activation(activation)(gate) * linear, down, down[:, 0])
    assert (operations.values(step(x)) - expected).norm() < limit * expected.norm()


def test_kernels_give_the_same_without_openmp(monkeypatch):
    qkv, bounds = product(90, 48, scaled=True), np.array([0, 50, 90])
    with_team = attend(qkv, bounds, 50, 2)
    monkeypatch.setattr(launch, "_run_on_team", None)
    assert torch.equal(attend(qkv, bounds, 50, 2), with_team)
