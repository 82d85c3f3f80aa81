"""Training a phrase encoder, after DensePhrases (Lee et al., 2021).

A step encodes a few paragraphs once, with all their questions. Each question's answer competes
with every phrase of the step. Paragraphs come in groups that BM25 confuses, so the negatives of
the batch are hard ones at no extra cost.
"""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from skimqa import DEFAULT_MODEL
from skimqa.data import Record
from skimqa.engine import Runner
from skimqa.engine.checks import check_count
from skimqa.engine.precision import fastest_precision
from skimqa.fit.loop import Schedule, train
from skimqa.fit.student import StudentRunner
from skimqa.fit.teacher import Lesson, gold_span, taught_windows, teach
from skimqa.fit.workspace import Workspace, launched
from skimqa.measure.provenance import digest
from skimqa.reader import Reader
from skimqa.reader.jobs import texts_of
from skimqa.reader.reader import as_records
from skimqa.reader.spans import spans
from skimqa.reader.windows import Window
from skimqa.search.bm25 import BM25
from skimqa.search.kinds import DEFAULT_ENCODER
from skimqa.search.phrases.encoder import DESCRIPTION, PhraseEncoder, sentences_of
from skimqa.search.phrases.scores import BARRED, LONGEST, Text, dense_scores
from skimqa.search.terms import Terms

_GROUP, _GROUPS_IN_STEP, _RATE = 3, 2, 2e-3
_TEACHER_SPANS, _TEMPERATURE = 5, 1.5
_DENSE_WEIGHT, _BOUNDARY_WEIGHT = 0.2, 0.2

Guess = tuple[str, int, int, float]  # a text, the characters of an answer in it, and their chance


@dataclass(eq=False)
class Paragraph:
    number: int
    window: Window
    questions: list[str] = field(default_factory=list)
    # For each question: the first token, the further tokens and the share of each target phrase
    targets: list[list[tuple[int, int, float]]] = field(default_factory=list)


def train_phrases(
    data: Iterable[Record | Mapping[str, Any]],
    out: str | os.PathLike[str],
    *,
    base_model: str = DEFAULT_ENCODER,
    teacher: str = DEFAULT_MODEL,
    taught: int | None = None,
    epochs: float = 3,
    seed: int = 0,
    device: str | None = None,
    overwrite: bool = False,
    show_progress_bar: bool = False,
) -> PhraseEncoder:
    """Train on questions with their text, and save in `out`. Call it again to resume.

    The reader `teacher` labels the first `taught` questions, or all. The rest need gold answers.
    """
    records = [r for r in as_records(data) if r.answers != () and "".join(texts_of(r)).strip()]
    check_count("taught", taught or 0, 0)
    if not 0 < epochs < math.inf:
        raise ValueError(f"epochs must be above 0, not {epochs}.")
    if Path(out, DESCRIPTION).exists() and not overwrite:
        raise FileExistsError(f"{out} holds a phrase encoder. Choose a new folder or overwrite.")
    accelerator, place = launched(device)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        encoder = PhraseEncoder(base_model, str(place))
    signature = digest([encoder.fingerprint, teacher, taught, epochs, seed, records])
    space = Workspace(Path(out, f".fit-{signature}"), accelerator, show_progress_bar)

    guesses = _guesses(teacher, records[:taught], device, space)
    paragraphs = paragraphs_of(encoder, records, guesses)
    if not paragraphs:
        space.discard()
        raise ValueError("Nothing to train on: no question has an answer that stands in its text.")
    bm25 = BM25.build((p.window.text for p in paragraphs), Terms.for_language("english"))
    groups = confusable(paragraphs, bm25)

    for module in (encoder.view.model, encoder.adapter.updates):  # the heads stay on the CPU
        module.to(encoder.device)
    precision = fastest_precision(encoder.device, allow_int8=True)
    runner = StudentRunner(encoder.view, encoder.adapter, precision, {})
    steps = space.steps(math.ceil(epochs * len(groups)), _GROUPS_IN_STEP)
    schedule = Schedule(steps, _GROUPS_IN_STEP, _RATE, 0.01, seed)
    loss = partial(phrase_loss, encoder, runner, bm25)
    train("phrases", encoder.trained, space.mine(groups), loss, schedule, space)
    if accelerator.is_main_process:
        encoder.save_pretrained(out)
    space.discard()
    return PhraseEncoder.from_pretrained(out, device)


def _guesses(
    teacher: str, records: list[Record], device: str | None, space: Workspace
) -> list[list[Guess]]:
    """The reader's best spans, as characters, since its tokens are not the encoder's."""
    if not records:
        return []
    reader, guesses = Reader.from_pretrained(teacher, device=device), []
    lessons = space.map("labels", records, partial(teach, reader), Lesson)
    for _, window, lesson in taught_windows(reader, records, lessons):
        window.output = torch.tensor(lesson.logits)
        best = list(islice(spans(window, LONGEST), _TEACHER_SPANS))
        chances = (torch.tensor([span.logit for span in best]) / _TEMPERATURE).softmax(0).tolist()
        places = [(window.source.text, *window.characters(s.first, s.last)) for s in best]
        guesses.append([(*place, chance) for place, chance in zip(places, chances, strict=True)])
    return guesses


