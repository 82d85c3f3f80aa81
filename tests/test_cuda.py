"""The GPU path. Without a GPU it runs on the CPU, with a stand-in for flash attention."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tiny
import torch
import torch.nn.functional as F
from test_engine import ITEMS, error_of, read, reader_of

from skimqa import Reader
from skimqa.blockskim import BlockSkim
from skimqa.engine import Pack, PackedRunner, Tower, cuda, packed
from skimqa.engine.precision import DTYPES
from skimqa.reader import dial

needs_gpu = pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU")


def slow_flash(queries, keys, values, bounds, key_bounds, longest, longest_keys):
    if queries.dtype == torch.float32:
        raise RuntimeError("FlashAttention only support fp16 and bf16 data type")
    lengths = bounds.diff().tolist()
    assert bounds.dtype == torch.int32 and key_bounds is bounds and queries.stride(2) == 1
    assert longest == longest_keys == max(lengths)
    used = (x[: bounds[-1]].transpose(0, 1) for x in (queries, keys, values))
    each = zip(*(x.split(lengths, 1) for x in used), strict=True)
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
    def careless(queries, keys, values, bounds, *_):
        whole = bounds[[0, -1]]
        return slow_flash(queries, keys, values, whole, whole, whole[1], whole[1])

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


@needs_gpu
@pytest.mark.parametrize("lengths", [[1], [256], [3] * 40, [100, 512, 7], [300] * 20, [513, 2]])
def test_a_graph_computes_the_plain_layer_whatever_its_spare_rows_hold(lengths):
    runner = PackedRunner(reader_of("bert").encoder, "fp16", torch.device("cuda"))
    layer, hidden = runner.layers[0], torch.randn(sum(lengths), 32, device="cuda")
    for own in (lengths, lengths[::-1]):
        towers = [Tower(np.zeros(n, int), np.zeros(n, int), range(n)) for n in own]
        graphed, plain = Pack(towers, hidden), Pack(towers, hidden)
        layer.stage.hidden.fill_(torch.nan)
        layer(graphed, with_attention=False)
        layer(plain, with_attention=True)
        torch.testing.assert_close(graphed.hidden, plain.hidden, atol=0.01, rtol=0)


@needs_gpu
def test_threads_share_a_reader_while_it_captures_graphs():
    model = tiny.model()
    first, second = (Reader(model, tiny.tokenizer(), skim=False, device="cuda") for _ in range(2))
    batches = [tiny.items(count) for count in (1, 3, 9, 20)] * 4
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(first.ask_many, batches)) == list(map(second.ask_many, batches))


def test_a_question_too_small_to_gain_is_read_in_full(saved, monkeypatch):
    def reader(**options):
        return Reader.from_pretrained(
            saved / "model", max_loss=100, precision="fp32", device="cpu", **options
        )

    small, large = (
        {"question": "Who cut the road?", "passages": tiny.PARAGRAPHS[:n]} for n in (2, 6)
    )
    skimmed = reader(skim=saved / "skimmer").ask_many([small, large])
    monkeypatch.setattr(dial, "break_even_flops", lambda _: skimmed[0].cost.full_flops + 1)
    expected = [reader(skim=False).ask(**small), skimmed[1]]
    assert reader(skim=saved / "skimmer").ask_many([small, large]) == expected
    assert expected[0].cost.saving == 1 < skimmed[0].cost.saving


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
