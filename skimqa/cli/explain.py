"""`skimqa explain`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from skimqa.cli import options as shared
from skimqa.cli.ask import TopK, show
from skimqa.cli.retrieval import Files, SearchOptions, passages_for
from skimqa.cli.terminal import note


@shared.with_options
def explain(
    options: SearchOptions,
    question: str,
    out: Annotated[Path, Option(help="The HTML page to write.")],
    files: Files = None,
    top_k: TopK = 1,
    allow_no_answer: shared.NoAnswer = False,
    overwrite: shared.Overwrite = False,
    as_json: shared.AsJson = False,
) -> None:
    """Answer as ask does, and write a page that shows how deep each piece of text was read."""
    if out.is_dir():
        raise IsADirectoryError(f"{out} is a folder. Name a file, such as {out / 'page.html'}.")
    if out.is_file() and out.stat().st_size and not overwrite:
        raise FileExistsError(f"{out} exists. Choose another file, or pass --overwrite.")
    passages = passages_for(question, files, options)
    read = {Path(passage.file) for passage in passages if passage.file}
    if out.exists() and any(path.exists() and path.samefile(out) for path in read):
        raise ValueError(f"--out names {out}, which is one of the documents.")
    reader = options.reader()
    from skimqa.measure.explain import explain

    page = explain(
        reader, question, passages=passages, top_k=top_k, allow_no_answer=allow_no_answer
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    page.save(out)
    show(page.result, passages, reader.precision, as_json)
    note(f"wrote {out}")
