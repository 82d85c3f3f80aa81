import os
import socket
import subprocess
import sys

import numpy as np
import pytest
import tiny
import torch

from skimqa import Reader, Skimmer
from skimqa.data import as_record
from skimqa.engine import Engine, PackedRunner
from skimqa.fit import FitSettings, blocks, fit, loop, recalibrate, stages
from skimqa.fit import joint as joint_training
from skimqa.fit.activations import measure_activations
from skimqa.fit.calibration import expected_loss
from skimqa.fit.teacher import taught_windows, teach

ITEMS = tiny.items(80)


def labelled_text(reader, item):
    records = [as_record(item)]
    ((_, window, label),) = taught_windows(reader, records, teach(reader, records))
    return window.characters(label.first, label.last)


def test_the_label_is_the_readers_answer_unless_there_is_a_gold_one(family):
    reader = Reader(tiny.model(family), tiny.tokenizer(family), skim=False)
    item = {"question": "Which rock?", "context": tiny.TEXT}
    own = reader.ask(**item).answers[0]
    assert labelled_text(reader, item) == (own.start, own.end)
    assert labelled_text(reader, item | {"answers": ["not in the text"]}) == (own.start, own.end)
    last = tiny.TEXT.rindex("Gull Rock")
    gold = [{"text": "Gull Rock", "answer_start": last - 2}]  # a little off, as published
    assert labelled_text(reader, item | {"answers": gold}) == (last, last + 9)


def test_fitted_heads_find_answers_that_follow_a_pattern(saved, tmp_path):
    items = []
    for number, item in enumerate(tiny.items(400)):
        words = item["context"].replace("Italy", "").split()
        words.insert(number % len(words), "Italy")
        items.append({"question": "Where?", "context": " ".join(words), "answers": ["Italy"]})
    skimmer = fit(
        saved / "model",
        items[50:],
        tmp_path,
        FitSettings(layers=[1], epochs=25, thresholds=(1.0,), passages=False),
    )
    reader = Reader.from_pretrained(saved / "model", skim=skimmer, max_loss=100)
    windows = tiny.unread_windows(reader, items[:50])
    with torch.no_grad():
        Engine(reader.runner_for("fp32"), reader.setting().policy).read(windows)
    italy = reader.tokenizer.convert_tokens_to_ids("Italy")
    assert np.mean([italy in w.ids[w.positions] for w in windows]) > 0.9
    assert np.mean([len(w.positions) / len(w.ids) for w in windows]) < 0.5
    assert reader.operating_point.gold_loss is not None


@pytest.mark.parametrize("joint", [False, True])
def test_an_interrupted_fit_resumes_to_the_same_skimmer(saved, tmp_path, monkeypatch, joint):
    settings, steps = FitSettings(joint=joint, epochs=3, thresholds=(0.1,)), []
    name = "joint_loss" if joint else "block_loss"
    home = joint_training if joint else blocks
    real = getattr(home, name)

    def counted(*arguments):
        steps.append(1)
        if len(steps) == stop:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(home, name, counted)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    stop = None
    whole = fit(saved / "model", ITEMS, tmp_path / "whole", settings)
    total, stop = len(steps), len(steps) + 9
    with pytest.raises(KeyboardInterrupt):
        fit(saved / "model", ITEMS, tmp_path / "cut", settings)
    taught = []
    monkeypatch.setattr(stages, "teach", lambda *a: taught.extend(a[1]) or teach(*a))
    resumed = fit(saved / "model", ITEMS, tmp_path / "cut", settings)
    assert len(steps) == 2 * total + 1
    assert len(taught) == 24  # the held-out questions, which the first run had not reached
    torch.testing.assert_close(resumed.heads.state_dict(), whole.heads.state_dict())
    assert resumed.description == whole.description
    assert not list((tmp_path / "cut").glob(".*"))


def test_every_family_can_be_fitted(family, tmp_path, monkeypatch):
    # A random model's spans all but tie, so rounding alone could end the ladder.
    monkeypatch.setattr("skimqa.fit.calibration._USELESS_LOSS", 100)
    tiny.model(family).save_pretrained(tmp_path)
    tiny.tokenizer(family).save_pretrained(tmp_path)
    fit(tmp_path, ITEMS[:30], tmp_path, FitSettings(epochs=1, thresholds=(1.0,)))
    assert Reader.from_pretrained(tmp_path, max_loss=100).ask(**ITEMS[0]).cost.saving > 1


def test_a_joint_fit_saves_the_changed_reader_with_the_papers_heads(saved, tmp_path):
    fit(saved / "model", ITEMS, tmp_path, FitSettings(head="attention", joint=True, epochs=1))
    assert Reader.from_pretrained(tmp_path).skimmer.heads.settings.block_size == 32
    with pytest.raises(ValueError, match="different base model"):
        Reader.from_pretrained(saved / "model", skim=tmp_path)


