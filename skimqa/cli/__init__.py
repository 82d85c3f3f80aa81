"""The `skimqa` program. It parses and prints; torch is imported only once there is work to do."""

import io
import sys
import warnings
from typing import NoReturn

import typer

from skimqa.cli.ask import ask
from skimqa.cli.compare import compare
from skimqa.cli.evaluate import evaluate
from skimqa.cli.explain import explain
from skimqa.cli.fid import train_fid
from skimqa.cli.fit import calibrate, fit
from skimqa.cli.index import index, train_phrases
from skimqa.cli.predict import predict
from skimqa.cli.sweep import sweep
from skimqa.cli.terminal import note

app = typer.Typer(
    help="Answer questions from text with a Hugging Face reader, faster, by skimming.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(ask)
app.command()(predict)
app.command("eval")(evaluate)
app.command()(fit)
app.command()(calibrate)
app.command()(sweep)
app.command()(explain)
app.command()(train_fid)
app.command()(index)
app.command()(train_phrases)
app.command()(compare)


def main(arguments: list[str] | None = None) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
            status = app(arguments or ["--help"], prog_name="skimqa", standalone_mode=False)
    except (ValueError, OSError, ImportError) as error:
        named = isinstance(error, OSError) and error.filename and error.strerror
        note(f"error: {error.filename}: {error.strerror}" if named else f"error: {error}")  # type: ignore[union-attr]
        status = 1
    except typer.TyperException as error:
        note(f"error: {error.format_message()} See --help.")
        status = 2
    sys.exit(status)
