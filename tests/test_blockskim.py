import numpy as np
import pytest
import tiny
import torch
from torch.utils.flop_counter import FlopCounterMode

from skimqa import Policy, Reader
from skimqa.blockskim import Blocks, BlockSkim
from skimqa.blockskim.policy import worth
from skimqa.data import as_record
from skimqa.engine import Engine, StockRunner
from skimqa.fit.joint import joint_loss
from skimqa.fit.teacher import Lesson

ITEMS = tiny.items(5)
KINDS = ["hidden", "attention"]


@pytest.fixture
def reader():
    return Reader(tiny.model(attn_implementation="eager"), tiny.tokenizer(), skim=False)


def first_layer_blocks(reader, items):
    seen = []

    class Watch(Policy):
        def wants_attention(self, height):
            return True

        def keep(self, pack):
            seen.append(Blocks(pack, 8))

    Engine(StockRunner(reader.encoder), Watch()).advance(tiny.unread_windows(reader, items))
    return seen[0]


def test_tiles_are_the_diagonal_of_the_models_own_attention(reader):
    blocks = first_layer_blocks(reader, ITEMS)
    expected = []
    for tower in blocks.pack.towers:
        ids, types = torch.tensor(tower.ids)[None], torch.tensor(tower.types)[None]
        attention = reader.model(ids, token_type_ids=types, output_attentions=True).attentions[0][0]
        for start in tower.context[::8]:
            stop = min(start + 8, tower.context.stop)
            expected.append(torch.zeros(4, 8, 8))
            expected[-1][:, : stop - start, : stop - start] = attention[:, start:stop, start:stop]
    found = tiny.heads(reader.model, "attention")["1"].tiles(blocks)
    torch.testing.assert_close(found, torch.stack(expected))


@pytest.mark.parametrize("kind", KINDS)
def test_a_heads_stated_cost_is_its_real_cost(reader, kind):
    blocks, head = first_layer_blocks(reader, ITEMS[:1]), tiny.heads(reader.model, kind)["1"]
    with FlopCounterMode(display=False) as counter:
        head(blocks)
    assert head.flops(blocks).sum() == counter.get_total_flops()


@pytest.mark.parametrize("kind", KINDS)
def test_the_question_and_one_block_survive_any_threshold(reader, kind):
    towers = tiny.unread_windows(reader, ITEMS)
    Engine(StockRunner(reader.encoder), BlockSkim(tiny.heads(reader.model, kind), 99)).read(towers)
    for tower in towers:
        context = [p for p in tower.positions if p in tower.context]
        assert len(tower.positions) - len(context) == len(tower.ids) - len(tower.context)
        assert len({(p - tower.context.start) // 8 for p in context}) == 1


@pytest.mark.parametrize(("answer", "positive"), [([3], [0]), ([7, 8], [0, 1])])
def test_any_overlap_with_the_answer_makes_a_block_positive(reader, answer, positive):
    blocks, head = first_layer_blocks(reader, ITEMS[:1]), tiny.heads(reader.model, "attention")["1"]
    marks = np.zeros(len(blocks.pack.positions), np.float32)
    marks[blocks.rows[answer]] = 1
    logits = head(blocks)[0]
    classes = torch.zeros(len(logits), dtype=torch.long)
    classes[positive] = 1
    both = torch.stack([torch.zeros_like(logits), logits], 1)
    expected = torch.nn.functional.cross_entropy(both, classes, weight=torch.tensor([1.0, 20.0]))
    torch.testing.assert_close(head.loss(head(blocks), blocks, marks, marks), expected)


def test_worth_falls_with_distance():
    found = worth(np.array([[0, 1, 0, 0]], np.float32), reach=2)
    np.testing.assert_allclose(found[0], np.exp([-0.5, 0, -0.5, -1]), rtol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_the_joint_loss_adds_block_losses_whose_gradient_reaches_the_reader(reader, kind):
    heads, (tower,) = tiny.heads(reader.model, kind), tiny.unread_windows(reader, ITEMS[:1])
    marks, at = np.zeros((len(tower.ids), 2), np.float32), tower.context[2]
    marks[at] = 9
    lesson = Lesson(0, at, at, marks.tobytes())
    loss = joint_loss(reader, heads, [(as_record(ITEMS[0]), lesson)])
    batch = tiny.encoded(reader.tokenizer, ITEMS[:1])
    out, gold = reader.model(**batch), torch.tensor([2])
    span_loss = sum(
        torch.nn.functional.cross_entropy(logits[:, tower.context], gold) / 2
        for logits in (out.start_logits, out.end_logits)
    )
    (loss - span_loss).backward()
    assert reader.encoder.span_head.weight.grad.abs().max() < 1e-5
    assert reader.encoder.parts[0].query.weight.grad.abs().max() > 1e-4
    assert all(head.out.weight.grad.any() for head in heads.values())
