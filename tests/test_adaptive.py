import random
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch

from skimqa import Reader, skimming
from skimqa.adaptive import (
    AdaptiveModel,
    Cascade,
    FixedDepth,
    Greedy,
    Halting,
    Learned,
    Scheduler,
    TopK,
    TowerBuilder,
    cascade,
)
from skimqa.adaptive.heads import global_span_loss
from skimqa.adaptive.priority import Priority, reinforce_loss
from skimqa.adaptive.replay import Table, replay
from skimqa.engine import PackedRunner, Tower
from skimqa.fit.beliefs import temperature_scaling
from skimqa.fit.calibration import Outcome, passage_points
from skimqa.fit.trials import Climb, Trial, record_trials
from skimqa.reader.reader import as_records

DEPTH = 4
TEXTS = [item["context"] for item in tiny.items(30, seed=2)]
ITEMS = [
    {"question": item["question"], "passages": random.Random(n).sample(TEXTS, 3 + n)}
    for n, item in enumerate(tiny.items(6))
]
SCHEDULERS = [
    TopK(2),
    FixedDepth(2),
    TowerBuilder(0.85),
    TowerBuilder(0.9, budget=9, outputs=2),
    Greedy(9),
    Greedy(5, any_layer=True, outputs=3),
    Greedy(14, per_round=3),
    Learned(11),
    Cascade(0.5),
]


def reader_with(saved, scheduler=None, **options):
    options = {"skim": saved / "skimmer", "precision": "fp32", "max_loss": 100} | options
    return Reader(tiny.model(), tiny.tokenizer(), scheduler=scheduler, **options)


def table_of(evidence, spans=None, prior=None, depth=DEPTH):
    """Each tower has one has-answer logit, and one span logit, at every height."""
    evidence = np.array(evidence, np.float32)
    zeros = np.zeros_like(evidence)
    spans, prior = (zeros if x is None else np.array(x, np.float32) for x in (spans, prior))
    columns = np.ones(depth + 1, np.float32)
    return Table(prior, evidence[:, None] * columns, spans[:, None] * columns, zeros)


@pytest.mark.parametrize("scheduler", SCHEDULERS, ids=repr)
def test_lazy_execution_equals_a_replay_and_reports_the_layers_that_ran(
    saved, scheduler, monkeypatch
):
    reader, ran, layer = reader_with(saved, scheduler), [], PackedRunner.layer
    trials = record_trials(reader, reader.setting(), as_records(ITEMS))
    monkeypatch.setattr(PackedRunner, "layer", lambda *a: ran.append(len(a[1].towers)) or layer(*a))
    results = reader.ask_many(ITEMS)
    assert (
        sum(ran) == sum(r.cost.layers for r in results) < sum(r.cost.full_layers for r in results)
    )
    assert len(ran) < sum(ran) / 2  # towers of several questions share packs
    for item, trial, result in zip(ITEMS, trials, results, strict=True):
        expected = trial.outcome(scheduler, reader.skimmer.adaptive)
        assert (result.answers[0].text, result.cost.layers) == (expected.answer, expected.layers)
        alone = reader.ask(**item)
        assert (alone.answers[0].text, alone.cost) == (result.answers[0].text, result.cost)


@pytest.mark.parametrize("seed", range(60))
def test_a_budget_is_never_exceeded_and_the_outputs_are_finished(seed):
    chance, numbers = random.Random(seed), np.random.default_rng(seed)
    depth, towers, outputs = chance.randint(2, 12), chance.randint(1, 40), chance.randint(1, 3)
    options = {"outputs": outputs, "any_layer": chance.random() < 0.3}
    budget = chance.randint(1 if options["any_layer"] else outputs * depth, 60)
    table = table_of(np.zeros(towers), depth=depth)
    table.evidence[:] = numbers.normal(size=table.evidence.shape) * 3
    for scheduler in (
        Greedy(budget, per_round=chance.randint(1, 5), **options),
        Learned(budget, **options),
        TowerBuilder(0.9, budget=budget, **options),
        TopK(5, budget=budget, **options),
    ):
        skyline, winner = replay(scheduler, AdaptiveModel(depth, 8), table)
        assert skyline.spent <= budget and skyline.heights[winner] > 0
        if not scheduler.any_layer:
            assert len(skyline.complete) >= min(outputs, towers)


