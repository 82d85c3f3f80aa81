"""Combining marks, as a character class. Listing them is slow, so only the index imports this."""

import unicodedata

# `\w` leaves them out, so on its own it breaks Thai and Hindi words at their vowels.
MARKS = "".join(c for c in map(chr, range(0x10000)) if unicodedata.category(c).startswith("M"))
