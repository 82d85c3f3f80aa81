"""The shipped skimmers on their real readers."""

import pytest
import tiny
import torch

from skimqa import Reader, skimming
from skimqa.data import as_record
from skimqa.demo import paragraph_questions
from skimqa.metrics import contains_answer
from skimqa.reader.loading import SHIPPED
from skimqa.reader.skimmer import read_description

pytestmark = pytest.mark.slow

MODELS = [read_description(folder)[1].base_model for folder in sorted(SHIPPED.iterdir())]
ITEMS = paragraph_questions()
KEY_WORDS = [
    *("Tarrant", "ice cream", "Penhallick", "fishermen", "Italy", "1908"),
    *("mercury", "Roake", "tamarisk", "closed", "cat", "fish"),
]


@pytest.fixture(scope="module", params=MODELS)
def reader(request):
    return Reader.from_pretrained(request.param, device="cpu")


def right(results):
    pairs = zip(results, KEY_WORDS, strict=True)
    return sum(contains_answer(result.answers[0].text, [word]) for result, word in pairs)


def saving(results):
    return sum(r.cost.full_flops for r in results) / sum(r.cost.flops for r in results)


def test_paragraphs_are_answered_with_less_work(reader):
    results = reader.ask_many(ITEMS)
    assert right(results) >= 11
    assert saving(results) > 1.2 if reader.operating_point.threshold else saving(results) == 1


@pytest.mark.parametrize("form", ["context", "passages"])
def test_many_windows_are_answered_with_far_less_work(reader, form):
    text = {form: tiny.TEXT if form == "context" else tiny.PARAGRAPHS[::-1]}
    results = reader.ask_many({"question": item["question"], **text} for item in ITEMS)
    assert right(results) >= 11 and saving(results) > 3


def test_a_question_that_shares_no_word_with_its_passage_is_answered(reader):
    passages = [*tiny.PARAGRAPHS, "Ines Valdo wrote that novel."]
    assert (
        reader.ask("Who is the book's author?", passages=passages).answers[0].text == "Ines Valdo"
    )


def test_an_answer_does_not_depend_on_its_batch_mates(reader):
    alone = [reader.ask(**item).answers[0].text for item in ITEMS]
    assert [result.answers[0].text for result in reader.ask_many(ITEMS)] == alone


def test_fp32_logits_are_the_stock_models_and_the_hooks_save_work(reader):
    if reader.model.config.is_encoder_decoder:
        pytest.skip("it has no span logits")
    batch = tiny.encoded(reader.tokenizer, ITEMS[:1])
    (job,) = reader.jobs.each([as_record(ITEMS[0])])
    with torch.no_grad():
        reader.reading(reader.setting(max_loss=0)).read([job])
        stock = reader.model(**batch).start_logits[0]
        with skimming(reader.model) as trace:
            hooked = reader.model(**batch).start_logits[0]
    torch.testing.assert_close(job.windows[0].output[:, 0], stock, atol=1e-3, rtol=0)
    assert hooked.argmax() == stock.argmax() and trace.flops < trace.full_flops


def test_squad2_readers_abstain_only_when_allowed(reader):
    if "squad2" not in reader.model.name_or_path:
        pytest.skip("never learnt to abstain")
    for text in ({"context": "Pears ripen in autumn."}, {"passages": tiny.PARAGRAPHS[2:]}):
        question = "Who invented the telephone?"
        assert reader.ask(question, **text, allow_no_answer=True).answers[0].text == ""
        assert reader.ask(question, **text).answers[0].text != ""
    assert right(reader.ask_many(ITEMS, allow_no_answer=True)) >= 10
