"""Text unlike a skimmer's calibration data is read in full."""

import numpy as np
import pytest
import tiny
import torch

from skimqa import Reader, skimming
from skimqa.adaptive import TopK
from skimqa.reader.familiarity import Familiarity

FOREIGN = {"question": "kto?", "context": "zxq vjk qwz jxv kzq " * 8}
OPTIONS = {"max_loss": 100, "precision": "fp32"}


@pytest.fixture(scope="module")
def reader(saved):
    return Reader.from_pretrained(saved / "model", skim=saved / "skimmer", **OPTIONS)


def test_languages_are_told_apart_unless_both_were_calibrated():
    chance = np.random.default_rng(0)
    first, second = ([base + chance.zipf(1.2, 200) % 5000 for _ in range(50)] for base in (0, 5000))
    one, both = Familiarity.of(first[:40]), Familiarity.of(first[:40] + second[:8])
    assert all(one.knows([text]) for text in first[40:])
    assert not any(one.knows([text]) for text in second)
    assert both.knows(first[40:]) and both.knows(second[8:])
    assert one.knows([second[0][:3]]) and one.knows([])


def test_each_question_of_a_call_gets_what_suits_it(saved, reader):
    whole = Reader.from_pretrained(saved / "model", skim=False, precision="fp32")
    usual = {"question": "Who cut the road?", "context": tiny.PARAGRAPHS[0]}
    several = {"question": "kto?", "passages": [FOREIGN["context"], "qzv " * 30, "jzk " * 30]}
    first, skimmed, last = reader.ask_many([FOREIGN, usual, several])
    assert skimmed.cost.saving > 1
    for result, item in ((first, FOREIGN), (last, several)):
        expected = whole.ask(**item)
        assert (result.answers[0].text, result.cost) == (expected.answers[0].text, expected.cost)


def test_a_chosen_scheduler_still_holds(saved):
    options = {"skim": saved / "skimmer", "scheduler": TopK(1), **OPTIONS}
    reader = Reader.from_pretrained(saved / "model", **options)
    cost = reader.ask("kto?", passages=[FOREIGN["context"]] * 3).cost
    assert 3 * cost.layers == cost.full_layers


def test_the_hooks_drop_nothing_from_a_foreign_row(saved, reader):
    usual = {"question": "Who cut the road?", "context": tiny.PARAGRAPHS[0]}
    with torch.no_grad(), skimming(reader.model, saved / "skimmer", max_loss=100) as trace:
        reader.model(**tiny.encoded(reader.tokenizer, [FOREIGN, usual]))
    assert [len(t.positions) == len(t.ids) for t in trace.towers] == [True, False]
