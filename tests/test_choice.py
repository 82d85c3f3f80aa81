import json
import random
from pathlib import Path

import pytest
import running
import tiny
import torch
import transformers as hf
from torch.utils.flop_counter import FlopCounterMode

from skimqa import ChoiceReader
from skimqa.choice import ChoiceSettings, Design, fit
from skimqa.choice.knowledge import BRIDGE, Knowledge
from skimqa.choice.network import Heads, climb
from skimqa.data.choices import as_choice_record
from skimqa.engine import Encoder, StockRunner
from skimqa.measure.log import read_lines

cli = pytest.fixture(running.cli)

ENCODINGS = ["blind", "nA1P", "nAnP", "1AnP"]
GOOD, BAD = tiny.WORDS[10:18], tiny.WORDS[18:60]
FACTS = [("IsA", "mill", "building"), ("HasA", "building", "roof"), ("IsA", "pear", "fruit")]


def items(count, seed=0):
    """The right candidate is the one that holds a word of GOOD."""
    chance, made = random.Random(seed), []
    for _ in range(count):
        choices = [chance.sample(BAD, chance.randint(1, 3)) for _ in range(chance.randint(2, 5))]
        choices[label := chance.randrange(len(choices))][0] = chance.choice(GOOD)
        question = " ".join(["mill", *chance.sample(BAD, chance.randint(2, 8))])
        made.append({"question": question, "choices": [*map(" ".join, choices)], "label": label})
    return made


def reader_of(facts=None, family="bert", **design):
    model = tiny.model(family).base_model
    heads = Heads(Encoder(model, True), Design(**design), facts and Knowledge(facts))
    return ChoiceReader(model, tiny.tokenizer(family), heads.eval(), precision="fp32")


def test_a_stock_checkpoint_gives_its_own_probabilities(family, tmp_path):
    model = hf.AutoModelForMultipleChoice.from_config(tiny.model(family).config).eval()
    tokenizer = tiny.tokenizer(family)
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    reader = ChoiceReader.from_pretrained(tmp_path, precision="fp32")
    for item, choice in zip(items(3), reader.choose_many(items(3)), strict=True):
        pairs = [tokenizer([item["question"]], [c], return_tensors="pt") for c in item["choices"]]
        with torch.no_grad():
            logits = torch.cat([model(**{k: v[None] for k, v in p.items()})[0][0] for p in pairs])
        assert choice.probabilities == pytest.approx(logits.softmax(0).tolist(), abs=1e-4)
        assert choice.text == item["choices"][choice.index] and choice.cost.saving == 1


DESIGNS = [
    *({"encoding": encoding} for encoding in ENCODINGS),
    *({"pooling": pooling} for pooling in ("first", "mean", "attentive", "layerwise")),
    {"facts": FACTS},
    {"facts": FACTS, "interaction": True, "encoding": "1AnP", "gate": False},
]


@pytest.mark.parametrize("design", DESIGNS, ids=str)
def test_a_batch_a_lone_question_and_a_saved_reader_agree(design, tmp_path):
    reader = reader_of(**design)
    reader.save_pretrained(tmp_path)
    again = ChoiceReader.from_pretrained(tmp_path, precision="fp32")
    for item, choice in zip(items(6), reader.choose_many(items(6)), strict=True):
        alone = again.choose(item["question"], item["choices"])
        assert alone.probabilities == pytest.approx(choice.probabilities, abs=1e-4)
        assert len(choice.probabilities) == len(item["choices"]) and alone.cost == choice.cost
        assert sum(choice.probabilities) == pytest.approx(1)


