import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tiny
import torch
import transformers as hf

from skimqa import Policy, Reader
from skimqa.blockskim import BlockSkim
from skimqa.engine import Engine
from skimqa.reader.spans import best_answers, score_of

ITEMS = tiny.items(6)


def exact_reader(family="bert", **options):
    options = {"skim": False, "precision": "fp32"} | options
    return Reader(tiny.model(family), tiny.tokenizer(family), **options)


def places(result):
    return [(answer.passage, answer.start, answer.end) for answer in result.answers]


def test_the_answer_is_the_stock_models_best_span(family):
    reader = exact_reader(family, max_answer_len=5)
    for item, result in zip(ITEMS, reader.ask_many(iter(ITEMS)), strict=True):
        batch = tiny.encoded(reader.tokenizer, [item], return_offsets_mapping=True)
        offsets, out = batch.pop("offset_mapping")[0].tolist(), reader.model(**batch)
        context = [i for i, side in enumerate(batch.sequence_ids()) if side == 1]
        pairs = [(i, j) for i in context for j in context if i <= j < i + 5]
        i, j = max(pairs, key=lambda p: out.start_logits[0, p[0]] + out.end_logits[0, p[1]])
        assert result.answers[0].text == item["context"][offsets[i][0] : offsets[j][1]].strip()
        assert result.cost.flops == result.cost.full_flops > 0


def test_long_and_short_contexts_in_one_call_give_what_separate_calls_give():
    reader = exact_reader()
    items = [ITEMS[0], {"question": "Who?", "context": tiny.TEXT * 2}, ITEMS[1]]
    together = reader.ask_many(items, top_k=4)
    assert together[1].cost.full_layers > 4 * 4
    for item, result in zip(items, together, strict=True):
        alone = reader.ask(**item, top_k=4)
        assert (places(alone), alone.cost) == (places(result), result.cost)


def test_top_k_answers_are_distinct_and_best_first():
    answers = exact_reader(max_seq_len=64).ask("Who?", passages=[tiny.TEXT] * 2, top_k=50).answers
    assert len({answer.text.lower() for answer in answers}) == 50
    assert {answer.passage for answer in answers} == {0}  # ties go to the better rank
    scores = [answer.score for answer in answers]
    assert scores == sorted(scores, reverse=True) and 0 < scores[-1] < scores[0] < 1


def test_a_short_context_gives_only_its_real_spans():
    answers = exact_reader().ask("Which?", "grey slate", top_k=10).answers
    assert sorted(answer.text for answer in answers) == ["grey", "grey slate", "slate"]


def test_reading_goes_on_until_there_are_top_k_answers():
    model = tiny.model()
    reader = Reader(model, tiny.tokenizer(), skim=BlockSkim(tiny.heads(model), 99))
    one, many = (reader.ask("Who?", tiny.PARAGRAPHS[0], top_k=k) for k in (1, 100))
    assert len(many.answers) == 100
    assert many.cost.flops == one.cost.flops + one.cost.full_flops


def test_blank_passages_keep_their_indices_and_no_text_gives_no_answer():
    reader = exact_reader("roberta")
    result = reader.ask("Who?", passages=["", "  \n", {"text": "grey slate", "title": "Stone"}])
    assert result.answers[0].passage == 2
    assert result.cost == reader.ask("Who?", "grey slate").cost
    assert reader.ask("Who?", passages=[]).answers == []
    assert reader.ask_many([]) == []


def test_a_score_does_not_depend_on_the_rivals():
    reader = exact_reader()
    best = reader.ask("Who?", passages=tiny.PARAGRAPHS).answers[0]
    alone = reader.ask("Who?", tiny.PARAGRAPHS[best.passage]).answers[0]
    assert (alone.text, alone.score) == (best.text, pytest.approx(best.score, abs=1e-5))


@pytest.mark.parametrize(
    ("nulls", "allowed", "expected"),
    [((9, 9), True, ""), ((9, 9), False, "slate"), ((1, 9), True, "slate")],
)
def test_no_answer_wins_only_if_allowed_and_every_window_prefers_it(nulls, allowed, expected):
    item = {"question": "Which?", "passages": ["grey slate", "the sea"]}
    windows = tiny.unread_windows(exact_reader(), [item])
    for window, null in zip(windows, nulls, strict=True):
        window.output = torch.full((len(window.ids), 2), 50.0)  # the question and separators
        window.output[window.context.start : window.context.stop] = 0
        window.output[0] = null
    windows[0].output[windows[0].context[1]] = 5
    assert best_answers(windows, 1, 30, allowed)[0].text == expected


def test_a_policy_that_drops_everything_still_gets_an_answer():
    class Nothing(Policy):
        def keep(self, pack):
            return np.zeros(len(pack.hidden), bool)

    assert places(exact_reader(skim=Nothing()).ask(**ITEMS[0])) == places(
        exact_reader().ask(**ITEMS[0])
    )


