import csv
import json

import numpy as np
import pytest
import running
import tiny
import torch
import transformers as hf
from running import write_lines

from skimqa import MultiPassage, Policy, Ranker, Reader
from skimqa.adaptive import Cascade, FixedDepth, Greedy, Learned, TopK, TowerBuilder
from skimqa.blockskim import BlockSkim
from skimqa.engine import Engine, PackedRunner
from skimqa.measure import RandomBlocks, RandomTowers, log
from skimqa.measure.log import read_lines
from skimqa.metrics import score_answers
from skimqa.sweep import SweepConfig, plots, reading, sweep

cli = pytest.fixture(running.cli)
ITEMS = [item | {"answers": item["context"].split()[:9]} for item in tiny.items(10, seed=8)]
MANY = [
    {"question": item["question"], "passages": [i["context"] for i in tiny.items(6, seed)]}
    for seed, item in enumerate(ITEMS[:4])
]


@pytest.fixture
def run(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(plots, "save_plots", lambda *_: None)
    usual = {"model": str(saved / "model"), "skim": str(saved / "skimmer"), "timed": 0}

    def run(items, out="out", overwrite=False, **keys):
        config = SweepConfig(**usual | {"precisions": ["fp32"]} | keys)
        return {r["name"]: r for r in sweep(items, tmp_path / out, config, overwrite=overwrite)}

    return run


@pytest.fixture
def reader(saved):
    return Reader.from_pretrained(saved / "model", skim=saved / "skimmer", precision="fp32")


@pytest.fixture
def computed(monkeypatch):
    """The tokens of each layer that is really run."""
    tokens, layer = [], PackedRunner.layer

    def counted(runner, pack, with_attention):
        tokens.append(len(pack.hidden) if pack.in_context.sum() > 1 else 0)  # less the warm-up
        layer(runner, pack, with_attention)

    monkeypatch.setattr(PackedRunner, "layer", counted)
    return tokens


def same_as_alone(folder, name, results):
    lines = [
        own for own in read_lines(folder / "predictions/model.jsonl") if own["setting"] == name
    ]
    expected = [(result.answers[0].text, result.cost.flops) for result in results]
    assert [(line["answer"], line["flops"]) for line in lines] == expected


def test_shared_work_gives_what_each_setting_gives_alone(run, reader, saved, tmp_path):
    scorer = hf.AutoModelForSequenceClassification.from_config(tiny.model(num_labels=1).config)
    for part in (scorer, reader.tokenizer):
        part.save_pretrained(tmp_path / "ranker")
    ranker, blocks = Ranker(scorer.eval(), reader.tokenizer), BlockSkim(reader.skimmer.heads, 0.3)
    alone = {
        "block-skim=0.3": {"skim": blocks},
        "cascade=1": {"scheduler": Cascade(1)},
        "greedy=9": {"scheduler": Greedy(9)},
        "learned=9": {"scheduler": Learned(9)},
        "tower-builder=0.6": {"scheduler": TowerBuilder(0.6)},
        "fixed-depth=2": {"scheduler": FixedDepth(2)},
        "top-k=2": {"scheduler": TopK(2)},
        "top-k=3+block-skim=0.3": {"scheduler": TopK(3), "skim": blocks},
        "ranker=2": {"multi_passage": MultiPassage(window_words=None, ranker=ranker, keep=2)},
        "default=100": {"skim": True, "max_loss": 100},
    }
    rows = run(MANY, methods=list(alone), ranker=str(tmp_path / "ranker"))
    reader.save_pretrained(tmp_path / "model")
    names = [name for name, row in rows.items() if row["method"] not in ("full", "random")]
    for name, options in zip(names, alone.values(), strict=True):
        own = Reader.from_pretrained(
            tmp_path / "model", precision="fp32", **{"skim": False} | options
        )
        same_as_alone(tmp_path / "out", name, own.ask_many(MANY))


def test_weights_under_an_adapter_share_nothing_with_the_plain_ones(run, saved, tmp_path):
    reader = running.tuned_reader(saved)
    run(ITEMS, skim=str(saved / "tuned"), methods=["default=100"])
    same_as_alone(tmp_path / "out", "default max_loss=100, fp32", reader.ask_many(ITEMS))


def test_every_family_can_be_swept(family, run, tmp_path):
    model, tokenizer = tiny.model(family), tiny.tokenizer(family)
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "model")
    run(ITEMS[:3], model=str(tmp_path / "model"), skim=False, methods=["DropByToken"])
    results = Reader(model, tokenizer, skim=tiny.DropByToken(), precision="fp32").ask_many(
        ITEMS[:3]
    )
    same_as_alone(tmp_path / "out", "DropByToken, fp32", results)


