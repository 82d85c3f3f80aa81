import gzip
import io
import sys

import pytest
from documents import pdf

from skimqa.data import CorpusPassage, Document, limits, read_documents


def test_any_line_ends_give_the_same_text(tmp_path):
    path = tmp_path / ".notes.log"
    path.write_bytes("Zoë\r\nb\rc\n".encode("utf-8-sig"))
    expected = [Document(str(path), "Zoë\nb\nc\n")]
    assert list(read_documents([path])) == list(read_documents(str(path))) == expected


def test_folders_are_sorted_and_filtered(tmp_path):
    root = tmp_path / ".named"
    wanted = ["a.TXT", "b/c.rst", "b/d/e.markdown", "f.md"]
    for name in [*reversed(wanted), ".g.txt", ".git/h.txt", "i.docx"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    (root / "b/loop").symlink_to(root)
    assert list(read_documents([root])) == [Document(str(root / name), name) for name in wanted]


def test_standard_input_is_utf8_whatever_the_locale(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("é\r\n".encode()), "latin-1"))
    assert list(read_documents(["-"])) == [Document("<stdin>", "é\n")]


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"\xef\xbb\xbfa\n\xe9", "line 2: not UTF-8"), (b"a\0b\0", "line 1: binary data")],
)
def test_files_that_are_not_text(tmp_path, data, cause):
    (tmp_path / "a.txt").write_bytes(data)
    with pytest.raises(ValueError, match=f"a.txt: {cause}"):
        list(read_documents([tmp_path]))


def test_nothing_to_read(tmp_path):
    with pytest.raises(ValueError, match="no readable documents"):
        list(read_documents([tmp_path]))
    with pytest.raises(FileNotFoundError, match="absent"):
        list(read_documents([tmp_path / "absent"]))


def read(folder, name, data):
    (folder / name).write_bytes(data)
    (document,) = read_documents(folder / name)
    return document


def place(document, word):
    start = document.text.index(word)
    return CorpusPassage.whole(document).source(start, start + len(word))


def test_a_form_feed_in_gzipped_text_is_no_page(tmp_path):
    document = read(tmp_path, "a.md.gz", gzip.compress(b"# Mill\f\r\nAda"))
    assert list(read_documents(tmp_path)) == [document]
    assert str(place(document, "Ada")) == f"{tmp_path / 'a.md.gz'}:2"


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("<title>Mill</title><h1>Ada</h1>built<p>it", "Mill\n\nAda\n\nbuilt\n\nit"),
        ("<p><b>Z</b>o&euml;\n &amp;&nbsp;<i>A</i><br>B", "Zoë & A B"),
        ("a<script>x('</p>')</script><style>p{}</style><!-- c --><template>t</template>b", "ab"),
        ("<table><tr><td>Built<td>1837<tr><th>Shut<td>1901</table>", "Built 1837\n\nShut 1901"),
        ("<html><body>a</body></html><p>b", "a\n\nb"),
        ("<font>" * 1500 + "deep", "deep"),
        ("<p>a" * 3000, "\n\n".join("a" * 3000)),
        ("", ""),
        ("a<META", "a"),
    ],
    ids=range(9),
)
def test_html_gives_what_a_browser_shows(tmp_path, page, text):
    assert read(tmp_path, "a.html", page.encode()).text == text


@pytest.mark.parametrize(
    ("declared", "encoding"),
    [("", "utf-8"), ("", "utf-16"), ("windows-1252", "cp1252"), ("latin1", "utf-8-sig")],
)
def test_html_encodings(tmp_path, declared, encoding):
    document = read(tmp_path, "a.HTM", f'<meta charset="{declared}"><p>Zoë €5'.encode(encoding))
    assert document.text == "Zoë €5"
    assert str(place(document, "5")) == str(tmp_path / "a.HTM")


def test_pdf_pages_are_counted_and_lines_are_joined(tmp_path, monkeypatch):
    data = pdf("Zoë built the\nlight-\nhouse in", "", "1837.")
    document = read(tmp_path, "a.pdf", data)
    assert " ".join(document.text.split()) == "Zoë built the lighthouse in 1837."
    assert (place(document, "in").page, place(document, "1837").line) == (1, None)
    assert str(place(document, "1837")) == f"{tmp_path / 'a.pdf'}, page 3"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert next(read_documents("-")).text == document.text


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.pdf", pdf("", ""), "no text; if it is a scan"),
        ("a.pdf", b"<html>Not found", "not readable as PDF"),
        ("a.pdf", pdf(*"abcd"), "limit of 3 pages"),
        ("a.html", b"<div>" * 100_000, "limit of 2,000 deep"),
        ("a.html.gz", gzip.compress(b" " * 700_000), "limit of 600,000 bytes"),
    ],
    ids=range(5),
)
def test_an_unreadable_file_is_refused_by_name_and_skipped_in_a_folder(
    tmp_path, monkeypatch, name, data, cause
):
    monkeypatch.setattr(limits, "PDF_PAGES", 3)
    monkeypatch.setattr(limits, "DOCUMENT", 600_000)
    with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
        read(tmp_path, name, data)
    other = read(tmp_path, "b.txt", b"Mill")
    with pytest.warns(UserWarning, match=f"skipped .*{name}: .*{cause}"):
        assert list(read_documents(tmp_path)) == [other]


def test_pdf_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    with pytest.raises(ImportError, match="`pdf` extra"):
        read(tmp_path, "a.pdf", pdf("Mill"))
