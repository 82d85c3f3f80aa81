"""`skimqa ask`"""

import re
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from skimqa.cli.options import AsJson, NoAnswer, with_options
from skimqa.cli.retrieval import Files, SearchOptions, passages_for, source_of
from skimqa.cli.terminal import one_line, print_json
from skimqa.data import CorpusPassage

if TYPE_CHECKING:
    from skimqa import Answer, Result

_SENTENCE_END = re.compile(r"[.!?][\"')]*\s|[\u3002\uff01\uff1f]|\n\s*\n")
_MOST_AROUND = 200  # characters

TopK = Annotated[int, typer.Option(min=1, help="How many answers.")]


@with_options
def ask(
    options: SearchOptions,
    question: str,
    files: Files = None,
    top_k: TopK = 1,
    allow_no_answer: NoAnswer = False,
    as_json: AsJson = False,
) -> None:
    """Answer a question from documents, folders, standard input or an index."""
    if not files and (system := options.system(allow_no_answer)):
        found = system.ask(question, top_k=top_k)
        return show(found, found.passages, None, as_json)
    passages = passages_for(question, files, options)
    reader = options.reader()
    result = reader.ask(question, passages=passages, top_k=top_k, allow_no_answer=allow_no_answer)
    show(result, passages, reader.precision, as_json)


def show(
    result: "Result", passages: list[CorpusPassage], precision: str | None, as_json: bool
) -> None:
    if as_json:
        answers = []
        for answer in result.answers:
            source = source_of(answer, passages)
            answers.append(asdict(answer) | {"file": source and source["file"], "source": source})
        print_json({"answers": answers, "cost": asdict(result.cost)})
        return
    for answer in result.answers:
        typer.echo(_described(answer, passages))
    if precision:
        cost = result.cost
        typer.echo(
            f"{cost.flops / 1e9:.1f} of {cost.full_flops / 1e9:.1f} GFLOPs: "
            f"{cost.saving:.1f}x less work than reading in full ({precision})"
        )


def _described(answer: "Answer", passages: list[CorpusPassage]) -> str:
    if not answer.text:
        return f"No answer  (score {answer.score:.2f})\n"
    shown = typer.style(one_line(answer.text), bold=True)
    if answer.start is None or answer.end is None or answer.passage is None:
        return f"{shown}  (score {answer.score:.2f}, written by the model and not in the text)\n"
    passage = passages[answer.passage]
    text = passage.text
    before = _SENTENCE_END.split(text[max(0, answer.start - _MOST_AROUND) : answer.start])[-1]
    after = text[answer.end : answer.end + _MOST_AROUND]
    if end := _SENTENCE_END.search(after):
        after = after[: end.end()]
    place = str(passage.source(answer.start, answer.end))
    return (
        f"{shown}  (score {answer.score:.2f}, {one_line(place)})\n"
        f"  {one_line(before.lstrip())}[{shown}]{one_line(after.rstrip())}\n"
    )
