"""The adapter, and the tuning that makes it."""

import copy

import numpy as np
import pytest
import tiny
import torch

import skimqa
from skimqa import Reader, Skimmer
from skimqa.data import as_record
from skimqa.engine import Encoder, Engine, StockRunner
from skimqa.engine.adapted import AdaptedRunner
from skimqa.engine.adapter import Adapter
from skimqa.fit import FitSettings, calibration, fit
from skimqa.fit.student import StudentRunner


def random_adapter(model):
    linears = [m for parts in Encoder(model).parts for m in parts if isinstance(m, torch.nn.Linear)]
    adapter = Adapter.fresh(model, linears, 2)
    with torch.no_grad():
        for update in adapter.updates.values():
            update.up.normal_(std=0.2)
    return adapter


def logits(runner, reader):
    windows = tiny.unread_windows(reader, tiny.items(4))
    Engine(runner, tiny.DropByToken()).read(windows)
    return torch.cat([window.output for window in windows])


@pytest.mark.parametrize("kind", ["packed", "stock"])
def test_runners_agree_with_a_model_whose_weights_were_changed_by_hand(kind):
    model = tiny.model()
    reader = Reader(model, tiny.tokenizer(), skim=False, precision="fp32", runner=kind)
    adapter, changed = random_adapter(model), copy.deepcopy(model)
    with torch.no_grad():
        before = logits(reader.runner_for("fp32"), reader)
        for linear, update in adapter.of(changed).items():
            linear.weight += update.up @ update.down
        found = logits(reader.runner_for("fp32", adapter), reader)
        expected = logits(StockRunner(Encoder(changed)), reader)
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
        assert (found - before).abs().max() > 0.1
        torch.testing.assert_close(
            logits(StockRunner(reader.encoder), reader), before, atol=1e-3, rtol=0
        )


@pytest.mark.parametrize(("precision", "likeness"), [("fp32", 0.9999), ("int8", 0.97)])
def test_the_students_gradients_are_those_of_autograd_on_the_model(precision, likeness):
    model = tiny.model(initializer_range=0.1).requires_grad_(False)
    reader, adapter = Reader(model, tiny.tokenizer(), skim=False), random_adapter(model)
    student = StudentRunner(reader.encoder, adapter, precision, {})
    gradients = []
    for runner in (student, AdaptedRunner(reader.encoder, adapter)):
        loss = logits(runner, reader).square().sum()
        gradients.append(torch.autograd.grad(loss, list(adapter.updates.parameters())))
    found, expected = (torch.cat([g.flatten() for g in own]) for own in gradients)
    assert torch.cosine_similarity(found, expected, 0) > likeness
    assert float(found.norm() / expected.norm()) == pytest.approx(1, abs=0.05)


@pytest.fixture(scope="module")
def tuned(saved, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    fit(saved / "model", tiny.items(80), folder, FitSettings(tune=True, epochs=3))
    return folder


def test_a_tuned_skimmer_reads_alike_through_every_door_and_leaves_the_model_alone(saved, tuned):
    options = {"skim": tuned, "max_loss": 100, "precision": "fp32"}
    packed = Reader.from_pretrained(saved / "model", **options)
    stock = Reader(packed.model, packed.tokenizer, runner="stock", **options)
    assert any(update.up.any() for update in packed.skimmer.adapter.updates.values())
    items = tiny.items(1, seed=3)
    batch = tiny.encoded(packed.tokenizer, items)
    with torch.no_grad():
        plain = packed.model(**batch).start_logits
        with skimqa.skimming(packed.model, tuned, max_loss=100):
            hooked = packed.model(**batch).start_logits[0]
        for reader in (packed, stock):
            (job,) = reader.jobs.each([skimqa.data.as_record(items[0])])
            reader.reading(reader.setting()).read([job])
            (window,) = job.windows
            assert len(window.positions) < len(window.ids)
            np.testing.assert_allclose(window.output[:, 0], hooked[window.positions], atol=1e-3)
        assert torch.equal(packed.model(**batch).start_logits, plain)


def test_without_skimming_the_adapter_is_left_out(saved, tuned):
    items, options = tiny.items(6), {"precision": "fp32"}
    own = Reader.from_pretrained(saved / "model", skim=False, **options).ask_many(items)
    reader = Reader.from_pretrained(saved / "model", skim=tuned, max_loss=100, **options)
    assert reader.ask_many(items, max_loss=0) == own != reader.ask_many(items)


def test_abstaining_on_one_window_leaves_the_adapter_out(saved, tuned):
    items, options = tiny.items(6), {"precision": "fp32", "max_seq_len": 512}
    own = Reader.from_pretrained(saved / "model", skim=False, **options)
    reader = Reader.from_pretrained(saved / "model", skim=tuned, max_loss=100, **options)
    assert reader.ask_many(items, allow_no_answer=True) == own.ask_many(items, allow_no_answer=True)


def test_a_saved_adapter_loads_whole(tuned, tmp_path):
    first = Skimmer.from_pretrained(tuned)
    first.save_pretrained(tmp_path)
    second = Skimmer.from_pretrained(tmp_path)
    torch.testing.assert_close(second.adapter.state(), first.adapter.state(), atol=0, rtol=0)
    assert second.heads.adapter is second.adaptive.adapter is second.adapter


def test_tuning_and_joint_training_exclude_each_other():
    with pytest.raises(ValueError, match="either tune or joint"):
        FitSettings(tune=True, joint=True)


def test_what_the_adapter_gains_on_gold_answers_is_not_credited(saved, tuned, monkeypatch):
    reader = Reader.from_pretrained(saved / "model", skim=tuned)
    records = [as_record({"question": "Who?", "context": "Ann", "answers": ["Ann"]})] * 100
    wrong = {"full reading": 10, "threshold 0.0": 10, "threshold 0.1": 7, "threshold 0.2": 9}

    def outcomes(_reader, _records, _space, name, _setting):
        return [calibration.Outcome("Bob" if i < wrong[name] else "Ann", 1, 1) for i in range(100)]

    seen, estimate = [], calibration.expected_loss
    monkeypatch.setattr(calibration, "outcomes_of", outcomes)
    monkeypatch.setattr(
        calibration, "expected_loss", lambda own, gold: seen.append(gold) or estimate(own, gold)
    )
    points = calibration.threshold_points(reader, records, (0.1, 0.2), None)
    assert [point.gold_loss for point in points] == [0, -3, -1]
    assert [gold.mean() for gold in seen[-2:]] == [0, 2]
