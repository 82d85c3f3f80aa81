"""The lines of `skimqa predict` and the report of `skimqa eval`, for multiple choice."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

import skimqa
from skimqa.choice.reader import ChoiceReader, as_choice_records
from skimqa.data import Record
from skimqa.measure import Team, clocked, environment
from skimqa.measure.provenance import digest
from skimqa.measure.team import ALONE
from skimqa.metrics import paired_interval
from skimqa.reader.fingerprint import fingerprint


def predictions(reader: ChoiceReader, chunk: Sequence[Record]) -> Iterator[dict[str, Any]]:
    records = as_choice_records(chunk)
    for record, choice in zip(records, reader.choose_many(records), strict=True):
        yield {
            "id": record.id,
            "answer": choice.text,
            "score": choice.probabilities[choice.index],
            "index": choice.index,
            "label": record.names[choice.index] if record.names else None,
            "probabilities": choice.probabilities,
        }


def identity(reader: ChoiceReader) -> dict[str, Any]:
    """What decides a reader's choices."""
    return {
        "skimqa": skimqa.__version__,
        "model": fingerprint(reader.encoder)[0],
        "config": digest(reader.model.config.to_json_string()),
        "precision": reader.precision,
    }


def evaluate(reader: ChoiceReader, data: Sequence[Record], team: Team = ALONE) -> dict[str, Any]:
    """Accuracy is over the labelled questions. `exact_match` and `f1` repeat it."""
    records = as_choice_records(data)
    if all(record.label is None for record in records):
        raise ValueError("No question says which choice is right.")
    reader.choose("Is it warm?", ["Yes", "No"])
    work = partial(reader.choose_many, records[team.index :: team.size])
    shares = team.each(partial(clocked, work, reader.device))
    choices = [shares[i % team.size][0][i // team.size] for i in range(len(records))]
    pairs = zip(records, choices, strict=True)
    right = 100.0 * np.array([r.label == c.index for r, c in pairs if r.label is not None])
    accuracy, *interval = paired_interval(right, np.zeros_like(right))
    return {
        "questions": len(records),
        "labelled": len(right),
        **dict.fromkeys(("accuracy", "exact_match", "f1"), accuracy),
        "accuracy_interval": interval,
        "flops": sum(choice.cost.flops for choice in choices),
        "full_flops": sum(choice.cost.full_flops for choice in choices),
        "seconds": max(seconds for _, seconds in shares),
        "precision": reader.precision,
        "device": str(reader.device),
        "environment": environment(reader.device) | {"processes": team.size},
    }
