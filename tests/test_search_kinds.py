"""TF-IDF, dense and hybrid indexes, their compression, and the data that an index makes."""

import math
import shutil
from collections import Counter

import numpy as np
import pytest
import tiny
import torch
import transformers as hf

from skimqa.data import Passage, Record
from skimqa.search import Index
from skimqa.search.dense import fused
from skimqa.search.embedding import Embedder
from skimqa.search.hits import Hits
from skimqa.search.labelling import promising, supervise
from skimqa.search.terms import Terms
from skimqa.search.tfidf import grams
from skimqa.search.vectors import COMPRESSIONS, Vectors

TEXTS = [item["context"] for item in tiny.items(40)]
QUESTIONS = [item["question"] for item in tiny.items(4)]


def options(kind, saved):
    return {"kind": kind} | ({} if kind == "tfidf" else {"encoder": saved / "model"})


def test_tfidf_follows_drqas_formula():
    terms = Terms.for_language("english")
    counts = [Counter(grams(text, terms)) for text in TEXTS]

    def weights(own):
        holders = {gram: sum(gram in other for other in counts) for gram in own}
        odds = {gram: (len(TEXTS) - n + 0.5) / (n + 0.5) for gram, n in holders.items()}
        return {gram: math.log1p(own[gram]) * math.log1p(odds[gram]) for gram in own}

    asked = weights(Counter(grams(QUESTIONS[0], terms)))
    expected = [sum(asked.get(g, 0) * w for g, w in weights(own).items()) for own in counts]
    scores = Index.from_passages(TEXTS, kind="tfidf").retriever.scores(QUESTIONS[0])
    assert max(expected) > 0 and scores == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("kind", ["tfidf", "dense", "hybrid"])
def test_a_saved_index_finds_the_same_and_any_k_or_question_works(kind, saved, tmp_path):
    index = Index.from_passages(TEXTS, **options(kind, saved))
    index.save_pretrained(tmp_path / "index")
    again = Index.from_pretrained(tmp_path / "index")
    assert again.kind == kind and again.search_many(QUESTIONS) == index.search_many(QUESTIONS)
    assert sorted(hit.text for hit in again.search("the of and", k=1000)) == sorted(TEXTS)
    with pytest.raises(ValueError, match="holds no text"):
        Index.from_passages([" "], **options(kind, saved))


def test_vectors_are_the_stock_models_mean_state(saved):
    model, tokenizer = tiny.model().base_model, tiny.tokenizer()
    with torch.no_grad():
        states = [model(**tokenizer(text, return_tensors="pt"))[0][0] for text in TEXTS[:5]]
    expected = torch.nn.functional.normalize(torch.stack([own.mean(0) for own in states]))
    found = Embedder(str(saved / "model")).passages([Passage(text) for text in TEXTS[:5]])
    assert np.abs(found - expected.numpy()).max() < 0.02


def test_dprs_two_encoders_score_by_their_first_tokens(tmp_path):
    sizes = {"num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    config, tokenizer = (
        hf.DPRConfig(hidden_size=32, **sizes, initializer_range=0.2),
        tiny.tokenizer(),
    )
    torch.manual_seed(0)
    models = {"q": hf.DPRQuestionEncoder(config).eval(), "p": hf.DPRContextEncoder(config).eval()}
    for name, model in models.items():
        model.save_pretrained(tmp_path / name)
        tokenizer.save_pretrained(tmp_path / name)
    passage, question = {"title": "Mill", "text": TEXTS[0]}, QUESTIONS[0]
    with torch.no_grad():
        told = models["p"](**tokenizer(["Mill"], [TEXTS[0]], return_tensors="pt"))[0][0]
        asked = models["q"](**tokenizer(question, return_tensors="pt"))[0][0]
    encoders = {"encoder": tmp_path / "p", "question_encoder": tmp_path / "q"}
    (hit,) = Index.from_passages([passage], kind="dense", **encoders).search(question)
    assert hit.score == pytest.approx(float(told @ asked), abs=0.3)


def test_a_changed_encoder_is_refused(saved, tmp_path):
    encoder = shutil.copytree(saved / "model", tmp_path / "encoder")
    Index.from_passages(TEXTS[:3], kind="dense", encoder=encoder).save_pretrained(
        tmp_path / "index"
    )
    tiny.model(seed=1).save_pretrained(encoder)
    with pytest.raises(ValueError, match="has changed since the index was built"):
        Index.from_pretrained(tmp_path / "index")


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_compressed_vectors_find_the_exact_neighbour_and_reopen(compression, tmp_path):
    chance = np.random.default_rng(0)
    vectors = (chance.normal(size=(600, 24)) @ chance.normal(size=(24, 96))).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    queries = vectors[:50] + chance.normal(0, 0.03, (50, 96)).astype(np.float32)
    Vectors.build(vectors, compression).save(tmp_path / "own")
    index = Vectors.load(tmp_path / "own", compression)
    nearest, hits = (queries @ vectors.T).argmax(1), index.search(queries, 5)
    assert np.mean([best in own.numbers for best, own in zip(nearest, hits, strict=True)]) > 0.9
    assert all((np.diff(own.scores) <= 0).all() for own in hits)
    if compression not in ("flat", "ivf", "hnsw"):
        assert index.nbytes < vectors.nbytes / 3


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_three_passages_work_or_are_refused_by_name(compression):
    vectors = np.random.default_rng(0).normal(size=(3, 32)).astype(np.float32)
    if compression == "pq":
        with pytest.raises(ValueError, match="16 passages or more"):
            Vectors.build(vectors, compression)
    else:
        (hits,) = Vectors.build(vectors, compression).search(vectors[1:2], 3)
        assert hits.numbers[0] == 1


def test_fusion_favours_a_passage_that_both_retrievers_like():
    sparse = Hits(np.array([0, 1, 2]), np.array([9, 8, 1], np.float32))
    dense = Hits(np.array([3, 1, 2]), np.array([0.9, 0.8, 0.1], np.float32))
    assert fused(sparse, dense, 3).numbers.tolist() == [1, 0, 3]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"kind": "splade"}, "bm25, tfidf, dense"),
        ({"compress": "pq"}, "compress is for the kinds dense"),
        ({"kind": "dense", "compress": "zip"}, "flat, ivf"),
        ({"kind": "pairs"}, "needs pairs"),
    ],
)
def test_bad_recipes_are_named(given, message):
    with pytest.raises(ValueError, match=message):
        Index.from_passages(TEXTS, **given)


def test_distant_supervision_takes_whole_answers_near_the_questions_words():
    texts = ["Adam built a mill.", "Ada likes pears.", "In 1837 the mill was built by ADA."]
    pairs = [Record("a", "Who built the mill?", answers=("Ada",)), Record("b", "Who?", answers=())]
    (found,) = supervise(Index.from_passages(texts), pairs, contexts=3)
    assert (found.context, found.answers, found.answer_starts) == (texts[2], ("ADA",), (30,))


def test_the_filter_keeps_passages_like_those_that_answered():
    founded = [f"The {name} mill was founded by Ada." for name in ("red", "blue", "green")]
    texts = [*founded, *(f"Weather report {day}: rain and wind." for day in range(3))]
    index = Index.from_passages([*texts, "The black mill was founded by Bo."])
    pairs = [Record("", "Who founded the red mill?", answers=("Ada",))]
    assert [passage.id for passage in promising(index, pairs, 4 / 7)] == ["1", "2", "3", "7"]