def test_a_policy_that_changes_hidden_states_shares_nothing_after(run, reader, tmp_path):
    class Flip(Policy):
        def keep(self, pack):
            pack.hidden.neg_()

    run(ITEMS, methods=["Flip", "block-skim=0"])
    for name, skim in {"Flip, fp32": Flip(), "block-skim threshold=0, fp32": False}.items():
        own = Reader(reader.model, reader.tokenizer, skim=skim, precision="fp32")
        same_as_alone(tmp_path / "out", name, own.ask_many(ITEMS))


def test_twenty_schedulers_and_their_rivals_cost_one_reading(run, reader, computed):
    rows = run(MANY, methods=["greedy", "learned"], budgets=list(range(5, 15)))
    assert len(rows) == 1 + 4 + 2 * 20
    assert sum(computed) == 4 * sum(len(w.ids) for w in tiny.unread_windows(reader, MANY))


def test_rows_hold_the_scores_and_costs_of_their_predictions(run, reader):
    rows = run(ITEMS, thresholds=[0.3])
    row, rival = (
        rows[f"{own}block-skim threshold=0.3, fp32"] for own in ("", "random, at the cost of ")
    )
    skim = BlockSkim(reader.skimmer.heads, 0.3)
    results = Reader(reader.model, reader.tokenizer, skim=skim, precision="fp32").ask_many(ITEMS)
    scores = score_answers([r.answers[0].text for r in results], [i["answers"] for i in ITEMS])
    assert row["f1"] == pytest.approx(scores.f1.mean()) and row["f1"] > 0
    assert row["f1_change"] == pytest.approx(row["f1"] - rows["full, fp32"]["f1"])
    assert row["f1_over_random"] == pytest.approx(row["f1"] - rival["f1"])
    assert row["flops"] == sum(result.cost.flops for result in results) < row["full_flops"]
    padded = 10 * reader.encoder.shape.full_flops(384)
    assert row["padded_saving"] == pytest.approx(padded / row["flops"], rel=1e-3)
    assert rival["breakdown"] == row["breakdown"] | {"heads": 0}


def test_passage_counts_cut_the_input_and_save_against_all_of_it(run, reader, tmp_path):
    rows = run(MANY, methods=["full"], passages=[2], baselines=False)
    cut = [item | {"passages": item["passages"][:2]} for item in MANY]
    same_as_alone(tmp_path / "out", "full, passages=2, fp32", reader.ask_many(cut, max_loss=0))
    assert rows["full, passages=2, fp32"]["full_flops"] == rows["full, fp32"]["flops"]


def test_a_streaming_data_set_is_swept_as_its_rows_are(run):
    rows = pytest.importorskip("datasets").Dataset.from_list(ITEMS).to_iterable_dataset()
    assert run(rows, limit=3, thresholds=[0.3]) == run(ITEMS[:3], "list", thresholds=[0.3])


def test_random_blocks_cost_the_same_and_keep_other_text(reader):
    def read(policy, items=ITEMS):
        windows = tiny.unread_windows(reader, items)
        with torch.no_grad():
            Engine(reader.runner_for("fp32"), policy).read(windows)
        return windows

    method = read(tiny.DropByToken())
    rival = read(policy := RandomBlocks(method))
    assert [w.flops for w in rival] == [w.flops for w in method]
    assert any(set(a.positions) != set(b.positions) for a, b in zip(rival, method, strict=True))
    assert read(policy, ITEMS[3:4])[0].positions.tolist() == rival[3].positions.tolist()
    (unseen,) = read(policy, [{"question": "Who?", "context": tiny.PARAGRAPHS[0]}])
    assert 0.15 < np.isin(unseen.context, unseen.positions).mean() < 0.5


def test_random_towers_read_their_share_on_average(reader):
    own = Reader(reader.model, reader.tokenizer, skim=False, scheduler=RandomTowers(0.3))
    results = own.ask_many([{"question": "Which?", "passages": list("abcde")}] * 200)
    assert np.mean([result.cost.layers for result in results]) == pytest.approx(1.5 * 4, rel=0.1)
    assert {result.answers[0].passage for result in results} >= {0, 4}


def test_a_killed_sweep_resumes_to_the_same_results(run, tmp_path, monkeypatch, computed):
    monkeypatch.setattr(log, "CHUNK_QUESTIONS", 4)
    whole, work, groups = run(ITEMS, "whole", thresholds=[0.3]), sum(computed), reading._groups

    def killed(reader, records):
        if records[0].id == "9":
            raise KeyboardInterrupt
        return groups(reader, records)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(reading, "_groups", killed)
        run(ITEMS, thresholds=[0.3])
    assert not any(row["finished"] for row in read_lines(tmp_path / "out/results.jsonl"))
    assert run(ITEMS, thresholds=[0.3]) == whole and sum(computed) == 2 * work


