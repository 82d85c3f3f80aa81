"""`skimqa eval`"""

from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from skimqa.cli import options as shared
from skimqa.cli.choices import choice_reader, refuse
from skimqa.cli.retrieval import SearchOptions, with_retrieved
from skimqa.cli.terminal import note, one_line, print_json, wants_progress
from skimqa.data import Record
from skimqa.data.choices import ChoiceRecord

if TYPE_CHECKING:
    from skimqa.measure import Team

_CHANGES_SHOWN = 10


@shared.with_options
def evaluate(
    options: SearchOptions,
    data: shared.Data,
    against_full: Annotated[
        bool, Option("--against-full", help="Compare with full fp32 reading; needs no answers.")
    ] = False,
    limit: shared.Limit = None,
    allow_no_answer: shared.NoAnswer = False,
    as_json: shared.AsJson = False,
) -> None:
    """Measure accuracy and cost."""
    records, team = list(islice(options.records(data), limit)), options.team()
    if isinstance(records[0], ChoiceRecord):
        reader = choice_reader(options, allow_no_answer=allow_no_answer, against_full=against_full)
        from skimqa.choice import evaluation

        report = evaluation.evaluate(reader, records, team)
    elif system := options.system(allow_no_answer):
        refuse({"against_full": against_full}, "this index answers without reading")
        from skimqa.search.comparison import compare

        (report,) = compare({str(options.index): system}, records, wants_progress())
        report["labelled"] = len(records)
    else:
        if not against_full and all(record.answers is None for record in records):
            raise ValueError(f"{data} has no gold answers. --against-full works without them.")
        report = _reading(options, records, team, against_full, allow_no_answer)
    if not team.leads:
        return
    report |= {"model": options.model, "data": data}
    if as_json:
        print_json(report)
    else:
        _print(report)


def _reading(
    options: SearchOptions,
    records: list[Record],
    team: "Team",
    against_full: bool,
    allow_no_answer: bool,
) -> dict[str, Any]:
    if not allow_no_answer and any(record.answers == () for record in records):
        note("some questions are unanswerable, and only --allow-no-answer can get those right")
    from skimqa import Reader, measure

    retrieval = {}
    if search := options.search():
        work = partial(with_retrieved, records, search)
        records, retrieval["retrieval_seconds"] = measure.clocked(work)
    reader, full = options.reader(), None
    if against_full:
        same, skim = options.prepare(), reader.skimmer or False  # it may be what makes a T5 a FiD
        full = Reader(
            reader.model, reader.tokenizer, skim=skim, max_loss=0, precision="fp32", **same
        )
    return retrieval | measure.evaluate(
        reader,
        records,
        full=full,
        allow_no_answer=allow_no_answer,
        show_progress_bar=wants_progress(),
        team=team,
    )


def _print(report: dict[str, Any]) -> None:
    count, seconds = report["questions"], report["seconds"]
    rows = {"Questions": f"{count} ({report['labelled']} with gold answers)"}
    if "accuracy" in report:
        interval = "(95% interval {:.2f} to {:.2f})".format(*report["accuracy_interval"])
        rows["Accuracy"] = f"{report['accuracy']:.2f} {interval}"
    elif report["labelled"]:
        rows |= {"Exact match": f"{report['exact_match']:.2f}", "F1": f"{report['f1']:.2f}"}
    if report["flops"]:
        rows["FLOPs"] = f"{report['full_flops'] / report['flops']:.2f}x fewer than full reading"
    rows["Time"] = f"{seconds:.1f} s, {count / seconds:.1f} questions/s"
    if "precision" in report:
        rows["Time"] += f" ({report['precision']})"
    if "retrieval_seconds" in report:
        rows["Retrieval"] = f"{report['retrieval_seconds']:.1f} s more"
    if full := report.get("against_full"):
        rows["Speed-up"] = f"{full['speed_up']:.2f}x over full fp32 reading"
        rows["Agreement"] = f"{full['agreement']:.1f}% ({len(full['changed'])} changed)"
        if report["labelled"]:
            low, high = full["f1_change_interval"]
            rows["F1 change"] = f"{full['f1_change']:+.2f} (95% interval {low:+.2f} to {high:+.2f})"
    for name, value in rows.items():
        print(f"{name:<12} {value}")
    changed = full["changed"] if full else []
    for change in changed[:_CHANGES_SHOWN]:
        print(f"\n{one_line(change['id'])}: {one_line(change['question'])}")
        print(f"  full: {one_line(change['full_answer'])}\n  now:  {one_line(change['answer'])}")
    if len(changed) > _CHANGES_SHOWN:
        print(f"\n--json lists all {len(changed)} changed answers.")
