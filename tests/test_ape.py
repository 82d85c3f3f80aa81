"""Training a FiD, fitting its skimmer, and the adaptive encoder."""

import json
from unittest import mock

import msgspec
import pytest
import safetensors.torch
import tiny_t5
import torch

from skimqa import Policy, Reader
from skimqa.adaptive import Cascade, Greedy, Learned, TopK, TowerBuilder
from skimqa.ape import Gated
from skimqa.ape.training import Example, LoraWeights, fusion_loss
from skimqa.ape.weights import Weights
from skimqa.cli import main
from skimqa.engine.adapter import Adapter
from skimqa.engine.operations import Operations
from skimqa.fit import FitSettings, fid_training, fid_trials, fit, loop
from skimqa.fit.calibration import Outcome
from skimqa.fit.fid_training import FidTraining, train_fid
from skimqa.fit.trials import Replayed
from skimqa.reader.fingerprint import fingerprint
from skimqa.reader.reader import as_records

SHORT = {"precision": "fp32", "max_answer_len": 3}
FP32 = Operations(torch.float32, torch.device("cpu"))
ITEMS = tiny_t5.items(6, seed=1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """`base`, and `fid`: that model after LoRA, with a skimmer fitted on no labels."""
    folder = tmp_path_factory.mktemp("t5")
    tiny_t5.model().save_pretrained(folder / "base")
    tiny_t5.tokenizer().save_pretrained(folder / "base")
    train_fid(folder / "base", tiny_t5.items(8), folder / "fid", FidTraining(steps=3, rate=0.02))
    unlabelled = [item | {"answers": None} for item in tiny_t5.items(40)]
    settings = FitSettings(epochs=1, thresholds=(0.2,))
    fit(folder / "fid", unlabelled, folder / "fid", settings, max_answer_len=3)
    return folder


def reader_of(folder, **options):
    return Reader.from_pretrained(folder / "fid", **SHORT | {"skim": Policy()} | options)


def examples(model):
    reader = Reader(model, tiny_t5.tokenizer(), skim=False, **SHORT)
    windows = map(reader.jobs.windows, reader.jobs.each(as_records(ITEMS[:2])))
    targets = [[5, 9, 1], [7, 1]]
    return [
        Example(own, [i == 0 for i in range(len(own))], target)
        for own, target in zip(windows, targets, strict=True)
    ]


@pytest.mark.parametrize("checkpointing", [False, True])
def test_the_loss_and_its_gradients_are_stock(checkpointing):
    model = tiny_t5.model()
    batch, weights = examples(model), list(model.parameters())
    ours = fusion_loss(Weights(model, FP32), batch, checkpointing=checkpointing)
    stock = 0
    for item, example in zip(ITEMS, batch, strict=False):
        states, labels = tiny_t5.stock_states(model, item), torch.tensor([example.target])
        stock += model(encoder_outputs=states, labels=labels).loss * labels.numel() / 5
    torch.testing.assert_close(ours, stock)
    gradients = [torch.autograd.grad(loss, weights) for loss in (ours, stock)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_guidance_costs_only_attention_to_passages_without_the_answer():
    model = tiny_t5.model()
    weights, batch = Weights(model, FP32), examples(model)
    everywhere = [e._replace(holds=[True] * len(e.towers)) for e in batch]
    plain = fusion_loss(weights, batch)
    assert fusion_loss(weights, batch, guidance=1) > plain + 0.1
    torch.testing.assert_close(fusion_loss(weights, everywhere, guidance=1), plain)


def test_unmerged_updates_equal_the_merged_adapter():
    model = tiny_t5.model()
    lora, batch = LoraWeights(model, FP32, rank=2, frozen_layers=1), examples(model)
    for update in lora.learnt.updates.values():
        torch.nn.init.normal_(update.up, std=0.2)
    loss = fusion_loss(lora, batch)
    torch.testing.assert_close(loss, fusion_loss(Weights(model, FP32, lora.adapter()), batch))
    assert abs(loss - fusion_loss(Weights(model, FP32), batch)) > 0.01


@pytest.mark.parametrize("rank", [0, 2])
def test_interrupted_training_resumes_to_the_same_weights(folder, tmp_path, rank, monkeypatch):
    def run(out):
        train_fid(folder / "base", ITEMS, out, FidTraining(rank=rank, steps=3, batch=2))
        return (out / "model.safetensors").read_bytes()

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    whole, spy = run(tmp_path / "whole"), mock.Mock(wraps=fusion_loss)
    spy.side_effect = [mock.DEFAULT, mock.DEFAULT, KeyboardInterrupt, mock.DEFAULT]
    monkeypatch.setattr(fid_training, "fusion_loss", spy)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "parts")
    assert run(tmp_path / "parts") == whole != (folder / "base/model.safetensors").read_bytes()
    with pytest.raises(FileExistsError):
        run(tmp_path / "parts")


@pytest.mark.parametrize("scheduler", [Greedy, Learned, Gated])
def test_an_unlimited_budget_equals_full_fid(folder, scheduler):
    results = reader_of(folder, scheduler=scheduler(10_000)).ask_many(ITEMS)
    for result, full in zip(results, reader_of(folder, skim=False).ask_many(ITEMS), strict=True):
        assert result.answers[0].text == full.answers[0].text
        assert result.answers[0].score == pytest.approx(full.answers[0].score, rel=1e-3)
        assert result.cost.layers == full.cost.full_layers


@pytest.mark.parametrize(
    "scheduler",
    [Gated(7), Gated(11, outputs=2), Greedy(9), TopK(2), TowerBuilder(0.6), Cascade(0.5)],
)
def test_lazy_reading_equals_a_replay_and_runs_the_layers_it_reports(folder, scheduler):
    reader = reader_of(folder, scheduler=scheduler)
    reading, towers = reader.reading(reader.setting()), []
    with reader.inference():
        replayed = fid_trials.replay_each(reading, as_records(ITEMS), [scheduler])
    layer = reading.runner.layer
    reading.runner.layer = lambda pack, flag: (towers.extend(pack.towers), layer(pack, flag))
    results = reader.ask_many(ITEMS)
    lazy = [(result.answers[0].text, result.cost.layers) for result in results]
    assert lazy == [(outcome.answer, outcome.layers) for (outcome,) in replayed]
    assert sum(r.cost.layers for r in results) == len(towers)
    if scheduler.budget:
        assert max(r.cost.layers for r in results) == scheduler.budget


def test_an_impossible_budget_is_refused(folder):
    with pytest.raises(ValueError, match="7 layers cannot complete 2"):
        reader_of(folder, scheduler=Gated(7, outputs=2))


def test_max_loss_selects_how_much_is_read(folder):
    reader = reader_of(folder, skim=True)
    hasty, exact = (reader.ask_many(ITEMS, max_loss=loss) for loss in (200, 0))
    assert exact == reader_of(folder, skim=False).ask_many(ITEMS)
    assert reader.setting(200).scheduler == Cascade(fid_trials.MARGINS[-1], haste=0)
    assert reader.setting(200).policy.threshold == 0.2
    assert [r.answers[0].score for r in hasty] != [r.answers[0].score for r in exact]


def test_a_skimmers_adapter_serves_every_setting_but_skim_false(folder, tmp_path):
    def scores(reader, **options):
        return [result.answers[0].score for result in reader.ask_many(ITEMS, **options)]

    base = Reader.from_pretrained(folder / "base", skim=False, **SHORT)
    skimmer, trained = reader_of(folder, skim=True).skimmer, scores(reader_of(folder))
    skimmer.adopt(
        Adapter.from_state(safetensors.torch.load_file(folder / "fid/adapter.safetensors"))
    )
    skimmer.description = msgspec.structs.replace(
        skimmer.description, fingerprint=fingerprint(base.encoder)
    )
    Reader(base.model, base.tokenizer, skim=skimmer).save_pretrained(tmp_path / "fid")
    assert scores(reader_of(tmp_path, skim=True), max_loss=0) == trained
    assert scores(reader_of(tmp_path)) == trained
    assert scores(reader_of(tmp_path, skim=False, scheduler=TopK(9))) == scores(base) != trained
    with pytest.raises(ValueError, match=r"skim=Policy\(\)"):
        reader_of(tmp_path, skim=False, scheduler=Gated(8))
    settings = FitSettings(epochs=1, thresholds=(), passages=False)
    fit(tmp_path / "fid", tiny_t5.items(10), tmp_path / "new", settings, max_answer_len=3)
    assert scores(reader_of(tmp_path, skim=tmp_path / "new"), max_loss=0) == trained


def test_a_gain_over_reading_everything_is_not_spent_on_haste():
    right = [60, 62, 66, 70, 70, 70, 65, 61]  # of 100, at each margin
    full = [Outcome("yes" if i % 100 < 60 else "no", 9, 9) for i in range(2000)]
    outcomes = [
        [Replayed("yes" if i % 100 < n else "no", 8, 1) for n in right] for i in range(2000)
    ]
    records = as_records([{"question": "?", "context": ".", "answers": ["yes"]}] * 2000)
    points = fid_trials.margin_points(outcomes, full, records)
    assert points[-1].loss == -1
    assert [point.bound < 1 for point in points] == [True] * 6 + [False] * 2


def test_the_commands_train_and_answer(folder, tmp_path, capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        assert not stop.value.code, capsys.readouterr().err
        return capsys.readouterr().out

    data, model = tmp_path / "data.jsonl", ("--model", folder / "fid")
    data.write_text("".join(json.dumps(item) + "\n" for item in ITEMS))
    run(
        "train-fid", folder / "base", data, "--out", tmp_path / "t", "--steps", 1, "--checkpointing"
    )
    assert (tmp_path / "t/adapter.safetensors").exists()
    run("train-fid", folder / "base", data, "--out", tmp_path / "t", "--rank", 0, "--overwrite")
    assert not (tmp_path / "t/adapter.safetensors").exists()
    assert json.loads(run("eval", data, *model, "--against-full", "--json"))["questions"] == 6
    run("predict", data, *model, "--out", tmp_path / "out.jsonl")
    lines = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert any(line["answer"] and line["start"] is line["passage"] is None for line in lines)
    (tmp_path / "text.txt").write_text("The mill was built in spring.")
    assert "score" in run("ask", "When?", tmp_path / "text.txt", *model)
