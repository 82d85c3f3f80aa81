import itertools
from contextlib import ExitStack

import numpy as np
import pytest
import tiny
import torch
from torch.utils.flop_counter import FlopCounterMode

from skimqa import Policy, Reader, skimming
from skimqa.blockskim import BlockSkim
from skimqa.engine import Engine, PackedRunner, StockRunner, onednn

CPU = torch.device("cpu")
ITEMS = tiny.items(7)
CLOSE = {"atol": 2e-4, "rtol": 0}


def reader_of(family, **changes):
    return Reader(tiny.model(family, **changes), tiny.tokenizer(family), skim=False, device="cpu")


def read(reader, runner, policy=None, items=ITEMS):
    if isinstance(runner, str):
        if runner != "stock" and not reader.encoder.is_plain:
            pytest.skip("this family runs on its own modules only")
        stock = runner == "stock"
        runner = StockRunner(reader.encoder) if stock else PackedRunner(reader.encoder, runner, CPU)
    towers = tiny.unread_windows(reader, items)
    with torch.no_grad():
        Engine(runner, policy).read(towers)
    return towers


def stock_logits(reader, item):
    with torch.no_grad():
        out = reader.model(**tiny.encoded(reader.tokenizer, [item]))
    return torch.stack([out.start_logits[0], out.end_logits[0]], 1)


def error_of(reader, towers):
    """The root-mean-square error of the logits, as a share of their spread."""
    expected = torch.cat([stock_logits(reader, item) for item in ITEMS])
    return float((torch.cat([t.output for t in towers]) - expected).std() / expected.std())


@pytest.mark.parametrize("runner", ["stock", "fp32"])
def test_without_skimming_logits_match_the_stock_model(family, runner):
    reader = reader_of(family)
    for item, tower in zip(ITEMS, read(reader, runner), strict=True):
        torch.testing.assert_close(tower.output, stock_logits(reader, item), **CLOSE)


def masked_logits(reader, item, tower):
    """The model's own forward, with the tokens that `DropByToken` drops barred as keys."""
    alive, heights = np.ones(len(tower.ids), bool), itertools.count()

    def bar(_layer, args, kwargs):
        if height := next(heights):
            alive[tower.context] &= tower.ids[tower.context] % 4 != height
        own = kwargs.pop("attention_mask") if len(args) == 1 else args[1]
        mask = torch.tensor(alive).expand(1, 1, len(alive), -1)
        return (args[0], mask if own is None else mask & own.bool(), *args[2:]), kwargs

    with ExitStack() as hooks:
        for layer in set(reader.encoder.layers):
            hooks.enter_context(layer.register_forward_pre_hook(bar, with_kwargs=True))
        return stock_logits(reader, item), alive


@pytest.mark.parametrize("runner", ["stock", "fp32"])
def test_dropping_equals_masking(family, runner):
    reader = reader_of(family)
    for item, tower in zip(ITEMS, read(reader, runner, tiny.DropByToken()), strict=True):
        assert len(tower.positions) < len(tower.ids)
        masked, alive = masked_logits(reader, item, tower)
        assert tower.positions.tolist() == np.flatnonzero(alive).tolist()
        torch.testing.assert_close(tower.output, masked[alive], **CLOSE)


@pytest.mark.parametrize("kind", ["hidden", "attention"])
def test_both_runners_and_the_hooks_agree(family, kind):
    reader = reader_of(family)
    policy = BlockSkim(tiny.heads(reader.model, kind), 0.3 if kind == "hidden" else 1.0)
    with skimming(reader.model, policy) as trace, torch.no_grad():
        out = reader.model(**tiny.encoded(reader.tokenizer, ITEMS))
    hooked = torch.stack([out.start_logits, out.end_logits], 2)
    stock, fast = read(reader, "stock", policy), read(reader, reader.runner_for("fp32"), policy)
    assert trace.flops < trace.full_flops
    for row, towers in enumerate(zip(stock, fast, trace.towers, strict=True)):
        assert len({tuple(tower.depths()) for tower in towers}) == 1
        assert len({tower.flops for tower in towers}) == 1
        torch.testing.assert_close(towers[1].output, towers[0].output, **CLOSE)
        torch.testing.assert_close(hooked[row, towers[0].positions], towers[0].output, **CLOSE)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_tower_does_not_depend_on_its_batch_mates(precision):
    reader = reader_of("roberta")
    policy, runner = BlockSkim(tiny.heads(reader.model), 0.3), reader.runner_for(precision)
    items = tiny.items(40)
    for item, together in zip(items, read(reader, runner, policy, items), strict=True):
        (alone,) = read(reader, runner, policy, [item])
        assert alone.flops == together.flops
        torch.testing.assert_close(alone.output, together.output, **CLOSE)


