"""Reads the identity terms: a text file in which each line is a group of terms that may stand for each other."""

import hashlib
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from auditor.core.messages import InputError, RowText
from auditor.core.records.base import Source
from auditor.data.texts import UNSPACED

TERMS_FILE = "identity_terms.csv"
BUILT_IN = Path(__file__).with_name(TERMS_FILE)
MOST_GROUPS = 2
"""A term in more groups than this is the name of a category, as in a table of terms and their categories."""
FORM = "Write one group of terms that may stand for each other on each line, such as: christian, muslim, hindu."


@dataclass(frozen=True)
class IdentityTerms:
    groups: list[list[str]]  # in lower case
    content: bytes
    source: Source

    @cached_property
    def group_of(self) -> dict[str, int]:
        """The index of each term's first group."""
        return {term: index for index, group in reversed(list(enumerate(self.groups))) for term in group}

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Matches a term in any case, the longest first. It must be a whole word, if its script has spaces."""
        terms = pl.Series(sorted(self.group_of, key=lambda term: (-len(term), term)))
        is_unspaced = terms.str.contains(f"[{UNSPACED}]")
        words, others = ("|".join(map(re.escape, terms.filter(mask))) for mask in (~is_unspaced, is_unspaced))
        return re.compile("|".join(filter(None, [words and rf"(?<!\w)(?:{words})(?!\w)", others])), re.IGNORECASE)


def read_identity_terms(given: str | None, default: Path = BUILT_IN) -> IdentityTerms:
    """Return the terms in the file that the user gave, or else in the `default` one, whose path is not recorded."""
    path = Path(given) if given else default
    try:
        content = path.read_bytes()
        text = content.decode("utf-8-sig")
    except OSError as error:
        template = f"$path cannot be read: {error.strerror}. Check --identity-terms."
        raise InputError("identity_terms_unreadable", template, path=path) from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        template = "$path is not text in UTF-8. Save the identity terms as CSV UTF-8."
        raise InputError("identity_terms_not_text", template, path=path)
    sha256 = hashlib.sha256(content).hexdigest()
    source = Source(name=path.name, path=str(path.resolve()) if given else None, sha256=sha256)
    return IdentityTerms(_parse_groups(text, path), content, source)


def _parse_groups(text: str, path: Path) -> list[list[str]]:
    groups = []
    for number, line in enumerate(unicodedata.normalize("NFC", text).lower().splitlines(), 1):
        cells = (" ".join(cell.split()).strip("\"'“”‘’ ") for cell in re.split("[,;|\t，、،]", line))
        terms = list(dict.fromkeys(cell for cell in cells if cell and not cell.isdigit()))  # a number is an index
        if not terms or terms[0].startswith("#"):
            continue
        if len(terms) == 1:
            template = f"$path: line {number} has only one term, $term. {FORM} Start any other line with #."
            raise InputError("lone_identity_term", template, path=path, term=RowText(terms[0]), line=number)
        groups.append(terms)
    if not groups:
        raise InputError("no_identity_terms", f"$path has no terms. {FORM}", path=path)
    ((commonest, lines),) = Counter(term for group in groups for term in group).most_common(1)
    if lines > MOST_GROUPS:
        template = f"$path: $term is on {lines:,} lines, so it seems to name a category, and not a term. {FORM}"
        raise InputError("identity_category", template, path=path, term=RowText(commonest))
    return groups
