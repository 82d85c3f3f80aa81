"""`skimqa predict`"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, combinations, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from skimqa.cli import options as shared
from skimqa.cli.choices import choice_reader
from skimqa.cli.retrieval import SearchOptions, source_of, with_retrieved
from skimqa.cli.terminal import note, print_json, wants_progress
from skimqa.data import Record
from skimqa.data.choices import ChoiceRecord

if TYPE_CHECKING:
    from skimqa import Result
    from skimqa.measure.log import Work


@shared.with_options
def predict(
    options: SearchOptions,
    data: shared.Data,
    out: Annotated[Path, Option(help="The JSON lines file to write, or to carry on.")],
    squad_out: Annotated[
        Path | None, Option(help="Also write the official SQuAD predictions file here.")
    ] = None,
    limit: shared.Limit = None,
    allow_no_answer: shared.NoAnswer = False,
    overwrite: shared.Overwrite = False,
    as_json: shared.AsJson = False,
) -> None:
    """Write one JSON line per question: id, answer, score, start, end, passage.

    Run it again to resume. With --index, passage is the rank from 0, start and end count within
    that passage, and a source field says where the answer stands in the corpus.
    """
    from tqdm.auto import tqdm

    _check_apart({"DATA": Path(data), "--out": out, "--squad-out": squad_out})
    if squad_out and out.exists() and not out.is_file():
        raise ValueError("--squad-out is made from --out, which must then be a file.")
    records = islice(options.records(data), limit)
    first = next(records)  # a wrong file is refused before the model loads, or `out` is emptied
    team = options.team()
    from skimqa.engine.precision import resolve_device
    from skimqa.measure import Log, environment
    from skimqa.measure.predictions import write_squad

    answering = _choosing if isinstance(first, ChoiceRecord) else _reading
    answer, settings = answering(options, allow_no_answer)
    about = {"model": options.model, "data": data, **environment(resolve_device(options.device))}
    log, done = Log(out, settings, about, overwrite), 0
    with tqdm(unit="question", total=limit, disable=not (wants_progress() and team.leads)) as bar:
        try:
            for done in log.fill(chain([first], records), answer, team):
                bar.update(done - bar.n)
        except (ValueError, OSError) as error:
            if not done:
                raise
            kept = f"{out} keeps the first {done} answers; run the same command again to go on."
            raise ValueError(f"{str(error).rstrip('.')}. {kept}") from None
    if not team.leads:
        return
    if squad_out:
        write_squad(out, squad_out, overwrite)
    if as_json:
        print_json({"questions": done, "resumed": log.resumed, "out": str(out)})
    else:
        earlier = f", after the {log.resumed} that it had" if log.resumed else ""
        note(f"wrote {done - log.resumed} answers to {out}{earlier}")


def _reading(options: SearchOptions, allow_no_answer: bool) -> tuple["Work", dict[str, Any]]:
    """What makes the lines of a chunk, and the settings that decide them."""
    from skimqa.measure import identity
    from skimqa.measure.predictions import prediction

    search, system = options.search(), options.system(allow_no_answer)
    reader = system.reader if system else options.reader()

    def answer(chunk: list[Record]) -> Iterator[dict[str, Any]]:
        results: Sequence[Result]
        if system:
            results = found = system.ask_many([record.question for record in chunk])
            chunk = with_retrieved(chunk, lambda _: [own.passages for own in found])
        else:
            assert reader is not None
            chunk = with_retrieved(chunk, search) if search else chunk
            results = reader.ask_many(chunk, allow_no_answer=allow_no_answer)
        for record, result in zip(chunk, results, strict=True):
            line = prediction(record, result)
            if search:
                passages = record.passages or ()
                line["source"] = source_of(result.answers[0], passages) if result.answers else None
            yield line

    settings = _index_identity(options) | {"allow_no_answer": allow_no_answer}
    return answer, (identity(reader) if reader else {}) | settings


def _choosing(options: SearchOptions, allow_no_answer: bool) -> tuple["Work", dict[str, Any]]:
    reader = choice_reader(options, allow_no_answer=allow_no_answer)
    from skimqa.choice.evaluation import identity, predictions

    return partial(predictions, reader), identity(reader)


def _check_apart(paths: dict[str, Path | None]) -> None:
    given = [(name, path) for name, path in paths.items() if path]
    for (earlier, one), (later, other) in combinations(given, 2):
        linked = one.is_file() and other.is_file() and one.samefile(other)
        if linked or one.resolve() == other.resolve():
            raise ValueError(f"{later} names the file of {earlier} itself, {one}.")


def _index_identity(options: SearchOptions) -> dict[str, Any]:
    if not options.index:
        return {}
    from skimqa.measure.provenance import digest
    from skimqa.search.folder import MANIFEST

    return {"index": digest((options.index / MANIFEST).read_bytes()), "passages": options.passages}