def test_towers_at_different_heights_advance_together():
    reader = reader_of("bert")
    towers, engine = tiny.unread_windows(reader, ITEMS), Engine(reader.runner_for("fp32"))
    with torch.no_grad():
        for count in (2, 4, 6):
            engine.advance(towers[:count])
        assert [tower.height for tower in towers] == [3, 3, 2, 2, 1, 1, 0]
        engine.read(towers)
    assert error_of(reader, towers) < 1e-4


def test_a_lone_pack_climbs_as_it_would_layer_by_layer():
    reader = reader_of("bert")
    engine = Engine(reader.runner_for("fp32"), tiny.DropByToken())
    stepwise = tiny.unread_windows(reader, ITEMS[:3])
    for _ in reader.encoder.layers:
        engine.advance(stepwise)
    for tower, own in zip(read(reader, "fp32", engine.policy, ITEMS[:3]), stepwise, strict=True):
        assert (tower.flops, tower.hidden, tower.height) == (own.flops, None, 4)
        torch.testing.assert_close(tower.output, own.output, **CLOSE)


def test_the_ledger_equals_torchs_count_of_the_work_done(family):
    reader = reader_of(family, attn_implementation="eager")
    with FlopCounterMode(display=False) as counter:
        (tower,) = read(reader, "stock", tiny.DropByToken(), ITEMS[:1])
    assert tower.flops == counter.get_total_flops()
    with FlopCounterMode(display=False) as counter:
        stock_logits(reader, ITEMS[0])
    (whole,) = read(reader, "stock", None, ITEMS[:1])
    assert tower.flops < whole.flops == reader.encoder.shape.full_flops(len(whole.ids))
    assert whole.flops == counter.get_total_flops()


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_low_precision_is_close_but_really_rounded(family, precision):
    reader = reader_of(family)
    assert 1e-4 < error_of(reader, read(reader, precision)) < 0.1


@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-4), ("bf16", 0.1), ("int8", 0.1)])
def test_other_activations(precision, limit):
    reader = reader_of("bert", hidden_act="relu")
    assert error_of(reader, read(reader, precision)) < limit


@pytest.fixture
def no_fast_operators(monkeypatch):
    def absent(*_, **__):
        raise AttributeError("no such operator")

    for name in ("float_matmul", "int8_matmul"):
        monkeypatch.setattr(onednn, name, absent)
    for name in ("runs_float", "runs_int8"):
        monkeypatch.setattr(onednn, name, getattr(onednn, name).__wrapped__)


@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-4), ("bf16", 0.1), ("int8", 0.1)])
def test_every_precision_works_without_the_fast_operators(no_fast_operators, precision, limit):
    reader = reader_of("bert")
    assert reader.precision == "fp32"
    assert error_of(reader, read(reader, precision)) < limit


def test_an_operator_that_gives_wrong_numbers_is_not_used(monkeypatch):
    monkeypatch.setattr(onednn, "float_matmul", lambda w, b, gelu: lambda x: x @ w.T)
    assert not onednn.runs_float.__wrapped__(torch.float32)


def test_a_policy_that_returns_the_wrong_thing_is_named():
    class Careless(Policy):
        def keep(self, pack):
            return np.ones(3, bool)

    with pytest.raises(ValueError, match=r"Careless\.keep must return"):
        read(reader_of("bert"), "fp32", Careless())
