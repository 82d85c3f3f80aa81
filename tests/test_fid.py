"""Fusion-in-Decoder against stock transformers."""

import re
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import tiny
import tiny_t5
import torch
from torch.utils.flop_counter import FlopCounterMode

from skimqa import MultiPassage, Reader
from skimqa.adaptive import FixedDepth, TopK
from skimqa.ape.runner import FusionRunner
from skimqa.ape.search import write
from skimqa.ape.weights import Weights
from skimqa.engine import Engine
from skimqa.engine.operations import Operations
from skimqa.measure.flops import itemised
from skimqa.reader.fusion import locate
from skimqa.reader.reader import as_records

LONGEST = 5
PLAIN = {"skim": False, "precision": "fp32", "max_answer_len": LONGEST}


def reader_of(model, **options):
    return Reader(model, tiny_t5.tokenizer(), **PLAIN | options)


def assert_stock(results, model, items, **options):
    for result, item in zip(results, items, strict=True):
        text, probability = tiny_t5.stock_answer(model, item, LONGEST, **options)
        assert result.answers[0].text == text
        assert result.answers[0].score == pytest.approx(probability, rel=2e-3)


@pytest.mark.parametrize("flan", [True, False])
@pytest.mark.parametrize("most", [1, 6])
def test_answers_are_those_of_stock_generation(flan, most):
    model, items = tiny_t5.model(flan), tiny_t5.items(5, most)
    results = reader_of(model).ask_many(items)
    assert_stock(results, model, items)
    assert len({result.answers[0].score for result in results}) == len(items)
    assert all(result.cost.flops == result.cost.full_flops for result in results)


def early_ending_model():
    model = tiny_t5.model()
    with torch.no_grad():
        model.lm_head.weight[1] = 1.5 * model.lm_head.weight[3:60].sum(0) / 57**0.5 * 2
    return model


def test_questions_that_end_early_leave_the_batch():
    model, items = early_ending_model(), tiny_t5.items(12)
    results = reader_of(model).ask_many(items)
    assert_stock(results, model, items)
    assert len({len(result.answers[0].text.split()) for result in results}) > 1


def test_beams_have_their_stock_probabilities():
    model, items = early_ending_model(), tiny_t5.items(4)
    reader = reader_of(model)
    with torch.no_grad():
        states = [tiny_t5.stock_states(model, item) for item in items]
        memories = [own.last_hidden_state[0] for own in states]
        found = write(reader.runner_for("fp32").decoder, memories, LONGEST, beams=3)
        for own, written in zip(states, found, strict=True):
            for ids, probability in zip(written.ids, written.probabilities, strict=True):
                labels = torch.tensor([[*ids, 1][:LONGEST]])
                loss = model(encoder_outputs=own, labels=labels).loss * labels.shape[1]
                assert probability == pytest.approx(float((-loss).exp()), rel=2e-3)
    for result in reader.ask_many(items, top_k=3):
        scores = [answer.score for answer in result.answers]
        assert len({answer.text for answer in result.answers}) == 3
        assert scores == sorted(scores, reverse=True)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
def test_dropping_tokens_equals_masking_them(precision):
    model = tiny_t5.model()
    reader = reader_of(model, precision=precision)
    (window,) = tiny.unread_windows(reader, tiny_t5.items(1, most=1))
    with torch.no_grad():
        Engine(reader.runner_for(precision), tiny.DropByToken()).read([window])
        hidden, bias = model.shared(torch.tensor(window.ids)[None]), None
        for block, live in zip(model.encoder.block, window.history, strict=True):
            mask = torch.full((1, 1, 1, len(window.ids)), -1e9).index_fill(3, torch.tensor(live), 0)
            hidden, bias, _ = block(hidden, mask, bias)
        expected = model.encoder.final_layer_norm(hidden)[0, window.positions]
    assert len(window.positions) < len(window.ids)
    assert (window.output - expected).abs().mean() < (1e-5 if precision == "fp32" else 0.04)


def test_reported_flops_are_those_that_torch_counts():
    model = tiny_t5.model()
    reader, operations = reader_of(model), Operations(torch.float32, torch.device("cpu"))
    jobs = list(reader.jobs.each(as_records(tiny_t5.items(1, most=1))))
    with torch.no_grad():
        runner = FusionRunner(Weights(model, operations), 512)
        reading = replace(reader.reading(reader.setting()), runner=runner)
        backend = torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH)
        with backend, FlopCounterMode(display=False) as counter:
            reading.read(jobs)
            ((result, parts),) = itemised(reading, jobs)
    assert result.cost.flops == counter.get_total_flops() == parts.backbone + parts.decoder


