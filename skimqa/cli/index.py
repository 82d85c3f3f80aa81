"""`skimqa index`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from skimqa.cli import options as shared
from skimqa.cli.terminal import note, print_json, wants_progress


def index(
    corpus: Annotated[
        list[str], Argument(help="Text, HTML or PDF files, folders, or passage files. - is stdin.")
    ],
    out: Annotated[Path, Option(help="The folder for the index.")],
    language: Annotated[str, Option(help="Whose word endings to ignore, or none.")] = "english",
    overwrite: shared.Overwrite = False,
    as_json: shared.AsJson = False,
) -> None:
    """Build a BM25 index, which ask, predict and eval take as --index."""
    from skimqa.search import Index
    from skimqa.search.folder import check_target

    check_target(out, overwrite)  # before the long part
    built = Index.build(corpus, language=language, show_progress_bar=wants_progress())
    built.save_pretrained(out, overwrite=overwrite)
    if as_json:
        print_json({"kind": built.kind, "passages": len(built), "out": str(out)})
    else:
        passages = "1 passage" if len(built) == 1 else f"{len(built)} passages"
        note(f"indexed {passages}; use it with --index {out}")
