"""`skimqa index` and `skimqa train-phrases`"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from skimqa import DEFAULT_MODEL
from skimqa.cli import options as shared
from skimqa.cli.terminal import note, print_json, wants_progress

Language = Annotated[str, Option(help="Whose word endings to ignore, or none.")]
Encoder = Annotated[str | None, Option(help="A Hub name or a folder.  [default: all-MiniLM-L6-v2]")]
Pairs = Annotated[str | None, Option(help="Questions with answers, in any layout of DATA.")]


def index(
    corpus: Annotated[
        list[str], Argument(help="Text, HTML or PDF files, folders, or passage files. - is stdin.")
    ],
    out: Annotated[Path, Option(help="The folder for the index.")],
    kind: Annotated[str, Option(help="bm25, tfidf, dense, hybrid, phrases or pairs.")] = "bm25",
    language: Language = "english",
    encoder: Encoder = None,
    question_encoder: Annotated[str | None, Option(help="If questions have their own.")] = None,
    compress: Annotated[
        str | None, Option(help="flat, ivf, hnsw, lsh, pq, pca, binary or int8.  [default: flat]")
    ] = None,
    pairs: Pairs = None,
    generate_pairs: Annotated[
        bool, Option("--generate-pairs", help="Add model-labelled pairs, written from the corpus.")
    ] = False,
    keep: Annotated[
        float | None, Option(help="The share of passages to keep, by a filter learnt on --pairs.")
    ] = None,
    device: shared.Device = None,
    overwrite: shared.Overwrite = False,
    as_json: shared.AsJson = False,
) -> None:
    """Build an index, which ask, predict and eval take as --index."""
    from skimqa.search import Index, labelling
    from skimqa.search.folder import check_target
    from skimqa.search.index import read_corpus
    from skimqa.search.kinds import Recipe

    known = shared.load_records(pairs, None, keep_text=False) if pairs else []
    if keep is not None and not known:
        raise ValueError("--keep learns its filter from --pairs.")
    given = generate_pairs or (known and (kind == "pairs" or keep is None))
    recipe: dict[str, Any] = {"kind": kind, "language": language, "pairs": known if given else None}
    recipe |= {"encoder": encoder, "question_encoder": question_encoder, "compress": compress}
    recipe |= {"device": device, "show_progress_bar": wants_progress()}
    Recipe(**recipe)  # both checks come before the long part
    check_target(out, overwrite)
    options = shared.ReaderOptions(device)
    if kind not in ("bm25", "tfidf"):
        options.prepare()

    passages: Any = read_corpus(corpus)
    if keep is not None:
        passages = labelling.promising(
            Index.from_passages(passages, language=language), known, keep
        )
    if generate_pairs:
        passages = list(passages)
        writer = shared.ReaderOptions(device, model=labelling.WRITER, no_skim=True).reader()
        known += labelling.generate_pairs(passages, writer, options.reader(), wants_progress())
    built = Index.from_passages(passages, **recipe)
    built.save_pretrained(out, overwrite=overwrite)
    if as_json:
        print_json({"kind": built.kind, "passages": len(built), "out": str(out)})
    else:
        count = "1 passage" if len(built) == 1 else f"{len(built)} passages"
        note(f"indexed {count}; use it with --index {out}")


def train_phrases(
    data: shared.Data,
    out: Annotated[Path, Option(help="The folder for the phrase encoder.")],
    encoder: Encoder = None,
    model: Annotated[str, Option(help="The reader that teaches it.")] = DEFAULT_MODEL,
    epochs: float = 3,
    seed: Annotated[int, Option(min=0)] = 0,
    device: shared.Device = None,
    limit: shared.Limit = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Train an encoder for `index --kind phrases`. Answers are optional. Run it again to resume."""
    records = shared.load_records(data, limit)
    shared.RunOptions(device).prepare()
    from skimqa.search.kinds import DEFAULT_ENCODER
    from skimqa.search.phrases import training

    training.train_phrases(
        records,
        out,
        base_model=encoder or DEFAULT_ENCODER,
        teacher=model,
        epochs=epochs,
        seed=seed,
        device=device,
        overwrite=overwrite,
        show_progress_bar=True,
    )
    note(f"saved; use it with: skimqa index CORPUS --kind phrases --encoder {out}")
