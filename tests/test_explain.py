import json
import random

import lxml.html
import pytest
import tiny
import typer
from documents import pdf

from skimqa import Reader
from skimqa.cli.explain import explain as command
from skimqa.measure.explain import explain

HOSTILE = '</div></title><script>alert(1)</script><img src=x onerror="x"> &amp; {{ 7*7 }}'


def reader_of(family="bert", **options):
    options = {"skim": tiny.DropByToken(), "precision": "fp32", **options}
    return Reader(tiny.model(family), tiny.tokenizer(family), **options)


def shown(html):
    page = lxml.html.fromstring(html)
    return page, [text.text_content() for text in page.find_class("text")]


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_each_token_is_shaded_by_the_layer_that_dropped_it(family):
    reader, text = reader_of(family, max_seq_len=64, stride=16), tiny.PARAGRAPHS[0]
    made = explain(reader, "Who?", text, top_k=2)
    assert made.result == reader.ask("Who?", text, top_k=2)

    (pieces,) = made.pieces
    depths = [piece.depth for piece in pieces for _ in piece.text]
    tokens = reader.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    expected = [token % 4 or 4 for token in tokens.input_ids]  # as DropByToken decides
    assert [depths[end - 1] for _, end in tokens.offset_mapping] == expected

    page, texts = shown(made.html)
    marked = "".join(mark.text for mark in page.xpath("//div[@class='text']/mark"))
    assert texts == [text] and marked == made.result.answers[0].text
    assert len(page.find_class("tower")) == made.result.cost.full_layers // 4 > 2
    assert page.get_element_by_id("answer").getnext().tag == "mark"
    assert page.find_class("won") and page.xpath("//span[@title='dropped after layer 2']")


def test_a_character_of_several_tokens_is_never_split():
    rng, reader = random.Random(0), reader_of("roberta", max_seq_len=32, stride=4)
    for _ in range(10):
        passages = [
            "".join(rng.choices(["slate", " ", "\n", "😀", "水", "e\u0301"], k=40)),
            " ",
            "",
        ]
        assert shown(explain(reader, "Who?", passages=passages).html)[1] == passages


def test_text_stays_text_on_the_page_and_in_a_notebook():
    passages = [{"text": f"{HOSTILE}\0\u202e slate", "title": HOSTILE}]
    made = explain(reader_of(), HOSTILE, passages=passages, top_k=5)
    for html in (made.html, made._repr_html_()):
        page, texts = shown(html)
        assert texts == [f"{HOSTILE}\u2400\ufffd slate"]
        assert page.findtext(".//h1") == page.findtext(".//h3/bdi") == HOSTILE
        assert not page.xpath(
            "//script | //img | //link | //*[@src or @onerror or @href != '#answer']"
        )
    assert "<html" not in made._repr_html_()


def test_nothing_to_read_and_a_second_reading_are_said():
    reader = reader_of()
    assert "no text to read" in explain(reader, "Who?", passages=[]).html
    assert "read again" not in explain(reader, "Who?", tiny.PARAGRAPHS[0]).html
    again = explain(reader, "Who?", "a shelf of grey slate", top_k=50)
    assert "read again" in again.html and {piece.depth for piece in again.pieces[0]} == {4}


def test_the_command_names_the_page_and_spares_files(saved, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.pdf").write_bytes(pdf("", "slate"))
    app = typer.Typer()
    app.command()(command)

    def run(*options):
        model = ["--model", str(saved / "model"), "--no-skim"]
        app(["Which?", "a.pdf", *model, *options], standalone_mode=False)
        return capsys.readouterr().out

    assert "a.pdf, page 2)" in run("--out", "new/page.html")
    page, _ = shown((tmp_path / "new/page.html").read_bytes())
    assert page.find_class("answer")[0].findtext(".//bdi") == "a.pdf, page 2"
    with pytest.raises(FileExistsError, match="--overwrite"):
        run("--out", "new/page.html")
    with pytest.raises(ValueError, match="one of the documents"):
        run("--out", "a.pdf", "--overwrite")
    (answer,) = json.loads(run("--out", "new/page.html", "--overwrite", "--json"))["answers"]
    assert (answer["source"]["page"], answer["source"]["line"]) == (2, None)
