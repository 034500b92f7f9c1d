"""Keeps right-to-left names in their places in English sentences.

Unicode's bidirectional algorithm joins neighbouring right-to-left words, and the numbers and punctuation between and
after them, into one reversed run. A left-to-right mark after a name ends that run. Isolates would be neater, but
WeasyPrint orders each line on its own, and ignores `unicode-bidi`.
"""

import re
import unicodedata

MARK = "\u200e"
_RIGHT_TO_LEFT = "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
_SEPARATOR = rf"""[,;:.](\s|$)|\s*([→↔·|=<>&"“”\]\n]|\((?!{_RIGHT_TO_LEFT})|[\d.,]+%)"""
_NAME = re.compile(rf"{_RIGHT_TO_LEFT}((?!{_SEPARATOR})[^A-Za-z])*+(?![\W_]*[A-Za-z](?<!&[a-z]))")
"""Matches a right-to-left name, unless an English word follows, which ends the run by itself."""
_HTML_TEXT = re.compile(r"<(q|script|style|option)\b.*?</\1>|<[^>]*>|(?P<text>[^<]+)", re.DOTALL)


def is_right_to_left(text: str) -> bool:
    """Return whether the first letter that has a direction is Arabic, Hebrew or the like."""
    directions = (kind for kind in map(unicodedata.bidirectional, text) if kind in ("L", "R", "AL"))
    return next(directions, "L") != "L"


def in_order(sentence: str) -> str:
    r"""Return the sentence with a mark after each name that would otherwise change places with what follows.

    >>> in_order("of אב, גד (12) and הו too").replace(MARK, "^")
    'of אב^, גד^ (12) and הו too'
    """
    return _NAME.sub(rf"\g<0>{MARK}", sentence)


def html_in_order(html: str) -> str:
    """Return the page with its sentences `in_order`. Quoted rows are set in their own direction, and stay as is."""
    if not re.search(_RIGHT_TO_LEFT, html):
        return html
    return _HTML_TEXT.sub(lambda part: in_order(part[0]) if part["text"] else part[0], html)
