"""The values that a spreadsheet's cells spell."""

import ast
import re
from contextlib import suppress

import msgspec

from skimqa.data import fields, limits

_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_LIST = re.compile(r"""\s*(\[\s*[]\d"'{]|\{\s*["'])""")
_STRUCTURED = {
    **dict.fromkeys(("answers", "answer_starts", "passages", "ctxs"), _LIST),
    **dict.fromkeys(("choices", "choice_labels"), _LIST),
    # One answer or one context can start with a bracket and still be text.
    "answer": re.compile(r"""\s*(\[\s*(\]\s*\Z|["'])|\{\s*["']text)"""),
    "context": re.compile(r"""\[\[["'][^\n]*?["'], \[|\{["']title["']: (array\()?\["""),
}
# NumPy prints `array(['a'], dtype=object)`, and `['a' 'b']`, which Python would read as ['ab'].
_NUMPY = re.compile(
    r"""('(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|\d+)(\s+(?=['"\d]))?|array|,\s*dtype=\w+"""
)


def cell_value(text: str, key: str) -> object:
    """Text stays as it is, but for flags, and for lists written as JSON or by pandas."""
    if key == "is_impossible":
        return _FLAGS.get(text.strip().lower(), text)
    if key not in _STRUCTURED or not _STRUCTURED[key].match(text):
        return text
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text)
    if len(text) <= limits.LIST_CELL:
        python = _NUMPY.sub(lambda found: (found[1] or "") + ("," if found[2] else ""), text)
        with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(python.strip())
    raise fields.wrong(key, "valid JSON, since it starts like a list", text)
