"""The text of a PDF."""

import re
import threading
from contextlib import closing
from typing import Any

from skimqa.data import limits
from skimqa.data.extras import optional

PAGE_BREAK = "\f"
_PDFIUM = threading.Lock()  # It may not be entered by two threads, even for different files.
_BROKEN_WORD = re.compile("[\x02\ufffe]")  # PDFium's marks for a hyphen at the end of a line


def pdf_text(data: bytes) -> str:
    """The pages, with a form feed between them, so that a sentence can run on to the next."""
    pdfium = optional("pypdfium2", "pdf", "Reading PDF")
    pages, length = [], 0
    try:
        with _PDFIUM, closing(pdfium.PdfDocument(data)) as document:
            if len(document) > limits.PDF_PAGES:
                raise ValueError(f"over the limit of {limits.PDF_PAGES:,} pages; split the file")
            for number in range(len(document)):
                pages.append(_page_text(document, number))
                length += len(pages[-1])
                if length > limits.DOCUMENT:
                    raise ValueError(f"over the limit of {limits.DOCUMENT:,} characters")
    except pdfium.PdfiumError as error:
        where = f"page {len(pages) + 1}: " if pages else ""
        raise ValueError(f"{where}not readable as PDF: {error}") from None
    if not length:
        raise ValueError("this PDF holds no text; if it is a scan, run OCR on it first")
    return f"{PAGE_BREAK} ".join(pages)


def _page_text(document: Any, number: int) -> str:
    with closing(document[number]) as page:
        text = page.get_textpage().get_text_bounded()
    # Line ends are layout. Readers were trained on running text.
    return " ".join(_BROKEN_WORD.sub("", text).split())
