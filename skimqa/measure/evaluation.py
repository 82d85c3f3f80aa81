"""A reader's accuracy and cost on a data set, alone or beside full reading."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from skimqa.data import Record
from skimqa.measure.provenance import environment
from skimqa.measure.team import ALONE, Team
from skimqa.measure.timing import Timed, interleaved
from skimqa.metrics import paired_interval, score_answers
from skimqa.reader import Reader, Result

_TURN = 128


def evaluate(
    reader: Reader,
    records: list[Record],
    *,
    full: Reader | None = None,
    allow_no_answer: bool = False,
    show_progress_bar: bool = False,
    team: Team = ALONE,
) -> dict[str, Any]:
    """The object that `skimqa eval --json` prints. Accuracy is over the labelled questions."""
    readers = {"own": reader} | ({"full": full} if full else {})
    mine, quiet = records[team.index :: team.size], not (show_progress_bar and team.leads)

    def read() -> dict[str, Timed]:
        systems = {name: _turns(each, mine, allow_no_answer) for name, each in readers.items()}
        return interleaved(systems, mine, _TURN, not quiet, reader.device)

    shares = team.each(read)
    timed = {name: _joined([share[name] for share in shares]) for name in readers}
    report, answers, f1 = _summary(records, timed["own"])
    report |= {"precision": reader.precision, "device": str(reader.device)}
    report["environment"] = environment(reader.device) | {"processes": team.size}
    if full:
        other, full_answers, full_f1 = _summary(records, timed["full"])
        changed = [
            {"id": record.id, "question": record.question, "answer": own, "full_answer": theirs}
            for record, own, theirs in zip(records, answers, full_answers, strict=True)
            if own != theirs
        ]
        change = paired_interval(f1, full_f1) if len(f1) else None
        report["against_full"] = {
            **{key: other[key] for key in ("exact_match", "f1", "seconds")},
            "speed_up": other["seconds"] / report["seconds"],
            "agreement": 100 - 100 * len(changed) / len(records),
            "f1_change": change and change.mean,
            "f1_change_interval": change and [change.low, change.high],
            "changed": changed,
        }
    return report


def _turns(
    reader: Reader, records: list[Record], allow_no_answer: bool
) -> Callable[[Sequence[Record]], list[Result]]:
    """Turns draw on one stream, which checks every question before it reads the first."""
    reader.ask("Is it warm?", "A first call prepares the matrix products.")
    results = reader.results(records, reader.setting(), allow_no_answer=allow_no_answer)
    return lambda turn: list(islice(results, len(turn)))


def _joined(shares: list[Timed]) -> Timed:
    """The processes' outputs in the data's order, and the time of the slowest."""
    outputs: list[Any] = [None] * sum(len(share.outputs) for share in shares)
    for index, share in enumerate(shares):
        outputs[index :: len(shares)] = share.outputs
    return Timed(outputs, [max(share.seconds for share in shares)])


def _summary(records: list[Record], timed: Timed) -> tuple[dict[str, Any], list[str], Any]:
    answers = [result.answers[0].text if result.answers else "" for result in timed.outputs]
    labelled = [index for index, record in enumerate(records) if record.answers is not None]
    scores = score_answers([answers[i] for i in labelled], [records[i].answers for i in labelled])
    report = {
        "questions": len(records),
        "labelled": len(labelled),
        "exact_match": float(np.mean(scores.exact_match)) if labelled else None,
        "f1": float(np.mean(scores.f1)) if labelled else None,
        "flops": sum(result.cost.flops for result in timed.outputs),
        "full_flops": sum(result.cost.full_flops for result in timed.outputs),
        "seconds": timed.seconds,
    }
    return report, answers, scores.f1