def paragraphs_of(
    encoder: PhraseEncoder, records: list[Record], guesses: list[list[Guess]]
) -> list[Paragraph]:
    """The windows that hold an answer. The gold answer and the teacher's guesses weigh the same."""
    sources = encoder.text.encode(chain.from_iterable(map(texts_of, records)))
    windows = {text: encoder.windows(source) for text, source in sources.items()}
    paragraphs: dict[Window, Paragraph] = {}
    for number, record in enumerate(records):
        own = [window for text in texts_of(record) for window in windows[text]]
        found = [(window, gold_span(record, window), 1.0) for window in own]
        for text, start, end, chance in guesses[number] if number < len(guesses) else ():
            found += [(window, window.span_of(start, end), chance) for window in windows[text]]
        usable = [(w, span, chance) for w, span, chance in found if span and np.ptp(span) < LONGEST]
        if usable:
            window = usable[0][0]
            paragraph = paragraphs.setdefault(window, Paragraph(len(paragraphs), window))
            targets = [(i - 1, j - i, chance) for w, (i, j), chance in usable if w is window]
            total = sum(chance for *_, chance in targets)
            paragraph.questions.append(record.question)
            paragraph.targets.append([(i, more, chance / total) for i, more, chance in targets])
    return list(paragraphs.values())


def confusable(paragraphs: list[Paragraph], bm25: BM25) -> list[list[Paragraph]]:
    """Groups: a paragraph, and the free ones that best match its questions."""
    free, groups = np.ones(len(paragraphs), bool), []
    for paragraph in paragraphs:
        if free[paragraph.number]:
            free[paragraph.number] = False
            scores, others = bm25.scores(" ".join(paragraph.questions)), np.flatnonzero(free)
            rivals = others[np.argsort(-scores[others], kind="stable")[: _GROUP - 1]]
            free[rivals] = False
            groups.append([paragraph, *(paragraphs[number] for number in rivals)])
    return groups


def phrase_loss(
    encoder: PhraseEncoder, runner: Runner, bm25: BM25, groups: list[list[Paragraph]]
) -> torch.Tensor:
    batch = list(chain.from_iterable(groups))
    questions = [question for paragraph in batch for question in paragraph.questions]
    text, boundaries = _text(encoder, runner, [paragraph.window for paragraph in batch])
    queries = encoder.queries(questions, runner)
    numbers = [paragraph.number for paragraph in batch]
    sparse = torch.from_numpy(np.stack([bm25.scores(question)[numbers] for question in questions]))
    scores = encoder.heads(queries, text, sparse, encoder.embeddings)

    homes = [(home, targets) for home, p in enumerate(batch) for targets in p.targets]
    firsts = np.cumsum([0, *(len(paragraph.window.context) for paragraph in batch)]).tolist()
    table = [
        (row, firsts[home] + first, more, share)
        for row, (home, targets) in enumerate(homes)
        for first, more, share in targets
    ]
    rows, starts, lengths, shares = map(torch.tensor, zip(*table, strict=True))
    elsewhere = text.passages != torch.tensor([home for home, _ in homes])[:, None]

    by_start, dense = scores.logsumexp(2), dense_scores(queries, text)[:, 0].log_softmax(1)
    in_batch, at_home = by_start.logsumexp(1), by_start.masked_fill(elsewhere, BARRED).logsumexp(1)
    losses = (in_batch + at_home)[rows] / 2 - scores[rows, starts, lengths]
    losses = losses - _DENSE_WEIGHT * dense[rows, starts]  # for dense-first search

    edges = torch.zeros_like(boundaries)
    edges[starts, 0] = edges[starts + lengths, 1] = 1
    rarity = len(edges) / edges.sum(0)
    filtering = F.binary_cross_entropy_with_logits(boundaries, edges, pos_weight=rarity)
    loss: torch.Tensor = (shares * losses).sum() / len(questions) + _BOUNDARY_WEIGHT * filtering
    return loss


def _text(
    encoder: PhraseEncoder, runner: Runner, windows: list[Window]
) -> tuple[Text, torch.Tensor]:
    vectors, boundaries = encoder.tokens(windows, runner)
    columns = [
        [w.ids[1:-1] for w in windows],
        [sentences_of(w.source)[w.first :][: len(w.context)] for w in windows],
        [np.full(len(w.context), number) for number, w in enumerate(windows)],
    ]
    allowed = torch.ones_like(boundaries, dtype=torch.bool)
    joined = (torch.from_numpy(np.concatenate(column)) for column in columns)
    return Text(vectors, allowed, *joined), boundaries