@pytest.mark.parametrize(
    ("scheduler", "heights"),
    [
        (TopK(2), [4, 4, 0, 0]),
        (FixedDepth(3), [3, 3, 3, 3]),
        (TowerBuilder(0.9), [1, 1, 4, 4]),
        (TowerBuilder(0.01), [4, 1, 1, 1]),  # all stop, and the best rank is completed
        (Greedy(6), [1, 1, 4, 0]),
        (Greedy(5), [4, 1, 0, 0]),  # a third start would leave too little to finish any
        (Greedy(5, any_layer=True), [1, 1, 3, 0]),
        (Learned(6), [1, 1, 4, 0]),  # untrained, it is the greedy one
    ],
)
def test_each_scheduler_builds_its_skyline(scheduler, heights):
    skyline, _ = replay(scheduler, AdaptiveModel(DEPTH, 8), table_of([-5, -5, 3, 0]))
    assert skyline.heights.tolist() == heights


def test_an_unlimited_budget_is_full_reading(saved):
    plain = reader_with(saved, skim=False).ask_many(ITEMS, top_k=3)
    reader = reader_with(saved, Greedy(10_000), max_loss=1e-9)
    for full, result in zip(plain, reader.ask_many(ITEMS, top_k=3), strict=True):
        assert [a.text for a in result.answers] == [a.text for a in full.answers]
        assert result.cost.layers == full.cost.layers and result.cost.flops > full.cost.flops


def test_a_budget_holds_even_when_too_few_answers_are_found(saved):
    result = reader_with(saved, Greedy(4)).ask("Who?", passages=["slate", "sea"], top_k=5)
    assert (result.cost.layers, len(result.answers)) == (4, 1)
    assert (
        len(reader_with(saved, Cascade(-9)).ask("Who?", passages=["slate", "sea"], top_k=5).answers)
        == 2
    )


def trusting_model():
    model = AdaptiveModel(12, 8)
    model.beliefs[:, 0] = 1
    model.beliefs[1:, 1] = 1
    model.beliefs[-1, 2] = 5
    return model


def test_the_cascade_stops_at_a_clear_answer_and_halts_doubtful_towers():
    table = table_of([-9, 9, 9, 9], spans=[0, 3, 9, 9], prior=[0, -1, -2, -6], depth=12)
    skyline, winner = replay(Cascade(2.0), trusting_model(), table)
    assert (skyline.heights.tolist(), winner) == ([2, 12, 0, 0], 1)


def test_the_cascade_reaches_the_least_likely_tower_when_nothing_else_convinces():
    table = table_of([0] * 9 + [9], spans=[-9] * 9 + [9], prior=[0] * 9 + [-6], depth=12)
    assert replay(Cascade(0.0), trusting_model(), table)[1] == 9


@pytest.mark.parametrize(
    ("towers", "haste", "read"), [(20, 1, 4), (34, 1, 3), (60, 1, 2), (900, 1, 2), (900, 0, 4)]
)
def test_the_margin_narrows_among_many_towers_but_not_without_end(towers, haste, read):
    prior = [0, -1.9, -2.3, -2.9] + [-9] * (towers - 4)
    table = table_of([99] * towers, spans=[0] * towers, prior=prior, depth=12)
    model = trusting_model()
    model.beliefs[0, 1] = 0
    assert len(replay(Cascade(3.0, haste), model, table)[0].complete) == read


@pytest.mark.parametrize(("lead", "winner"), [(2.5, 0), (3.5, 1)])
def test_relevance_outweighs_no_more_of_the_readers_lead_than_its_cap(lead, winner):
    model = trusting_model()
    model.beliefs[-1, :2] = 10
    table = table_of([99, -2], spans=[0, lead], prior=[0, -2], depth=12)
    assert replay(Cascade(99), model, table)[1] == winner


def test_a_margin_that_changes_answers_is_not_free_because_both_were_wrong():
    def climb(prior, span, answer):
        return Climb(prior, 0, [99] * 13, [span] * 13, [answer] * 13, list(range(13)))

    trials = [Trial([climb(0, 0, "Bob"), climb(-3.2, 9, "Cy")], 24)] * 20
    trials += [Trial([climb(0, 0, "Bob")], 12)] * 180
    model, full = trusting_model(), [Outcome("Bob", 1, 1)] * 200
    model.beliefs[0, 1] = 0
    points = passage_points(SimpleNamespace(adaptive=model), trials, full, [("Ann",)] * 200)
    bounds = {point.margin: point.bound for point in points}
    assert {point.loss for point in points} == {0} and bounds[3.0] > bounds[3.5] + 0.4


def test_the_cascade_holds_a_bounded_number_of_towers(monkeypatch):
    monkeypatch.setattr(cascade, "_MOST_WAITING", 10)
    skyline, _ = replay(Cascade(99), trusting_model(), table_of([-3] * 500, depth=12))
    assert (skyline.heights > 0).all() and len(skyline.complete) == 10


