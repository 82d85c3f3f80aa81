"""What the shared battery leaves out: fitting on the odd families, and every other model."""

import pytest
import tiny
import torch
import transformers as hf
from conftest import FAMILIES

from skimqa import Policy, Reader, skimming
from skimqa.blockskim import Blocks
from skimqa.engine import Encoder, Pack
from skimqa.fit import FitSettings, fit
from skimqa.reader.fingerprint import fingerprint

ITEMS = tiny.items(5)
SIZES = {"vocab_size": 1500, "num_hidden_layers": 2, "hidden_size": 32, "num_attention_heads": 4}
BART = {"decoder_layers": 1, "decoder_attention_heads": 4, "decoder_ffn_dim": 32}
# Each with its tokenizer's family, and its config beside `SIZES`.
OTHERS = {
    "mpnet": ("roberta", {"intermediate_size": 64, "max_position_embeddings": 514}),
    "convbert": ("bert", {"intermediate_size": 64, "embedding_size": 32}),
    "bart": ("roberta", BART | {"encoder_ffn_dim": 32}),
    "gpt2": ("modernbert", {"bos_token_id": 0, "eos_token_id": 2}),
    "xlnet": ("bert", {"d_inner": 64, "d_head": 8}),
    "bert": ("bert", {"intermediate_size": 64, "is_decoder": True}),
}


def save(model, tokenizer, folder):
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def other(kind):
    family, settings = OTHERS[kind]
    torch.manual_seed(0)
    config = hf.AutoConfig.for_model(kind, **SIZES, **settings)
    return hf.AutoModelForQuestionAnswering.from_config(config).eval(), tiny.tokenizer(family)


def test_the_battery_covers_every_family():
    from skimqa.engine.families.layouts import FAMILIES as known

    assert list(tiny.FAMILIES) == FAMILIES
    assert {own.get("model_type", name) for name, own in tiny.FAMILIES.items()} == set(known)


@pytest.mark.parametrize(
    ("family", "tune"), [("albert", True), ("deberta-v2", False), ("modernbert", True)]
)
def test_a_skimmer_is_fitted_saved_and_used(family, tune, tmp_path):
    folder = save(tiny.model(family), tiny.tokenizer(family), tmp_path)
    fit(folder, tiny.items(40), folder, FitSettings(epochs=1, tune=tune, thresholds=(0.2,)))
    reader = Reader.from_pretrained(folder, max_loss=100)
    assert reader.runner == ("packed" if family == "albert" else "stock")
    assert reader.ask("Who cut the road?", passages=tiny.PARAGRAPHS).cost.saving > 1
    with skimming(reader.model, folder, max_loss=100) as trace:
        reader.model(**tiny.encoded(reader.tokenizer, ITEMS))
    assert any(len(tower.positions) < len(tower.ids) for tower in trace.towers)


def test_heads_are_not_swamped_by_the_huge_states_of_a_pre_norm_reader():
    model = tiny.model("modernbert")
    reader = Reader(model, tiny.tokenizer("modernbert"), skim=False)
    towers, head = tiny.unread_windows(reader, ITEMS), tiny.heads(model).after(1)
    hidden = reader.runner_for("fp32").embed(towers)
    plain, huge = (head(Blocks(Pack(towers, hidden * size), 8)) for size in (1, 40_000))
    torch.testing.assert_close(huge, plain, atol=1e-3, rtol=0)


@pytest.mark.parametrize("family", ["deberta-v3", "modernbert"])
def test_a_family_on_its_own_modules_loads_in_the_precision_asked_for(family, tmp_path):
    folder = save(tiny.model(family), tiny.tokenizer(family), tmp_path)
    reader = Reader.from_pretrained(folder, skim=tiny.DropByToken(), precision="bf16")
    assert (reader.precision, reader.model.dtype) == ("bf16", torch.bfloat16)
    assert all(result.cost.saving > 1 for result in reader.ask_many(ITEMS))


def test_a_backbone_without_a_trained_head_is_refused(family, tmp_path):
    folder = save(tiny.model(family).base_model, tiny.tokenizer(family), tmp_path)
    with pytest.raises(ValueError, match="no trained question-answering head"):
        Reader.from_pretrained(folder)


def test_a_fingerprint_tells_weights_apart_but_not_dtypes(family):
    own, half, different = (
        set(fingerprint(Encoder(model)))
        for model in (tiny.model(family), tiny.model(family).half(), tiny.model(family, seed=1))
    )
    assert own & half and not own & different


@pytest.mark.parametrize("kind", OTHERS)
def test_any_other_model_reads_in_full_and_says_so(kind, tmp_path):
    model, tokenizer = other(kind)
    with pytest.warns(UserWarning, match="cannot be skimmed"):
        reader = Reader.from_pretrained(save(model, tokenizer, tmp_path), max_answer_len=1)
    for item, result in zip(ITEMS * 2, reader.ask_many(ITEMS * 2), strict=True):
        batch = tiny.encoded(tokenizer, [item], return_offsets_mapping=True)
        offsets, out = batch.pop("offset_mapping")[0].tolist(), model(**batch)
        texts = [item["context"][start:end].strip() for start, end in offsets]
        context = [i for i, side in enumerate(batch.sequence_ids()) if side == 1 and texts[i]]
        best = max(context, key=lambda i: out.start_logits[0, i] + out.end_logits[0, i])
        assert (result.answers[0].text, result.answers[0].end) == (texts[best], offsets[best][1])
        assert result.cost.flops == result.cost.full_flops > 0
    assert reader.ask("Who?", tiny.TEXT * 2).answers


def test_any_other_model_refuses_every_way_to_skim(saved, tmp_path):
    model, tokenizer = other("mpnet")
    for attempt in (
        lambda: Reader(model, tokenizer, skim=Policy()),
        lambda: Reader(model, tokenizer, skim=saved / "skimmer"),
        lambda: skimming(model),
        lambda: fit(save(model, tokenizer, tmp_path), tiny.items(20), tmp_path),
    ):
        with pytest.raises(ValueError, match=r"'mpnet' cannot be skimmed.*RoBERTa"):
            attempt()
    with pytest.raises(ValueError, match="at most 512"):
        Reader(model, tokenizer, skim=False, max_seq_len=513)
    with pytest.raises(ValueError, match="no question-answering head"):
        Reader(model.base_model, tokenizer)


def test_a_model_that_answers_no_questions_is_refused(tmp_path):
    hf.ViTConfig().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="'vit', which answers no questions"):
        Reader.from_pretrained(tmp_path)
