import numpy as np
import pytest
import running
import tiny
import tiny_t5
import torch
import transformers as hf

from skimqa import MultiPassage, Policy, Ranker, Reader
from skimqa.adaptive import Cascade, FixedDepth, Greedy, Halting, Learned, TopK, TowerBuilder
from skimqa.blockskim import BlockSkim
from skimqa.measure import audit_flops, count_flops

ITEMS = tiny.items(2, seed=5)
MANY = [{"question": "Who cut the road?", "passages": tiny.PARAGRAPHS[:3]}]


def agree(reader, items, **options):
    ledger, counted = audit_flops(reader, items, **options)
    assert counted.total == pytest.approx(ledger.total, rel=0.01)
    assert counted.backbone == pytest.approx(ledger.backbone, rel=0.01)
    assert counted.layers[1:] == pytest.approx(ledger.layers[1:], rel=0.01)
    assert counted.heads == pytest.approx(ledger.heads, rel=0.1)
    assert counted.decoder == ledger.decoder
    return ledger


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_a_whole_model_is_counted_as_by_hand(attention):
    model = tiny.model(attn_implementation=attention)  # 4 layers, 32 wide, 64 within
    layer = 10 * (4 * 32 * 32 + 2 * 32 * 64 + 2 * 10 * 32)
    ids = torch.ones(3, 10, dtype=torch.long)
    assert count_flops(model, input_ids=ids) == 2 * 3 * (4 * layer + 10 * 32 * 2)


def test_broadcast_products_are_counted_in_full():
    assert count_flops(torch.matmul, torch.ones(3, 4), torch.ones(5, 4, 2)) == 2 * 5 * 3 * 4 * 2


@pytest.mark.parametrize("kind", [None, "hidden", "attention"])
def test_the_ledger_agrees_with_fvcore_in_every_family(family, kind):
    model = tiny.model(family)
    skim = BlockSkim(tiny.heads(model, kind), 0.6) if kind else False
    reader = Reader(model, tiny.tokenizer(family), skim=skim, precision="fp32")
    ledger, cost = agree(reader, ITEMS[:1]), reader.ask(**ITEMS[0]).cost
    assert ledger.total == cost.flops
    assert ledger.heads > 0 if kind else ledger.total == cost.full_flops


@pytest.mark.parametrize(
    "scheduler",
    [TopK(2), FixedDepth(2), TowerBuilder(0.6), Greedy(7), Learned(7), Cascade(1.0)],
    ids=lambda scheduler: type(scheduler).__name__,
)
def test_the_ledger_agrees_with_fvcore_for_every_scheduler(saved, scheduler):
    options = {"skim": saved / "skimmer", "scheduler": scheduler, "max_loss": 100}
    agree(Reader.from_pretrained(saved / "model", **options), MANY)


def test_the_ledger_agrees_with_fvcore_for_halting_and_a_ranker(saved):
    reader = Reader.from_pretrained(saved / "model", skim=saved / "skimmer")
    agree(Reader(reader.model, reader.tokenizer, skim=Halting(reader.skimmer.adaptive, 0.6)), MANY)
    scorer = hf.AutoModelForSequenceClassification.from_config(tiny.model(num_labels=1).config)
    ranked = MultiPassage(ranker=Ranker(scorer.eval(), reader.tokenizer), keep=1)
    assert agree(
        Reader(reader.model, reader.tokenizer, skim=False, multi_passage=ranked), MANY
    ).heads


@pytest.mark.parametrize(
    ("flan", "options"),
    [(True, {}), (False, {"scheduler": TopK(1)}), (True, {"skim": tiny.DropByToken()})],
)
def test_the_ledger_agrees_with_fvcore_for_a_fid_and_its_decoder(flan, options):
    options = {"skim": False, "precision": "fp32", "max_answer_len": 2} | options
    reader = Reader(tiny_t5.model(flan), tiny_t5.tokenizer(), **options)
    item = {"question": "Who?", "passages": ["grey slate", "the old road"]}
    ledger = agree(reader, [item])
    assert ledger.total == reader.ask(**item).cost.flops
    assert ledger.heads == 0 < ledger.decoder


def test_an_adapter_is_counted_as_merged(saved):
    reader = running.tuned_reader(saved)
    assert agree(reader, ITEMS).total == sum(r.cost.flops for r in reader.ask_many(ITEMS))


def test_work_that_a_policy_does_not_charge_is_found():
    class Dodger(Policy):
        judge = torch.nn.Linear(32, 50)

        def keep(self, pack):
            return np.isfinite(self.judge(pack.hidden).numpy()[:, 0])

    reader = Reader(tiny.model(), tiny.tokenizer(), skim=Dodger())
    ledger, counted = audit_flops(reader, ITEMS)
    tokens = sum(len(window.ids) for window in tiny.unread_windows(reader, ITEMS))
    assert (ledger.heads, counted.heads) == (0, 3 * 2 * tokens * 32 * 50)
