"""The research bench with a Fusion-in-Decoder reader."""

import pytest
import tiny_t5
import torch
from running import write_lines

from skimqa import Policy, Reader, Skimmer
from skimqa.adaptive import Cascade, TopK
from skimqa.ape import Gated
from skimqa.ape.gated import ApeModel
from skimqa.blockskim import BlockHeads, BlockSkim
from skimqa.engine.adapter import Adapter
from skimqa.fit import FitSettings
from skimqa.measure import audit_flops, explain
from skimqa.measure.log import read_lines
from skimqa.reader.fingerprint import fingerprint
from skimqa.reader.points import Calibration
from skimqa.reader.skimmer import Description
from skimqa.sweep import SweepConfig, plots, sweep

ITEMS = tiny_t5.items(4, seed=1)


@pytest.fixture(scope="module")
def fid(tmp_path_factory):
    """A T5's folder, with untrained heads and an adapter that changes its answers."""
    folder, model, tokenizer = tmp_path_factory.mktemp("fid"), tiny_t5.model(), tiny_t5.tokenizer()
    view = Reader(model, tokenizer, skim=False).encoder
    heads = BlockHeads(FitSettings(layers=[1, 2]).heads_for(view.shape))
    about = Description("t5", fingerprint(view), 4, heads.settings, Calibration("fp32", 0, []), {})
    skimmer = Skimmer(about, heads, {}, ApeModel(4, 32))
    skimmer.adaptive.beliefs[:, :3] = 1
    skimmer.adopt(Adapter.fresh(model, [model.encoder.block[0].layer[0].SelfAttention.o], rank=2))
    for update in skimmer.adapter.updates.values():
        torch.nn.init.normal_(update.up, std=3)
    for part in (model, tokenizer, skimmer):
        part.save_pretrained(folder)
    return folder


def reader_of(fid, **options):
    usual = {"skim": Policy(), "precision": "fp32", "max_answer_len": 3}
    return Reader.from_pretrained(fid, **usual | options)


@pytest.fixture
def run(fid, tmp_path, monkeypatch):
    monkeypatch.setattr(plots, "save_plots", lambda *_: None)

    def run(**keys):
        usual = {"model": str(fid), "precisions": ["fp32"], "max_answer_len": 3, "timed": 0}
        return {r["name"]: r for r in sweep(ITEMS, tmp_path / "out", SweepConfig(**usual | keys))}

    return run


def same_as_alone(tmp_path, name, reader):
    lines = read_lines(tmp_path / "out/predictions/model.jsonl")
    found = [(own["answer"], own["flops"]) for own in lines if own["setting"] == name]
    return found == [(r.answers[0].text, r.cost.flops) for r in reader.ask_many(ITEMS)]


def test_a_sweep_gives_what_each_setting_gives_alone(run, fid, tmp_path):
    rows = run(methods=["gated=7", "top-k=2", "block-skim=0.9", "cascade=0.1"], timed=1, repeats=1)
    alone = {
        "full": {},
        "gated budget=7": {"scheduler": Gated(7)},
        "top-k k=2": {"scheduler": TopK(2)},
        "block-skim threshold=0.9": {"skim": BlockSkim(Skimmer.from_pretrained(fid).heads, 0.9)},
        "cascade margin=0.1": {"scheduler": Cascade(0.1)},
    }
    for name, options in alone.items():
        assert same_as_alone(tmp_path, f"{name}, fp32", reader_of(fid, **options))
    parts = rows["top-k k=2, fp32"]["breakdown"]
    assert parts["heads"] == 0 < parts["decoder"] < rows["full, fp32"]["breakdown"]["decoder"]
    assert rows["gated budget=7, fp32"]["breakdown"]["heads"] > 0
    assert "random, at the cost of gated budget=7, fp32" in rows


def test_fewer_passages_save_against_all_of_them(run):
    rows = run(methods=["full"], passages=[1], baselines=False)
    row = rows["full, passages=1, fp32"]
    assert row["saving"] == rows["full, fp32"]["flops"] / row["flops"] > 1.5


def test_fitted_skimmers_are_compared_with_the_fid_and_not_its_base(run, fid, tmp_path):
    write_lines(tmp_path / "fit.jsonl", tiny_t5.items(10, most=1))
    fit = [{"passages": False, "epochs": 1, "thresholds": [], "layers": [1]}]
    run(methods=["block-skim=0.5"], fit_data=str(tmp_path / "fit.jsonl"), fit=fit, baselines=False)
    assert same_as_alone(tmp_path, "full, fp32", reader_of(fid))
    assert not same_as_alone(tmp_path, "full, fp32", reader_of(fid, skim=False))


def test_a_method_that_ranks_spans_is_refused_before_any_work(run, tmp_path):
    with pytest.raises(ValueError, match="complete passages"):
        run(methods=["fixed-depth"])
    assert not (tmp_path / "out").exists()


def test_the_ledger_agrees_with_fvcore_for_the_adaptive_encoder(fid):
    reader = reader_of(fid, scheduler=Gated(6), max_answer_len=1)
    item = {"question": "Who?", "passages": ["grey slate " * 20, "the old road " * 12]}
    ledger, counted = audit_flops(reader, [item])
    assert ledger.total == reader.ask(**item).cost.flops == pytest.approx(counted.total, rel=0.01)
    assert (counted.layers, counted.decoder) == (ledger.layers, ledger.decoder)


def test_the_page_shows_the_encoders_depths(fid):
    reader, passages = reader_of(fid, scheduler=TopK(1)), ["grey slate", "the old road"]
    page = explain(reader, "Who?", passages=passages)
    assert page.result == reader.ask("Who?", passages=passages)
    assert [{piece.depth for piece in own} for own in page.pieces] == [{4}, {0}]
    assert "never read" in page.html