@pytest.mark.parametrize("runner", ["packed", "stock"])
def test_the_users_objects_and_torchs_settings_are_left_alone(saved, runner):
    def state():
        flags = torch.get_num_threads(), torch.is_grad_enabled(), torch.get_default_dtype()
        modes = [module.training for module in model.modules()]
        return flags, modes, torch.get_rng_state().tolist(), tokenizer.backend_tokenizer.to_str()

    expected = places(exact_reader().ask(**ITEMS[0], top_k=5))
    model, tokenizer = tiny.model().train(), tiny.tokenizer()
    before, weights = state(), copy.deepcopy(model.state_dict())
    reader = Reader(model, tokenizer, skim=saved / "skimmer", max_loss=100, runner=runner)
    reader.ask(**ITEMS[0])
    assert places(reader.ask(**ITEMS[0], top_k=5, max_loss=0)) == expected
    assert state() == before
    torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)


def test_a_model_with_an_adapter_is_read_through_its_own_modules():
    class Adapted(torch.nn.Linear):
        def forward(self, x):
            return -super().forward(x)

    model = tiny.model()
    model.qa_outputs.__class__ = Adapted
    reader = Reader(model, tiny.tokenizer(), skim=False)
    assert reader.runner == "stock"
    assert places(reader.ask(**ITEMS[0])) != places(exact_reader().ask(**ITEMS[0]))


def test_one_reader_serves_several_threads():
    reader, items = exact_reader(precision="int8", skim=tiny.DropByToken()), tiny.items(60)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda item: places(reader.ask(**item)), items))
    assert found == list(map(places, reader.ask_many(items)))


@pytest.mark.parametrize(
    ("item", "options", "message"),
    [
        ({"question": " ", "context": "text"}, {}, "Item 200: question is blank"),
        ({"question": "Who?", "context": "\n"}, {}, "context is blank"),
        ({"question": "\u200b", "context": "text"}, {}, "no character"),
        ({"question": "Who?"}, {}, "nothing to read"),
        ({"question": "road " * 400, "context": "text"}, {}, "Question 200: .* too long"),
        ({"question": "road " * 300, "context": tiny.TEXT}, {}, "cannot advance"),
        (ITEMS[0], {"top_k": 0}, "top_k"),
        (ITEMS[0], {"max_loss": -1}, "max_loss"),
        (ITEMS[0], {"max_loss": float("nan")}, "max_loss"),
    ],
)
def test_bad_input_is_refused_before_any_forward_pass(monkeypatch, item, options, message):
    monkeypatch.setattr(Engine, "advance", lambda *_: pytest.fail("a layer ran"))
    with pytest.raises(ValueError, match=message):
        exact_reader().ask_many([ITEMS[0]] * 200 + [item], **options)


def test_a_long_question_is_fine_while_the_text_fits():
    assert exact_reader().ask("road " * 300, "slate").answers[0].text == "slate"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_seq_len": 1024}, "at most 512"),
        ({"max_seq_len": 64, "stride": 62}, "cannot advance"),
        ({"stride": -1}, "stride"),
        ({"max_answer_len": 0}, "max_answer_len"),
        ({"precision": "int4"}, "precision must be one of"),
        ({"precision": "fp16", "device": "cpu"}, "on cpu"),
        ({"device": "toaster"}, "Unknown device"),
        ({"device": "cuda:99"}, "not available"),
        ({"runner": "stock", "precision": "int8"}, "uses the model as it is"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        exact_reader("roberta", **options)


def test_unusable_models_are_refused(tmp_path):
    tokenizer, backbone = tiny.tokenizer(), tiny.model().bert
    with pytest.raises(ValueError, match="no question-answering head"):
        Reader(backbone, tokenizer)
    backbone.save_pretrained(tmp_path / "bare")
    with pytest.raises(ValueError, match="no trained question-answering head"):
        Reader.from_pretrained(tmp_path / "bare")
    with pytest.raises(ValueError, match="no trained question-answering head"):
        Reader(hf.AutoModelForQuestionAnswering.from_pretrained(tmp_path / "bare"), tokenizer)
    tiny.model().save_pretrained(tmp_path / "mute")
    with pytest.raises(ValueError, match="no tokenizer files"):
        Reader.from_pretrained(tmp_path / "mute")
    with pytest.raises(FileNotFoundError, match="No model folder"):
        Reader.from_pretrained(tmp_path / "absent")


def test_relevance_orders_answers_and_never_raises_a_score():
    windows = tiny.unread_windows(exact_reader(), [{"question": "Which?", "passages": list("abc")}])
    for window, logit, relevance in zip(windows, (9, 6, 2), (-20, -4, 0), strict=True):
        window.output, window.relevance = torch.full((len(window.ids), 2), float(logit)), relevance
    found = [(answer.text, answer.score) for answer in best_answers(windows, 3, 30, False)]
    assert found == [("b", score_of(12)), ("c", score_of(4)), ("a", score_of(2))]
