"""The largest input that the readers accept. docs/formats.md lists these."""

RECORD = 64_000_000  # characters in one of JSON's lines, or in a table's line or cell
JSON_DOCUMENT = 2_000_000_000  # characters in a JSON array or a SQuAD file
LIST_CELL = 1_000_000  # characters in a cell that holds a list as Python prints it
DOCUMENT = 1_000_000_000  # bytes in a text, HTML or PDF file, and characters taken from a PDF
PDF_PAGES = 20_000
HTML_DEPTH = 2_000
CHOICES = 1_000  # candidates of one question
CHOICE_TEXT = 200_000  # characters in a multiple-choice question with its candidates
UNINDEXED = 50_000_000  # characters read for one question without an index
