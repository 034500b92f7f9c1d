"""Recognises a text of the data in a label file, after what sheets, tools and people do to texts."""

import re
import unicodedata
from difflib import SequenceMatcher

import polars as pl

CHARACTERS_COMPARED = 10_000
"""This is fewer than a spreadsheet keeps of a long text."""
MIN_PREFIX = 50
"""A text of so many characters may be the start of a longer one, though nothing marks the truncation."""
MIN_SIMILARITY = 0.8
_INVISIBLE = r"\[U\+[0-9A-F]{4,6}\]|_x[0-9A-F]{4}_|[\s'\p{Cc}\p{Cf}]"
_FORMULA_ERROR = re.compile(r"#[A-Z/0!?]+|Err:\d+")
_NUMBER_OR_DATE = re.compile(r"([\d\W]|E\+|T|[AP]M)+|\d+-\w{3}|\w{3}-\d+")


def text_hashes(texts: pl.DataFrame) -> pl.Series:
    """Return a hash of each text or pair without spaces, control characters or apostrophes, or null if it is empty."""
    bare = texts.select(pl.all().fill_null("").str.replace_all(_INVISIBLE, "").str.head(CHARACTERS_COMPARED))
    joined = bare.select(pl.concat_str(pl.all(), separator=" ").str.normalize("NFC")).to_series()
    return joined.hash().set(joined.str.strip_chars() == "", None)


def is_copy(written: str, original: str) -> bool:
    """Return whether the text was only truncated, saved in another encoding, or taken for a formula."""
    if written.strip() == original.strip():
        return True
    if _FORMULA_ERROR.fullmatch(written.strip()):
        return original.lstrip().startswith(("=", "+", "-", "@"))
    letters, original_letters = _letters(written), _letters(original)
    may_be_truncated = written.rstrip().endswith(("…", "...")) or len(written) >= MIN_PREFIX
    if may_be_truncated and letters and original_letters.startswith(letters):
        return True
    garbled = (original.encode().decode("cp1252", "ignore"), original.encode("cp1252", "replace").decode("cp1252"))
    return bool(letters) and letters in (original_letters, *map(_letters, garbled))


def is_edit(written: str, original: str) -> bool:
    """Return whether a typing error may have been fixed, a name masked, or a number reformatted.

    Different texts from one template are as alike as that, so this is no proof on its own.
    """
    if _NUMBER_OR_DATE.fullmatch(written.strip()) and re.search(r"\d", original) and len(original) < MIN_PREFIX:
        return True
    return SequenceMatcher(None, written[:1000], original[:1000], autojunk=False).ratio() >= MIN_SIMILARITY


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text)).casefold()
