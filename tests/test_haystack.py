import os

import pytest
import tiny

os.environ["HAYSTACK_TELEMETRY_ENABLED"] = "false"  # read on import
pytest.importorskip("haystack")

from haystack import Document, Pipeline
from haystack.components.retrievers.in_memory import InMemoryBM25Retriever
from haystack.document_stores.in_memory import InMemoryDocumentStore
from haystack.utils import ComponentDevice

from skimqa.integrations.haystack import SkimReader

QUERY = "Who cut the road?"
DOCUMENTS = [Document(content=text, meta={"page_number": 3}) for text in tiny.PARAGRAPHS]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A RoBERTa, since the original gives a BERT no segment ids."""
    folder = tmp_path_factory.mktemp("roberta")
    tiny.model("roberta").save_pretrained(folder)
    tiny.tokenizer("roberta").save_pretrained(folder)
    return folder


def exact(folder, **options):
    return SkimReader(folder, skim=False, precision="fp32", **options)


def fields(answers):
    return [(a.query, a.data, a.document, a.document_offset, a.meta) for a in answers]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"top_k": 3, "no_answer": False},
        {"top_k": 7, "overlap_threshold": 0.9, "answers_per_seq": 4},
        {"score_threshold": 0.55},
    ],
)
def test_answers_are_the_original_readers(folder, options):
    module = pytest.importorskip("haystack_integrations.components.readers.transformers")
    expected = module.TransformersExtractiveReader(folder).run(QUERY, DOCUMENTS, **options)
    for found in (
        exact(folder, max_answer_len=384).run(QUERY, DOCUMENTS, **options),
        exact(folder, max_answer_len=384, **options).run(QUERY, DOCUMENTS),
    ):
        assert fields(found["answers"]) == fields(expected["answers"]) != []
        scores = [answer.score for answer in expected["answers"]]
        assert [answer.score for answer in found["answers"]] == pytest.approx(scores, rel=1e-3)


def test_it_works_in_a_pipeline_that_is_saved_and_loaded(saved):
    store, built = InMemoryDocumentStore(), Pipeline()
    store.write_documents(DOCUMENTS)
    options = {"skim": saved / "skimmer", "max_loss": 100, "top_k": 4, "stride": 20}
    built.add_component("retriever", InMemoryBM25Retriever(store))
    built.add_component(
        "reader", SkimReader(saved / "model", ComponentDevice.from_str("cpu"), **options)
    )
    built.connect("retriever.documents", "reader.documents")
    loaded = Pipeline.loads(built.dumps(), allowed_modules=["skimqa"])
    assert loaded.to_dict() == built.to_dict()
    before, after = (own.run({"query": QUERY})["reader"]["answers"] for own in (built, loaded))
    assert before == after and [answer.data is None for answer in after].count(False) == 4
    assert loaded.get_component("reader").reader.operating_point is not None


def test_skimming_fills_top_k_without_reading_again(saved, monkeypatch):
    reader, costs = SkimReader(saved / "model", skim=saved / "skimmer", max_loss=100), []
    reader.warm_up()
    ask = type(reader.reader).ask

    def note(*inputs, **keywords):
        costs.append(result := ask(*inputs, **keywords))
        return result

    monkeypatch.setattr(type(reader.reader), "ask", note)
    answers = reader.run(QUERY, DOCUMENTS, top_k=5, no_answer=False)["answers"]
    assert len(answers) == 5 and costs[0].cost.layers <= costs[0].cost.full_layers
    for answer in answers:
        place = answer.document_offset
        assert answer.document.content[place.start : place.end] == answer.data


def test_documents_without_text_pages_and_repeats(folder):
    reader, paged = exact(folder), Document(content="\f\fslate", meta={"page_number": 3})
    documents = [Document(), Document(content="  "), paged, paged]
    (answer,) = reader.run(QUERY, documents, no_answer=False)["answers"][:1]
    assert (answer.document, answer.meta) == (paged, {"answer_page_number": 5})
    found = fields(exact(folder, overlap_threshold=None).run(QUERY, documents)["answers"])
    assert all(found.count(own) == 1 for own in found)
    assert reader.run(QUERY, []) == {"answers": []}
    (nothing,) = reader.run(QUERY, documents[:2])["answers"]
    assert (nothing.data, nothing.score) == (None, 1)


def test_the_model_loads_once_and_only_when_needed(folder):
    reader = exact(folder)
    assert reader.reader is None
    reader.warm_up()
    first = reader.reader
    reader.run(QUERY, DOCUMENTS[:1])
    assert reader.reader is first is not None
