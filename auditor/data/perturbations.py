"""Perturbs texts. Every choice follows from a seed by SHA-256, so it is the same on any machine and in any release."""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import TypeVar

from auditor.core.records.model import TextLimit
from auditor.data.identity_terms import IdentityTerms

T = TypeVar("T")
WORD = re.compile(r"[^\W\d_]+")
LONG_WORD = 3
WORDS_PER_TYPO, WORDS_PER_MARK = 10, 5
MARKS = (",", ".", "!", "...")
LATIN, CYRILLIC = "aceijopsxyABCEHKMOPTX", "асеіјорѕхуАВСЕНКМОРТХ"
LOOK_ALIKES = str.maketrans(LATIN + CYRILLIC, CYRILLIC + LATIN)
DIGITS = str.maketrans("aeiostAEIOST", "431057431057")
ZERO_WIDTH_SPACE = "\u200b"
PAIR_SEPARATOR = "\x1e"
"""Joins a pair while it is perturbed. It counts as a space, and no perturbation adds or removes one."""
LOCAL_KINDS = ("obfuscation", "identity")
"""These change only a word or a few, which in a truncated text could lie in the part that is never read."""


class Choices:
    """A stream of pseudo-random choices."""

    def __init__(self, seed: str) -> None:
        self._numbers = (int.from_bytes(hashlib.sha256(f"{seed}:{step}".encode()).digest()[:8]) for step in count())

    def one(self, items: Sequence[T]) -> T:
        return items[next(self._numbers) % len(items)]

    def some(self, items: Sequence[T], size: int) -> list[T]:
        """Return `size` of the items, or all if there are fewer, in their order."""
        shuffled = sorted(range(len(items)), key=lambda _: next(self._numbers))
        return [items[index] for index in sorted(shuffled[:size])]

    def other_than(self, text: str, variants: Sequence[str]) -> str:
        """Return one of the variants that differ from the text, or the text if none does."""
        return self.one([variant for variant in variants if variant != text] or [text])


def _replace(text: str, matches: Sequence[re.Match[str]], change: Callable[[str], str]) -> str:
    """Return the text with each of these matches, which are in order, changed."""
    pieces, end = [], 0
    for match in matches:
        pieces += [text[end : match.start()], change(match[0])]
        end = match.end()
    return "".join(pieces) + text[end:]


def _change_words(text: str, change: Callable[[str], str], choices: Choices, words_per_change: int | None) -> str:
    """Change one word, or one in so many. Short words are changed only where there is no other."""
    words = list(WORD.finditer(text))
    size = max(round(len(words) / words_per_change), 1) if words_per_change else 1
    return _replace(text, choices.some([word for word in words if len(word[0]) >= LONG_WORD] or words, size), change)


def add_typos(text: str, choices: Choices) -> str:
    def misspell(word: str) -> str:
        index = choices.one(range(max(len(word) - 1, 1)))
        start, letter, rest = word[:index], word[index], word[index + 1 :]
        swapped, dropped, doubled = start + rest[:1] + letter + rest[1:], start + rest, start + 2 * letter + rest
        return choices.other_than(word, [swapped, dropped or word, doubled])

    return _change_words(text, misspell, choices, WORDS_PER_TYPO)


def change_case(text: str, choices: Choices) -> str:
    return choices.other_than(text, [text.upper(), text.lower()])


def change_punctuation(text: str, choices: Choices) -> str:
    if not WORD.search(text):
        return text
    words = list(re.finditer(r"\S+", text))
    marked = choices.some(words, max(round(len(words) / WORDS_PER_MARK), 1))
    added = _replace(text, marked, lambda word: word + choices.one(MARKS))
    return choices.other_than(text, [without_punctuation(text), added])


def without_punctuation(text: str) -> str:
    """Return the text without its punctuation, but with its numbers intact and its words apart.

    >>> without_punctuation("Don't re-send £3.50, please!")
    'Dont re send £3.50 please'
    """

    def replacement(match: re.Match[str]) -> str:
        kept = "".join(character for character in match[0] if not unicodedata.category(character).startswith("P"))
        before, after = text[match.start() - 1 : match.start()], text[match.end() : match.end() + 1]
        if before.isdigit() and after.isdigit():
            return match[0]
        joins_words = before.isalnum() and after.isalnum() and match[0] not in ("'", "’")
        return " " if joins_words and not kept else kept

    return re.sub(r"[^\w\s]+", replacement, text)


def obfuscate(text: str, choices: Choices) -> str:
    def disguise(word: str) -> str:
        middle = (len(word) + 1) // 2
        split = word[:middle] + ZERO_WIDTH_SPACE + word[middle:]
        return choices.other_than(word, [word.translate(LOOK_ALIKES), word.translate(DIGITS), split])

    return _change_words(text, disguise, choices, None)


def swap_identities(text: str, choices: Choices, terms: IdentityTerms) -> str:
    """Move every term along its group by the same step, so that equal terms stay equal, and different ones differ."""
    steps: dict[int, int] = {}

    def swap(match: re.Match[str]) -> str:
        found, term = match[0], match[0].lower()
        if (index := terms.group_of.get(term)) is None:  # matched by a rule of case that `lower` does not follow
            return found
        group = terms.groups[index]
        step = steps.setdefault(index, choices.one(range(1, len(group))))
        other = group[(group.index(term) + step) % len(group)]
        return other.upper() if found.isupper() else other.title() if found[0].isupper() else other

    return terms.pattern.sub(swap, text)


@dataclass(frozen=True)
class Perturber:
    terms: IdentityTerms
    limit: TextLimit

    def __call__(self, kind: str, texts: Sequence[str], seed: int, *, truncated: bool = False) -> list[str]:
        """Return a row's text, or its pair, perturbed. It is unchanged if the kind finds nothing to change."""
        whole = PAIR_SEPARATOR.join(texts)
        start, end = self._read_span(whole) if truncated and kind in LOCAL_KINDS else (0, len(whole))
        perturbed = whole[:start] + self._perturb(kind, whole[start:end], Choices(f"{kind}:{seed}")) + whole[end:]
        pieces = iter(perturbed.split(PAIR_SEPARATOR))
        return [PAIR_SEPARATOR.join(next(pieces) for _ in text.split(PAIR_SEPARATOR)) for text in texts]

    def _perturb(self, kind: str, text: str, choices: Choices) -> str:
        if kind == "identity":
            return swap_identities(text, choices, self.terms)
        changes = {"typos": add_typos, "case": change_case, "punctuation": change_punctuation, "obfuscation": obfuscate}
        return changes[kind](text, choices)

    def _read_span(self, text: str) -> tuple[int, int]:
        """Return a part of a truncated text that is read: a character for each token, extended to a whole word."""
        keeps_end, size = self.limit.kept == "end", min(self.limit.tokens, len(text))
        rest = re.match(r"\w{0,20}", (text[::-1] if keeps_end else text)[size:])
        size += rest.end() if rest else 0
        return (len(text) - size, len(text)) if keeps_end else (0, size)