@pytest.mark.parametrize("encoding", ENCODINGS[1:])  # the stock runner would pad blind's pieces
def test_the_cost_is_what_torch_counts(encoding):
    reader = reader_of(encoding=encoding)
    reader.runner, backend = StockRunner(reader.encoder), torch.nn.attention.SDPBackend.MATH
    with torch.nn.attention.sdpa_kernel(backend), FlopCounterMode(display=False) as counter:
        cost = reader.choose("mill", GOOD[:4]).cost
    assert cost.flops == counter.get_total_flops()


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_the_blind_encoding_is_the_stock_layers_with_shared_positions_and_a_mask(family):
    reader = reader_of(family=family)
    (tower,) = reader.encoding([as_choice_record(items(1)[0])])[0].towers
    assert {tower.positions[cut] for cut in tower.cuts} == {tower.cuts[0]}
    pieces = torch.bucketize(torch.arange(len(tower.ids)), torch.tensor(tower.cuts), right=True)
    apart = torch.where(pieces == pieces[:, None], 0, -torch.inf)[None, None]
    with torch.no_grad():
        states = StockRunner(reader.encoder).embed([tower])[None]
        for height, layer in enumerate(reader.encoder.layers):
            states = layer(states, apart if height < 2 else None)
        *_, found = climb(reader.runner, [tower], apart=2)
    torch.testing.assert_close(found, states[0], atol=1e-4, rtol=0)


def test_only_the_blind_encoding_ignores_the_order_in_one_pass():
    def gap(encoding):
        reader, item = reader_of(encoding=encoding), items(2)[0]
        reader.design = Design(encoding="nA1P")  # so that the reader does not sort the candidates
        ahead, back = (reader.choose(item["question"], item["choices"][::s]) for s in (1, -1))
        pairs = zip(ahead.probabilities, back.probabilities[::-1], strict=True)
        return max(abs(one - other) for one, other in pairs)

    assert gap("blind") < 1e-5 and gap("nA1P") > 1e-3


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_long_question_is_cut_and_never_a_candidate(encoding):
    reader = reader_of(encoding=encoding)
    record = as_choice_record({"question": "mill " * 700, "choices": GOOD[:3]})
    with pytest.warns(UserWarning, match="beginning is not read"):
        towers = reader.encoding([record])[0].towers
    read = [tower.ids[span] for tower in towers for span in tower.scored]
    assert [reader.tokenizer.decode(ids) for ids in read] == GOOD[:3]
    assert max(tower.positions.max() for tower in towers) == 511
    with pytest.raises(ValueError, match="too few for the question"):
        reader.choose("mill " * 100, ["mill " * 500, "mill"])


def test_a_subgraph_joins_question_and_candidate_through_a_bridge():
    roof, pear = Knowledge(FACTS).subgraphs("What do mills have?", ["a roof", "pears"])
    assert roof.phrases[roof.roles.index(BRIDGE)] == "building" and BRIDGE not in pear.roles


@pytest.mark.parametrize("design", [{}, {"encoding": "nAnP"}, {"interaction": True}], ids=str)
def test_training_learns_a_pattern(design, saved, tmp_path):
    (graph := tmp_path / "graph.tsv").write_text("".join("\t".join(f) + "\n" for f in FACTS))
    design = design | {"graph": str(graph)} if design.get("interaction") else design
    settings = ChoiceSettings(**design, epochs=6, rate=3e-3, frozen_layers=1)
    fit(saved / "model", items(400), tmp_path / "out", settings)
    unseen, reader = items(50, seed=1), ChoiceReader.from_pretrained(tmp_path / "out")
    pairs = zip(reader.choose_many(unseen), unseen, strict=True)
    assert sum(choice.index == item["label"] for choice, item in pairs) >= 28  # chance is 16


def test_commands_recognise_multiple_choice(cli, saved):
    running.write_lines(Path("data.jsonl"), data := items(20))
    words = ["fit", saved / "model", "data.jsonl", "--out", "own", "--epochs", 1]
    assert json.loads(cli(*words, "--no-gate", "--json"))["design"]["gate"] is False
    assert "holds another model" in cli(*words, status=1)
    assert "--tune does not apply" in cli(*words, "--tune", status=1)
    assert "--graph does not apply" in cli(
        "fit", saved / "model", saved / "data.jsonl", "--out", "x", "--graph", "g", status=1
    )
    expected = [choice.index for choice in ChoiceReader.from_pretrained("own").choose_many(data)]
    cli("predict", "data.jsonl", "--model", "own", "--out", "out.jsonl")
    assert [line["index"] for line in read_lines(Path("out.jsonl"))] == expected
    right = sum(index == item["label"] for index, item in zip(expected, data, strict=True))
    assert f"Accuracy     {5 * right:.2f}" in cli("eval", "data.jsonl", "--model", "own")
    assert "no trained multiple-choice head" in cli(
        "eval", "data.jsonl", "--model", saved / "model", status=1
    )