def test_results_are_never_mixed_or_replaced_unasked(run, tmp_path):
    run(ITEMS, thresholds=[0.3])
    before = (tmp_path / "out/results.jsonl").read_bytes()
    with pytest.raises(FileExistsError, match=r"\(thresholds\).*--overwrite"):
        run(ITEMS, thresholds=[0.2])
    with pytest.raises(FileExistsError, match=r"\(questions\)"):
        run(ITEMS[::-1], thresholds=[0.3])
    assert (tmp_path / "out/results.jsonl").read_bytes() == before
    (tmp_path / "out/notes.txt").write_text("mine")
    assert "0.3" not in str(list(run(ITEMS, overwrite=True, thresholds=[0.2])))
    assert (tmp_path / "out/notes.txt").exists()
    (tmp_path / "out/sweep.json").unlink()
    with pytest.raises(FileExistsError, match="not from a sweep"):
        run(ITEMS, overwrite=True)


def test_fits_are_crossed_and_seeds_give_a_spread(run, saved, tmp_path):
    fit = [{"passages": False, "epochs": 1, "thresholds": [1.0], "layers": [1]}]
    keys = {"fit_data": str(saved / "data.jsonl"), "fit_limit": 20, "fit": fit, "timed": 1}
    rows = run(ITEMS, methods=["block-skim"], block_sizes=[4, 16], seeds=[0, 1], **keys)
    for size in (4, 16):
        row = rows[f"block-skim threshold=1, block_size={size}, fp32"]
        assert row["seeds"] == [0, 1] and row["speed_up"] > 0
        assert row["f1"] == pytest.approx(np.mean(row["f1_by_seed"]))
        assert row["f1_spread"] == pytest.approx(np.std(row["f1_by_seed"], ddof=1))
    assert any(row["f1_spread"] for row in rows.values() if row["method"] == "block-skim")
    about = json.loads((tmp_path / "out/skimmers/block_size=4-seed=1/skimmer.json").read_text())
    assert about["heads"]["block_size"] == 4 and "±" in (tmp_path / "out/table.md").read_text()


def test_the_frontier_holds_what_nothing_beats():
    rows = [{"saving": x, "f1": y} for x, y in [(1, 90), (2, 91), (3, 70), (4, 80), (4, 75)]]
    assert plots.frontier(rows, "f1", "saving") == [rows[3], rows[1]]


def test_the_command_writes_tables_and_plots(cli, tmp_path):
    write_lines(tmp_path / "in.jsonl", ITEMS)
    config = '\ufeffmethods = ["block-skim"]\r\nthresholds = [0.9]\r\ntimed = 2\r\n'
    (tmp_path / "a.toml").write_bytes(config.encode())
    command = ["sweep", "in.jsonl", "--out", "out", "--config", "a.toml", "--threshold", "0.1,0.3"]
    printed, out = cli(*command), tmp_path / "out"
    assert printed == (out / "table.md").read_text()
    rows = list(read_lines(out / "results.jsonl"))
    assert {row["dials"].get("threshold") for row in rows} == {None, 0.1, 0.3}
    with (out / "table.csv").open() as file:
        assert [float(row["f1"]) for row in csv.DictReader(file)] == [row["f1"] for row in rows]
    assert rows[0]["speed_up"] == 1 and rows[0]["environment"]["torch"] == torch.__version__
    assert (out / "table.tex").read_text().startswith(r"\begin{tabular}")
    assert {path.stem for path in (out / "plots").glob("*.png")} == {
        f"{metric}-{cost}" for metric in ("f1", "exact_match") for cost in ("flops", "time")
    }
    assert "(timed)" in cli(*command, "--timed", 3, status=1)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("treshold = [1]", "a.toml: Unknown key 'treshold'. The valid ones are: model, skim,"),
        ('methods = ["skim"]', "Unknown method 'skim'. The valid ones are: full, default,"),
        ('plugin = ["a.py"]', "Unknown key 'plugin'"),
        ('methods = ["top-k=a"]', "expected numbers"),
        ('methods = ["greedy=2"]', "cannot complete"),
        ('methods = ["gated"]', "For this reader, use Learned"),
        ('methods = ["ranker"]', "--ranker"),
        ("thresholds = 0.1", "Expected `array`, got `float` - at `thresholds`"),
        ('precisions = ["fp8"]', "must be one of"),
        ("seeds = [1, 2]", "need --fit-data"),
        ("passages = [1]", "have passages"),
        ('fit_data = "in.jsonl"\n[[fit]]\nblocks = 3', "Unknown key 'blocks'. The valid ones are"),
        ('fit_data = "in.jsonl"\nlayers = [[9]]', "from 1 to 3"),
        ("methods = [", "a.toml: "),
    ],
)
def test_a_bad_config_is_refused_before_any_work(cli, tmp_path, config, message):
    write_lines(tmp_path / "in.jsonl", ITEMS)
    (tmp_path / "a.toml").write_text(config)
    assert message in cli("sweep", "in.jsonl", "--out", "out", "--config", "a.toml", status=1)
    assert not (tmp_path / "out").exists()
