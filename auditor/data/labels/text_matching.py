"""Whether a label file's text is a text of the data, after what sheets, tools and people do to texts."""

import re
import unicodedata
from difflib import SequenceMatcher

import polars as pl

COMPARED = 10_000
"""Characters, which is fewer than a spreadsheet keeps of a long text."""
LEAST_START = 50
"""A text of so many characters may be the start of a longer one, though nothing marks the cut."""
ALIKE = 0.8
_INVISIBLE = r"\[U\+[0-9A-F]{4,6}\]|_x[0-9A-F]{4}_|[\s'\p{Cc}\p{Cf}]"
_FORMULA_ERROR = re.compile(r"#[A-Z/0!?]+|Err:\d+")
_NUMBER_OR_DATE = re.compile(r"([\d\W]|E\+|T|[AP]M)+|\d+-\w{3}|\w{3}-\d+")


def text_hashes(texts: pl.DataFrame) -> pl.Series:
    """Of each row's text or pair, without spaces, control characters or apostrophes. Null if it is empty."""
    bare = texts.select(pl.all().fill_null("").str.replace_all(_INVISIBLE, "").str.head(COMPARED))
    joined = bare.select(pl.concat_str(pl.all(), separator=" ").str.normalize("NFC")).to_series()
    return joined.hash().set(joined.str.strip_chars() == "", None)


def is_copy(written: str, original: str) -> bool:
    """Whether the text was only cut short, saved in another encoding, or taken for a formula."""
    if written.strip() == original.strip():
        return True
    if _FORMULA_ERROR.fullmatch(written.strip()):
        return original.lstrip().startswith(("=", "+", "-", "@"))
    ours, theirs = _letters(written), _letters(original)
    may_be_cut = written.rstrip().endswith(("…", "...")) or len(written) >= LEAST_START
    if may_be_cut and ours and theirs.startswith(ours):
        return True
    garbled = (original.encode().decode("cp1252", "ignore"), original.encode("cp1252", "replace").decode("cp1252"))
    return bool(ours) and ours in (theirs, *map(_letters, garbled))


def is_edit(written: str, original: str) -> bool:
    """Whether a typing error may have been mended, a name masked, or a number reformatted.

    Different texts from one template are as alike as that, so this is no proof on its own.
    """
    if _NUMBER_OR_DATE.fullmatch(written.strip()) and re.search(r"\d", original) and len(original) < LEAST_START:
        return True
    return SequenceMatcher(None, written[:1000], original[:1000], autojunk=False).ratio() >= ALIKE


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text)).casefold()
