"""The GPU path. Without a GPU it runs on the CPU, with a stand-in for flash attention."""

from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch
import torch.nn.functional as F
from test_engine import ITEMS, error_of, read, reader_of

from skimqa import Reader
from skimqa.blockskim import BlockSkim
from skimqa.engine import Pack, PackedRunner, cuda, packed
from skimqa.engine.precision import DTYPES
from skimqa.reader import dial

needs_gpu = pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU")


def slow_flash(queries, keys, values, bounds, key_bounds, longest, longest_keys):
    if queries.dtype == torch.float32:
        raise RuntimeError("FlashAttention only support fp16 and bf16 data type")
    lengths = bounds.diff().tolist()
    assert bounds.dtype == torch.int32 and key_bounds is bounds and queries.stride(2) == 1
    assert longest == longest_keys == max(lengths)
    each = zip(*(x.transpose(0, 1).split(lengths, 1) for x in (queries, keys, values)), strict=True)
    return torch.cat([F.scaled_dot_product_attention(*own) for own in each], 1).transpose(0, 1)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request, monkeypatch):
    monkeypatch.setattr(cuda, "runs_flash", cuda.runs_flash.__wrapped__)
    if request.param == "cpu":
        monkeypatch.setattr("torch.nn.attention.varlen.varlen_attn", slow_flash)
        monkeypatch.setattr(
            packed, "choose_operations", lambda name, own: cuda.CudaOperations(DTYPES[name], own)
        )
    return torch.device(request.param)


@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-4), ("bf16", 0.1), ("fp16", 0.02)])
def test_logits_are_the_stock_models(device, precision, limit):
    reader = reader_of("electra")
    assert error_of(reader, read(reader, PackedRunner(reader.encoder, precision, device))) < limit


def test_skimming_drops_what_the_stock_runner_drops(device):
    reader = reader_of("bert")
    stock = read(reader, "stock", BlockSkim(tiny.heads(reader.model), 0.3))
    policy = BlockSkim(tiny.heads(reader.model).to(device), 0.3)
    towers = read(reader, PackedRunner(reader.encoder, "fp32", device), policy)
    assert sum(len(tower.output) for tower in towers) < sum(len(tower.ids) for tower in towers)
    assert [t.depths().tolist() for t in towers] == [t.depths().tolist() for t in stock]


def test_half_precision_pads_nothing(device, monkeypatch):
    if device.type == "cuda" and torch.cuda.get_device_capability()[0] < 8:
        pytest.skip("flash attention needs Ampere")
    reader = reader_of("bert")
    monkeypatch.delattr(Pack, "padded")
    assert error_of(reader, read(reader, PackedRunner(reader.encoder, "fp16", device))) < 0.02


def test_flash_attention_that_mixes_towers_is_not_used(monkeypatch):
    def careless(queries, keys, values, *_):
        whole = torch.tensor([0, len(keys)], dtype=torch.int32)
        return slow_flash(queries, keys, values, whole, whole, len(keys), len(keys))

    monkeypatch.setattr("torch.nn.attention.varlen.varlen_attn", careless)
    assert not cuda.runs_flash.__wrapped__(torch.device("cpu"), torch.float16, 8)


@pytest.mark.parametrize("flash", [True, False])
def test_a_layer_and_compaction_read_nothing_back(monkeypatch, flash):
    """Meta tensors hold no values to read. They also check our call to the real `varlen_attn`."""
    reader, meta = reader_of("bert"), torch.device("meta")
    monkeypatch.setattr(cuda, "runs_flash", lambda *_: flash)
    layer = cuda.CudaOperations(torch.bfloat16, meta).layer(packed._weights(reader.encoder, 0, {}))
    towers = tiny.unread_windows(reader, ITEMS)
    pack = Pack(towers, torch.empty(sum(len(tower.ids) for tower in towers), 32, device=meta))
    layer(pack, with_attention=False)
    kept = pack.compact(~pack.in_context)
    assert (kept.hidden.shape, kept.hidden.dtype) == ((sum(kept.lengths), 32), torch.float32)


@needs_gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_layer_and_compaction_do_not_wait_for_the_gpu(precision):
    reader = reader_of("bert")
    runner = PackedRunner(reader.encoder, precision, torch.device("cuda"))
    towers = tiny.unread_windows(reader, ITEMS)
    pack = Pack(towers, runner.embed(towers))
    torch.cuda.set_sync_debug_mode("error")
    try:
        runner.layer(pack, with_attention=False)
        kept = pack.compact(~pack.in_context)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.equal(kept.hidden, pack.hidden[np.flatnonzero(~pack.in_context)])


def test_a_question_too_small_to_gain_is_read_in_full(saved, monkeypatch):
    def reader(skim):
        options = {"max_loss": 100, "precision": "fp32", "device": "cpu"}
        return Reader.from_pretrained(saved / "model", skim=skim, **options)

    items = [{"question": "Who cut the road?", "passages": tiny.PARAGRAPHS[:n]} for n in (2, 6)]
    small, large = (reader(saved / "skimmer").ask(**item) for item in items)
    monkeypatch.setattr(dial, "break_even_flops", lambda _: small.cost.full_flops + 1)
    whole = reader(False).ask(**items[0])
    assert reader(saved / "skimmer").ask_many(items) == [whole, large]
    assert whole.cost.saving == 1 < small.cost.saving


@pytest.mark.parametrize(("major", "count", "flops"), [(9, 132, 1.98e13), (7, 40, 1.5e12)])
def test_a_smaller_card_skims_smaller_questions(monkeypatch, major, count, flops):
    card = SimpleNamespace(major=major, multi_processor_count=count)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    assert dial.break_even_flops(torch.device("cuda")) == flops
    assert dial.break_even_flops(torch.device("cpu")) == 0


@needs_gpu
def test_a_reader_answers_as_on_the_cpu(saved, monkeypatch):
    monkeypatch.setattr(dial, "break_even_flops", lambda _: 0)
    items = [*ITEMS, {"question": "Who cut the road?", "passages": tiny.PARAGRAPHS}]
    options = {"skim": saved / "skimmer", "max_loss": 100, "precision": "fp32"}
    here, there = (
        Reader.from_pretrained(saved / "model", device=device, **options).ask_many(items)
        for device in ("cpu", "cuda")
    )
    assert [r.answers[0].text for r in there] == [r.answers[0].text for r in here]
