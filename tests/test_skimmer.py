import json
import shutil
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest
import tiny
import torch
from safetensors.torch import load_file

from skimqa import Reader, Skimmer
from skimqa.engine import Encoder
from skimqa.reader import OperatingPoint
from skimqa.reader.fingerprint import fingerprint
from skimqa.reader.points import Calibration

ITEMS = tiny.items(10, seed=5)


def test_a_saved_reader_reloads_to_the_same_answers(saved, tmp_path):
    reader = Reader.from_pretrained(saved / "model", skim=saved / "skimmer", max_loss=100)
    assert reader.operating_point.threshold > 0
    reader.save_pretrained(tmp_path)
    again = Reader.from_pretrained(tmp_path, max_loss=100)
    assert again.ask_many(ITEMS, top_k=3) == reader.ask_many(ITEMS, top_k=3)
    assert {path.suffix for path in tmp_path.iterdir()} <= {".json", ".safetensors"}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_a_skimmer_knows_its_model_in_another_dtype(saved, dtype):
    reader = Reader(tiny.model().to(dtype), tiny.tokenizer(), skim=saved / "skimmer", max_loss=100)
    assert reader.skimmer is not None and reader.ask(**ITEMS[0]).answers


def test_fine_tuning_is_noticed(saved, tmp_path):
    model, tokenizer = tiny.model(), tiny.tokenizer()
    model(**tiny.encoded(tokenizer, ITEMS)).start_logits[:, 3].sum().backward()
    torch.optim.Adam(model.parameters(), 1e-5).step()
    with pytest.raises(ValueError, match="different base model"):
        Reader(model, tokenizer, skim=saved / "skimmer")

    shutil.copytree(saved / "skimmer", tmp_path, dirs_exist_ok=True)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    with pytest.warns(UserWarning, match="other weights.*skimqa fit") as caught:
        reader = Reader.from_pretrained(tmp_path)
        assert reader.ask(**ITEMS[0]).cost.saving == 1
    assert len(caught) == 1
    assert reader.precision != "int8"


@pytest.mark.parametrize(
    ("max_loss", "threshold"), [(0, None), (0.1, None), (0.2, 0), (1, 0.1), (2, 0.3)]
)
def test_max_loss_selects_the_point_before_the_first_that_loses_more(saved, max_loss, threshold):
    bounds = {0: 0.2, 0.1: 0.9, 0.2: 1.5, 0.3: 0.8}  # the last is a lucky sample
    points = [OperatingPoint(t, 1 + t, b, (0, b), b, 0) for t, b in bounds.items()]
    skimmer = Skimmer.from_pretrained(saved / "skimmer")
    about = msgspec.structs.replace(skimmer.description, calibration=Calibration("int8", 9, points))
    skimmer = replace(skimmer, description=about)
    reader = Reader(tiny.model(), tiny.tokenizer(), skim=skimmer, max_loss=max_loss)
    if threshold is None:
        assert (reader.operating_point, reader.precision) == (None, "fp32")
    else:
        assert reader.operating_point.threshold == threshold


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 99}, "format_version 99"), ({"fingerprint": 3}, "fingerprint")],
)
def test_a_description_that_cannot_be_read_names_the_field(saved, tmp_path, change, message):
    shutil.copytree(saved / "skimmer", tmp_path, dirs_exist_ok=True)
    path = tmp_path / "skimmer.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ValueError, match=message):
        Skimmer.from_pretrained(tmp_path)


def test_missing_or_damaged_files_are_named(saved, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no skimmer\.json"):
        Skimmer.from_pretrained(tmp_path)
    shutil.copytree(saved / "skimmer", tmp_path, dirs_exist_ok=True)
    weights = tmp_path / "skimmer.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"skimmer\.safetensors is damaged"):
        Skimmer.from_pretrained(tmp_path)


def test_no_block_is_dropped_when_the_reader_may_abstain(saved):
    reader = Reader.from_pretrained(saved / "model", skim=saved / "skimmer", max_loss=100)
    item = {"question": "Who?", "context": tiny.PARAGRAPHS[0]}
    assert reader.ask(**item).cost.saving > 1
    assert reader.ask(**item, allow_no_answer=True).cost.saving == 1


@pytest.mark.parametrize("folder", sorted((Path(__file__).parent / "stored").glob("skimmer-*")))
def test_a_skimmer_of_an_earlier_format_opens_whole_and_reads(folder, tmp_path):
    skimmer = Skimmer.from_pretrained(folder)
    skimmer.save_pretrained(tmp_path)
    old, new = (load_file(place / "skimmer.safetensors") for place in (folder, tmp_path))
    torch.testing.assert_close(new, old, atol=0, rtol=0)
    old, new = (json.loads((place / "skimmer.json").read_text()) for place in (folder, tmp_path))
    assert all(new[part].items() >= old[part].items() for part in ("calibration", "heads"))

    model = tiny.model()  # its seeded weights may differ between versions of transformers
    skimmer.description.fingerprint[:] = fingerprint(Encoder(model))
    result = Reader(model, tiny.tokenizer(), skim=skimmer, max_loss=100).ask("Who?", tiny.TEXT)
    assert result.answers[0].text in tiny.TEXT and result.cost.saving > 2
