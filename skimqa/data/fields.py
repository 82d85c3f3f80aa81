"""Checks of single values. Each returns the value, or raises a ValueError naming the field."""

import math
import re
import reprlib
from collections.abc import Iterable, Mapping
from collections.abc import Set as AbstractSet
from numbers import Integral
from typing import Any

SURROGATE = re.compile("[\ud800-\udfff]")


def wrong(field: str, expected: str, value: object) -> ValueError:
    """Build a one-line error that stays short however large the value is."""
    if value is None:
        return ValueError(f"{field} is missing: expected {expected}")
    scalar = isinstance(value, str | int | float)
    found = reprlib.repr(value) if scalar else type(value).__name__
    return ValueError(f"{field} must be {expected}, got {found}")


def string(value: object, field: str) -> str:
    if not isinstance(value, str):
        raise wrong(field, "a string", value)
    # isascii reads a flag, so most text is never scanned, and none is copied.
    if not value.isascii() and (found := SURROGATE.search(value)):
        raise ValueError(
            f"{field} is not valid Unicode: lone surrogate U+{ord(found[0]):04X} "
            f"at character {found.start()}"
        )
    return value


def nonblank(value: object, field: str) -> str:
    text = string(value, field)
    if not text or text.isspace():
        raise ValueError(f"{field} is blank")
    return text


def label(value: object, field: str) -> str:
    """Accept a string or an integer: exports turn ids, titles and years into numbers."""
    if isinstance(value, str):
        return string(value, field)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))  # One gap turns a data frame's integers into floats.
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise wrong(field, "a string or an integer", value)
    return str(value)


def integer(value: object, field: str) -> int:
    """Accept 12, 12.0 and "12": data frames and labelling tools write all three."""
    number = finite(value, field, "an integer")
    if not number.is_integer():
        raise wrong(field, "an integer", value)
    return int(number)


def finite(value: Any, field: str, expected: str = "a finite number") -> float:
    """Accept anything that converts to a finite float: DPR writes scores as strings."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if isinstance(value, bool) or not math.isfinite(number):
        raise wrong(field, expected, value)
    return number


def items(value: object, field: str) -> list[Any]:
    """Accept any ordered iterable, such as a generator or a data frame's array."""
    if isinstance(value, list):
        return value
    if isinstance(value, str | bytes | Mapping | AbstractSet) or not isinstance(value, Iterable):
        raise wrong(field, "a list", value)
    return list(value)


def mapping(value: object, field: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise wrong(field, "a mapping", value)
    return value