def test_an_earlier_result_is_not_replaced_unasked(saved):
    before = Skimmer.from_pretrained(saved / "skimmer").description
    assert fit(saved / "model", ITEMS, saved / "skimmer").description == before
    with pytest.raises(FileExistsError, match="another skimmer"):
        fit(saved / "model", ITEMS[1:], saved / "skimmer")
    with pytest.raises(FileExistsError, match="holds a model"):
        fit(saved / "model", ITEMS, saved / "model", FitSettings(joint=True))


@pytest.mark.parametrize(
    ("items", "settings", "message"),
    [(ITEMS[:3], {}, "at least 10"), (ITEMS, {"layers": [4]}, "from 1 to 3")],
)
def test_an_impossible_fit_is_refused(saved, tmp_path, items, settings, message):
    with pytest.raises(ValueError, match=message):
        fit(saved / "model", items, tmp_path / "out", FitSettings(**settings))
    assert not (tmp_path / "out").exists()


def test_two_processes_fit_one_skimmer(saved, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = (
        f"-m torch.distributed.run --nproc_per_node 2 --master_addr 127.0.0.1 --master_port {port}"
    )
    command = ["-m", "skimqa", "fit", saved / "model", saved / "data.jsonl", "--out", tmp_path]
    printed = subprocess.check_output(
        [sys.executable, *launch.split(), *command, "--device", "cpu"],
        env=os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"},
        text=True,
    )
    assert printed.count("On 24 held-out questions") == 1
    alone = Skimmer.from_pretrained(saved / "skimmer").description.calibration
    shared = Skimmer.from_pretrained(tmp_path).description.calibration
    assert shared.points[0] == alone.points[0]


def test_int8_scales_tame_an_outlying_channel():
    model = tiny.model()
    with torch.no_grad():
        for layer in model.bert.encoder.layer:
            layer.attention.self.value.weight[0] *= 300
            layer.attention.output.dense.weight[:, 0] /= 300
    reader = Reader(model, tiny.tokenizer(), skim=False, device="cpu")
    stats = measure_activations(reader, list(map(as_record, ITEMS)))

    def logits(precision, stats=None):
        windows = tiny.unread_windows(reader, tiny.items(5, seed=9))
        Engine(PackedRunner(reader.encoder, precision, reader.device, stats)).read(windows)
        return torch.cat([window.output for window in windows])

    exact = logits("fp32")
    assert (logits("int8", stats) - exact).std() < (logits("int8") - exact).std() / 4


def test_the_margin_grows_as_the_data_shrinks_and_gold_answers_count_when_there_are_many():
    changes, none = np.array([100.0] + [0.0] * 49), np.array([])
    small, large = expected_loss(changes, none), expected_loss(np.tile(changes, 100), none)
    assert small.mean == pytest.approx(large.mean) and small.error > 2 * large.error
    assert expected_loss(np.zeros(20), none).error > 1
    assert expected_loss(np.full(900, 4.0), np.tile(changes, 18) * 3).mean > 4  # gold says 6
    many = np.tile(changes, 10_000)
    assert expected_loss(many, many).mean == pytest.approx(2, abs=0.05)


def test_recalibrating_changes_the_points_and_no_weight(saved, tmp_path):
    before = Skimmer.from_pretrained(saved / "skimmer")
    recalibrate(saved / "model", tiny.items(40, seed=7), tmp_path, skim=saved / "skimmer")
    after = Skimmer.from_pretrained(tmp_path)
    assert after.description.calibration.questions == 40
    assert (
        after.description.calibration.passage_points
        != before.description.calibration.passage_points
    )
    weights = "skimmer.safetensors"
    assert (tmp_path / weights).read_bytes() == (saved / "skimmer" / weights).read_bytes()
    with pytest.raises(ValueError, match="no skimmer to recalibrate"):
        recalibrate(saved / "model", ITEMS, tmp_path / "other")


@pytest.mark.parametrize("joint", [False, True])
def test_data_that_already_has_many_passages_is_used_as_it_is(saved, tmp_path, joint):
    items = [
        {"question": i["question"], "passages": ["", i["context"], "grey slate"]} for i in ITEMS
    ]
    skimmer = fit(saved / "model", items, tmp_path, FitSettings(epochs=1, joint=joint))
    assert skimmer.description.calibration.passage_questions == 24


def test_one_short_text_gives_a_skimmer_that_reads_every_passage(saved, tmp_path):
    items = [{"question": item["question"], "context": tiny.PARAGRAPHS[0]} for item in ITEMS]
    assert fit(saved / "model", items, tmp_path, FitSettings(epochs=1)).adaptive is None
    reader = Reader.from_pretrained(saved / "model", skim=tmp_path, max_loss=100)
    cost = reader.ask("Who?", passages=tiny.PARAGRAPHS).cost
    assert cost.layers == cost.full_layers