@pytest.mark.parametrize(
    "passages",
    [[TEXTS[0]], [TEXTS[0]] * 3, ["", TEXTS[0], " ", TEXTS[1]], ["港口", "?!"], [tiny.TEXT, "sea"]],
)
@pytest.mark.parametrize("question", ["Who cut the road?", "the?", "?", "港口在哪里"])
def test_the_default_takes_odd_lists_of_passages(saved, question, passages):
    scored = [{"text": text, "score": 1.0, "title": "Road"} for text in passages]
    reader = reader_with(saved)
    assert isinstance(reader.setting().scheduler, Cascade)
    for given in (passages, scored):
        best = reader.ask(question, passages=given).answers[0]
        assert passages[best.passage][best.start : best.end] == best.text != ""
        assert 0 < best.score < 1


def test_windows_are_short_only_if_the_user_named_none(saved):
    def longest(**options):
        reader = reader_with(saved, **options)
        (job,) = reader.jobs.each(as_records([{"question": "Who?", "context": tiny.TEXT}]))
        windows = reader.reading(reader.setting()).windows(job)
        assert (windows[0].extent[0], windows[-1].extent[1]) == (0, len(tiny.TEXT.rstrip()))
        return max(len(window.ids) for window in windows)

    assert longest() < 200 and longest(stride=128) == longest(max_loss=0) == 384


def test_halting_through_the_hooks_equals_tower_builder(saved):
    model, question = tiny.model(), ITEMS[0]["question"]
    reader = reader_with(saved, max_loss=1e-9)
    record = as_records([{"question": question, "passages": TEXTS}])
    table = record_trials(reader, reader.setting(), record)[0].table()
    confidence = float(torch.tensor(-np.median(table.evidence[:, 1:-1].min(1)) + 1e-3).sigmoid())
    batch = tiny.encoded(reader.tokenizer, [{"question": question, "context": t} for t in TEXTS])
    with skimming(model, Halting(reader.skimmer.adaptive, confidence)) as trace:
        model(**batch)
    heights = replay(TowerBuilder(confidence), None, table)[0].heights.tolist()
    assert [tower.height for tower in trace.towers] == heights and len(set(heights)) > 1
    with pytest.raises(ValueError, match="cannot run a scheduler"):
        skimming(model, Greedy(9))


def test_impossible_schedulers_are_refused(saved):
    class Spendthrift(Scheduler):
        budget = 1

        def plan(self, skyline, model):
            yield [0, 1]

    with pytest.raises(ValueError, match="cannot complete 2"):
        reader_with(saved, Greedy(7, outputs=2))
    with pytest.raises(ValueError, match="needs has-answer heads"):
        reader_with(saved, Greedy(9), skim=False)
    with pytest.raises(ValueError, match="past its 1 layers"):
        reader_with(saved, Spendthrift()).ask(**ITEMS[0])
    assert reader_with(saved, TopK(1), skim=False).ask(**ITEMS[0]).cost.layers == DEPTH


def test_temperature_scaling_recovers_the_true_scale():
    numbers = np.random.default_rng(0)
    logits = numbers.normal(size=20_000) * 2
    truth = numbers.random(20_000) < 1 / (1 + np.exp(-logits))
    assert temperature_scaling(3 * logits + 3, truth) == pytest.approx((1 / 3, -1), abs=0.06)


def test_reinforce_learns_a_rank_that_the_greedy_order_ignores():
    torch.manual_seed(0)
    model = AdaptiveModel(DEPTH, 8)
    model.priority = Priority(DEPTH)
    episode = np.full((5, DEPTH), 0.5), np.arange(5) == 3
    optimizer = torch.optim.Adam(model.priority.parameters(), 0.02)
    for _ in range(60):
        optimizer.zero_grad()
        reinforce_loss(model.priority, [episode] * 32, steps=4).backward()
        optimizer.step()
    assert replay(Learned(4), model, table_of([0] * 5))[1] == 3
    assert replay(Greedy(4), model, table_of([0] * 5))[1] == 0


def test_the_global_span_loss_is_one_softmax_over_all_contexts():
    towers = [Tower(np.zeros(6), np.zeros(6), range(2, 5)) for _ in range(3)]
    logits = torch.randn(3, 6, 2)
    chances = logits[:, 2:5].reshape(9, 2).softmax(0)
    expected = -((chances[0, 0] + chances[7, 0]).log() + (chances[1, 1] + chances[8, 1]).log()) / 2
    found = global_span_loss(towers, list(logits), [(2, 3), None, (3, 4)])
    torch.testing.assert_close(found, expected)
    assert global_span_loss(towers, list(logits), [None] * 3) == 0
