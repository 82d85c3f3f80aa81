"""Text to the terms that a lexical index matches."""

import re
import unicodedata
from itertools import pairwise

import msgspec
import Stemmer
from bm25s.stopwords import STOPWORDS_EN

from skimqa.data.scripts import HANGUL, UNSPACED
from skimqa.search.marks import MARKS

# Korean has spaces, but joins particles to its words, so it is matched by letters too.
_BY_LETTER = UNSPACED + HANGUL
_RUN = re.compile(
    rf"((?:(?=\w)[{_BY_LETTER}][{MARKS}]*)+)|((?:[^\W_{_BY_LETTER}]+[{MARKS}]*)+)",
)
_LETTER = re.compile(f".[{MARKS}]*")


class Terms(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Tokenising settings. They are saved, so that questions are treated as the corpus was."""

    stemmer: str | None
    stop_words: frozenset[str]

    @classmethod
    def for_language(cls, language: str) -> "Terms":
        known = ["none", *Stemmer.algorithms()]
        if language not in known:
            raise ValueError(f"language must be one of {', '.join(known)}; got {language!r}.")
        stop_words = frozenset(STOPWORDS_EN if language == "english" else ())
        return cls(None if language == "none" else language, stop_words)

    def of(self, text: str) -> list[str]:
        """Stems of words; for unspaced scripts, letters and pairs, which need no dictionary."""
        words, grams = [], []
        for unspaced, word in _RUN.findall(unicodedata.normalize("NFKC", text).casefold()):
            if unspaced:
                letters = _LETTER.findall(unspaced)
                grams += letters + [a + b for a, b in pairwise(letters)]
            elif word not in self.stop_words:
                words.append(word)
        if self.stemmer:  # A new one each time, since threads cannot share a stemmer.
            words = Stemmer.Stemmer(self.stemmer, 0).stemWords(words)
        return words + grams