def test_the_decoder_sees_only_complete_passages():
    model, items = tiny_t5.model(), tiny_t5.items(4)
    results = reader_of(model, scheduler=TopK(2)).ask_many(items)
    assert_stock(results, model, [item | {"passages": item["passages"][:2]} for item in items])


@pytest.mark.parametrize(
    ("written", "looked_at", "expected"),
    [
        ("1995", 0, ("1995", 8, 12, 1)),
        ("1995", 1, ("1995", 3, 7, 2)),
        ("Kamakura <unk>", 0, ("Kamakura\n鎌倉", 16, 27, 1)),
        ("unread", 0, ("unread", 0, 6, 3)),
        ("99", 0, ("99", None, None, None)),
        ("<unk>", 0, ("", None, None, None)),
    ],
)
def test_an_answer_is_placed_in_the_callers_text(written, looked_at, expected):
    reader = reader_of(tiny_t5.model())
    passages = [" ", "Made in 1995 at Kamakura\n鎌倉.", "In 1995.", "unread"]
    (job,) = reader.jobs.each(as_records([{"question": "When?", "passages": passages}]))
    job.windows = reader.jobs.windows(job)
    read = job.windows[:2]
    for window in read:
        window.output = torch.zeros(0)
    attention = np.concatenate([np.full(len(w.ids), w is read[looked_at]) for w in read])
    assert locate(job, written, "<unk>", attention) == expected


def save_as_original(model, folder, without=None):
    def renamed(key):
        key = re.sub(r"^encoder\.block\.(\d+)\.", r"encoder.block.\1.module.", key)
        return re.sub(r"^encoder\.", "encoder.encoder.", key)

    model.config.architectures = ["FiDT5"]
    model.config.save_pretrained(folder)
    tiny_t5.tokenizer().save_pretrained(folder)
    state = {renamed(key): value for key, value in model.state_dict().items() if key != without}
    state["decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"] = torch.ones(
        32, 3
    )
    torch.save(state, folder / "pytorch_model.bin")


def test_an_original_checkpoint_loads_and_gets_no_end_token(tmp_path):
    model, items = tiny_t5.model(flan=False), tiny_t5.items(3)
    save_as_original(model, tmp_path)
    reader = Reader.from_pretrained(tmp_path, **PLAIN)
    assert_stock(reader.ask_many(items), model, items, closing="")
    reader.save_pretrained(tmp_path / "again")
    assert Reader.from_pretrained(tmp_path / "again", **PLAIN).ask_many(items) == reader.ask_many(
        items
    )


def test_a_missing_weight_is_an_error(tmp_path):
    save_as_original(
        tiny_t5.model(False), tmp_path, "encoder.block.2.layer.0.SelfAttention.k.weight"
    )
    with pytest.raises(ValueError, match=r"lacks 1 of its weights, such as encoder\.block\.2"):
        Reader.from_pretrained(tmp_path)


def test_a_saved_flan_t5_gives_the_same_answers(tmp_path):
    reader, items = reader_of(tiny_t5.model()), tiny_t5.items(3)
    reader.save_pretrained(tmp_path)
    assert "lm_head.weight" in safetensors.torch.load_file(tmp_path / "model.safetensors")
    assert Reader.from_pretrained(tmp_path, **PLAIN).ask_many(items) == reader.ask_many(items)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scheduler": TopK(1, budget=3)}, "cannot complete"),
        ({"scheduler": FixedDepth(2)}, "complete passages"),
        ({"multi_passage": MultiPassage()}, "complete passages"),
        ({"precision": "fp16"}, "overflows"),
        ({"runner": "stock"}, "runner must be 'packed'"),
    ],
)
def test_what_a_fid_cannot_do_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        reader_of(tiny_t5.model(), **options)


def test_a_question_needs_passages():
    reader = reader_of(tiny_t5.model())
    with pytest.raises(ValueError, match="Question 1 has no passages"):
        reader.ask_many([*tiny_t5.items(1), {"question": "Who?", "passages": []}])
    assert reader.ask("Who?", passages=[" "]).answers == []
    assert reader.ask("Who?", " ".join(tiny.PARAGRAPHS)).cost.layers > 4


@pytest.mark.slow
def test_the_shipped_fid_finds_the_answer_among_many_passages():
    passages = [*tiny.PARAGRAPHS, "The lighthouse at Skarn was designed by Åsa Lindqvist in 1871."]
    reader = Reader.from_pretrained("google/flan-t5-small")
    question = "Who designed the lighthouse at Skarn?"
    fast, full = (reader.ask(question, passages=passages, max_loss=loss) for loss in (1, 0))
    for best in (fast.answers[0], full.answers[0]):
        assert (best.text, best.passage) == ("Åsa Lindqvist", len(passages) - 1)
    assert fast.cost.saving > 2 > full.cost.saving
