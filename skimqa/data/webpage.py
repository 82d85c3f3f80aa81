"""The text of an HTML page."""

from lxml import etree
from w3lib.encoding import html_to_unicode

from skimqa.data import limits
from skimqa.data.textfile import checked

_UNSEEN = frozenset(("script", "style", "template"))
_APART = frozenset(("br", "button", "img", "option", "td", "th"))
_BLOCKS = frozenset(
    "address article aside blockquote body caption center dd details div dl dt fieldset "  # noqa: SIM905
    "figcaption figure footer form h1 h2 h3 h4 h5 h6 header hr legend li main nav ol p pre "
    "section summary table title tr ul".split()
)


def html_text(data: bytes) -> str:
    """Paragraphs with a blank line between them, in the encoding that a browser would choose."""
    if data[-5:].lower() == b"<meta":  # w3lib 2.6 panics on a page that is cut off just there.
        data += b" "
    _, page = html_to_unicode(None, data)
    parser = etree.HTMLParser(target=_Paragraphs(), encoding="utf-8", huge_tree=True)
    parser.feed(checked(page).encode())
    return str(parser.close())


class _Paragraphs:
    """Takes the parser's events. lxml's own tree would drop deeply nested text without a word."""

    def __init__(self) -> None:
        self.paragraphs: list[str] = []
        self.pieces: list[str] = []
        self.depth = self.unseen = 0

    def start(self, tag: str, attributes: object) -> None:
        self._cross(tag, 1)
        if self.depth > limits.HTML_DEPTH:
            raise ValueError(f"elements are nested over the limit of {limits.HTML_DEPTH:,} deep")

    def end(self, tag: str) -> None:
        self._cross(tag, -1)

    def data(self, text: str) -> None:
        if not self.unseen:
            self.pieces.append(text)

    def close(self) -> str:
        self._end_paragraph()
        return "\n\n".join(self.paragraphs)

    def _cross(self, tag: str, step: int) -> None:
        self.depth += step
        if tag in _UNSEEN:
            self.unseen += step
        elif tag in _BLOCKS:
            self._end_paragraph()
        elif tag in _APART:
            self.pieces.append(" ")

    def _end_paragraph(self) -> None:
        if words := "".join(self.pieces).split():
            self.paragraphs.append(" ".join(words))
        self.pieces.clear()
