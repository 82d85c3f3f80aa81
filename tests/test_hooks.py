from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tiny
import torch

from skimqa import Policy, skimming

ITEMS = tiny.items(4)


def hooks_on(model):
    return sum(len(m._forward_hooks) + len(m._forward_pre_hooks) for m in model.modules())


class Failing(Policy):
    def wants_attention(self, height):
        return True

    def keep(self, pack):
        raise KeyError("mid-forward")


@pytest.mark.parametrize("fails", [False, True])
def test_hooks_leave_no_trace(family, fails):
    model, batch = tiny.model(family), tiny.encoded(tiny.tokenizer(family), ITEMS)
    before, config, attributes = model(**batch), model.config.to_dict(), set(vars(model))
    if fails:
        with pytest.raises(KeyError), skimming(model, Failing()):
            model(**batch)
    else:
        with skimming(model, tiny.DropByToken()):
            assert not torch.equal(model(**batch).start_logits, before.start_logits)
    assert hooks_on(model) == 0
    assert (model.config.to_dict(), set(vars(model))) == (config, attributes)
    assert torch.equal(model(**batch).start_logits, before.start_logits)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_keeping_everything_gives_the_stock_logits(family, attention, side):
    if attention == "sdpa" and "deberta" in family:
        pytest.skip("DeBERTa has eager attention only")
    model = tiny.model(family, attn_implementation=attention)
    batch = tiny.encoded(tiny.tokenizer(family), ITEMS, padding_side=side)
    expected, real = model(**batch).end_logits, batch["attention_mask"].bool()
    with skimming(model, Policy()) as trace:
        found = model(**batch).end_logits
    torch.testing.assert_close(found[real], expected[real], atol=2e-4, rtol=0)
    assert trace.flops == trace.full_flops


def test_layers_get_shorter_input_while_logits_keep_their_shape_and_gradients_flow():
    model, batch, lengths = tiny.model(), tiny.encoded(tiny.tokenizer(), ITEMS), []
    for layer in model.bert.encoder.layer:
        layer.output.register_forward_hook(lambda _, __, out: lengths.append(out.shape[1]))
    with skimming(model, tiny.DropByToken()) as trace:
        logits = model(**batch).start_logits
    assert lengths == sorted(set(lengths), reverse=True)
    assert logits.shape == batch["input_ids"].shape
    for row, tower in zip(logits, trace.towers, strict=True):
        assert (row > -1000).nonzero().flatten().tolist() == tower.positions.tolist()
    logits[:, 0].sum().backward()
    assert model.bert.embeddings.word_embeddings.weight.grad.abs().sum() > 0


@pytest.mark.parametrize("halted", [1, 4])
def test_rows_can_be_halted_even_all_of_them(family, halted):
    class Halt(Policy):
        def keep(self, pack):
            return pack.owners >= halted if pack.height == 2 else None

    model, batch = tiny.model(family), tiny.encoded(tiny.tokenizer(family), ITEMS)
    with skimming(model, Halt()) as trace:
        logits = model(**batch).start_logits
    assert [tower.height for tower in trace.towers] == [2] * halted + [4] * (4 - halted)
    assert (logits.amax(1) < -1000).tolist() == list(np.arange(4) < halted)


def test_other_threads_see_the_plain_model():
    model, batch = tiny.model(), tiny.encoded(tiny.tokenizer(), ITEMS)
    expected = model(**batch).start_logits
    with skimming(model, tiny.DropByToken()), ThreadPoolExecutor() as pool:
        assert torch.equal(pool.submit(model, **batch).result().start_logits, expected)


def test_a_saved_skimmer_is_taken_by_its_folder(saved):
    model = tiny.model()
    with skimming(model, saved / "skimmer", max_loss=100) as trace:
        model(**tiny.encoded(tiny.tokenizer(), ITEMS))
    assert any(len(tower.positions) < len(tower.ids) for tower in trace.towers)
    with pytest.raises(ValueError, match="different base model"):
        skimming(tiny.model(seed=1), saved / "skimmer")


def test_misuse_is_refused():
    model = tiny.model()
    with skimming(model, Policy()):
        with pytest.raises(ValueError, match="already inside"), skimming(model, Policy()):
            pass
        with pytest.raises(ValueError, match=r"tokenizer\(question, context\)"):
            model(**tiny.tokenizer()("no question", return_tensors="pt"))
        with pytest.raises(ValueError, match="needs input_ids"):
            model(inputs_embeds=torch.zeros(1, 4, 32))
