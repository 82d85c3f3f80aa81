"""`skimqa compare`"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from skimqa.cli import options as shared
from skimqa.cli.index import Encoder, Language, Pairs
from skimqa.cli.terminal import note, print_json, wants_progress

_USUAL = ["bm25", "bm25+full", "dense", "hybrid", "phrases", "closed-book"]


@shared.with_options
def compare(
    options: shared.ReaderOptions,
    corpus: Annotated[str, Argument(help="A document, a folder of them, or a passage file.")],
    data: shared.Data,
    out: Annotated[Path, Option(help="The folder for the table and the plot.")] = Path("compared"),
    system: Annotated[
        list[str] | None,
        Option(help=f"Such as dense+pq; repeatable.  [default: {', '.join(_USUAL)}]"),
    ] = None,
    passages: Annotated[int, Option(min=1, help="How many to retrieve.")] = 20,
    t5: Annotated[str, Option(help="For closed-book and +fid.")] = shared.DEFAULT_T5,
    encoder: Encoder = None,
    pairs: Pairs = None,
    language: Language = "english",
    limit: shared.Limit = None,
    overwrite: shared.Overwrite = False,
    as_json: shared.AsJson = False,
) -> None:
    """Compare open-domain systems on your corpus: accuracy, speed and memory."""
    records, names = shared.load_records(data, limit, keep_text=False), system or _USUAL
    known = shared.load_records(pairs, None, keep_text=False) if pairs else []
    from skimqa import Reader
    from skimqa.engine.precision import resolve_device
    from skimqa.measure import environment
    from skimqa.search import comparison
    from skimqa.search.catalogue import Catalogue, parsed
    from skimqa.search.index import read_corpus, store_of

    for name in names:
        parsed(name)
    comparison.check_labelled(records)
    if (out / comparison.RESULTS).exists() and not overwrite:
        raise FileExistsError(f"{out} holds results. Choose another --out, or pass --overwrite.")
    out.mkdir(parents=True, exist_ok=True)
    options.prepare()

    def reader(skim: bool) -> Reader:
        return (options if skim else replace(options, skim=None, no_skim=True)).reader()

    def writer(skim: bool) -> Reader:
        return replace(options, model=t5, skim=None, no_skim=not skim).reader()

    recipe: dict[str, Any] = {"encoder": encoder, "language": language, "device": options.device}
    recipe["show_progress_bar"] = wants_progress()
    catalogue = Catalogue(store_of(read_corpus(corpus)), reader, writer, known, passages, recipe)
    for name in names:
        catalogue.check(name)
    systems = {name: catalogue.system(name) for name in names}
    about = {"corpus": corpus, "data": data, "model": options.model}
    where = {"environment": environment(resolve_device(options.device))}
    rows = [row | about | where for row in comparison.compare(systems, records, wants_progress())]
    comparison.save(rows, out)
    if as_json:
        print_json({"systems": rows, "out": str(out)})
    else:
        print(comparison.table(rows), end="")
    note(f"wrote {out}")
