"""The rows that a report lists, and how many of each selection's rows those are."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, count

from auditor.core import phrases
from auditor.core.phrases import topic_name
from auditor.core.records.evidence import Evidence
from auditor.core.records.result import Result, Story
from auditor.core.records.rows import SLICE
from auditor.report.capacity import DisplayLimits
from auditor.report.words import KINDS


@dataclass(frozen=True)
class ListedRows:
    result: Result
    evidence: list[Evidence]
    room: DisplayLimits

    @cached_property
    def rows(self) -> list[Evidence]:
        """Where room is short each group keeps its first rows. On a screen each class does, and on paper ambiguity."""
        turns = _turns(row.group for row in self.evidence)
        if self.room.paper:
            ambiguous = next((at for at, row in enumerate(self.evidence) if row.kind == "ambiguous"), None)
            turns = [-1 if at == ambiguous else turn for at, turn in enumerate(turns)]
        else:
            in_class = _turns(row.label for row in self.evidence)
            turns = [min(turn, 50 * other) for turn, other in zip(turns, in_class, strict=True)]
        first = _first(turns, self.room.rows)
        written = accumulate(_characters(self.evidence[place], self.room.text) for place in first)
        kept = [place for place, total in zip(first, written, strict=True) if total <= self.room.all_texts]
        return [self.evidence[place] for place in sorted(kept)]

    @cached_property
    def groups(self) -> dict[str, list[Evidence]]:
        """Each row stands under one heading, which is its first reason to be shown."""
        groups = defaultdict(list)
        for row in self.rows:
            groups[row.group].append(row)
        return groups

    @cached_property
    def listed(self) -> Counter[str]:
        """This counts the listed rows of each selection."""
        return Counter(key for row in self.rows for key in row.selections)

    @cached_property
    def numbers(self) -> dict[str, int]:
        """A page calls each selection by a number, since its key may hold any text."""
        return {key: number for number, key in enumerate(sorted(self.listed))}

    def how_many(self, key: str) -> str:
        """Says "all 12 rows" or "the first 12 of 40 rows". An older result knows only how many are listed."""
        listed, total = self.listed[key], self.result.row_counts.get(key)
        if total is None:
            return f"{phrases.count(listed, 'row')} that {'is' if listed == 1 else 'are'} listed"
        if listed < total:
            return f"the first {listed:,} of {total:,} rows"
        return "the 1 row" if total == 1 else f"all {total:,} rows"

    def filters(self) -> dict[str, tuple[str, dict[str, str]]]:
        """Returns, for each list to filter by, what it is called and the name of each selection in it."""
        result = self.result
        filters = {
            "story": ("finding", {f"story:{at}": each.title for at, each in enumerate(result.stories)}),
            "topic": ("topic", {f"topic={at}": topic_name(each, at) for at, each in enumerate(result.topics)}),
            "label": ("label", {f"label={at}": each.label for at, each in enumerate(result.classes)}),
            "flag": ("flag", {f"flag:{each.name}": KINDS[each.name] for each in result.flags}),
            "slice": ("slice", {key: key.removeprefix(SLICE) for key in self.numbers if key.startswith(SLICE)}),
        }
        offered = {
            name: (title, {key: text for key, text in options.items() if self.listed[key]})
            for name, (title, options) in filters.items()
        }
        return {name: each for name, each in offered.items() if each[1]}

    @cached_property
    def queued(self) -> int:
        return sum(row.queue is not None for row in self.evidence)

    def examples(self, story: Story) -> list[Evidence]:
        """Returns two of the story's rows: the first, or of unfamiliar ones the strangest."""
        own = [row for row in self.evidence if row.group == story.title and row.text and row.text_pair is None]
        if own and own[0].kind == "unfamiliar" and own[0].topic is None:
            own.sort(key=lambda row: -row.novelty_score)
        return own[:2]


def _turns(keys: Iterable[str | None]) -> list[int]:
    """How many of the same key came before each."""
    seen: defaultdict[str | None, Iterator[int]] = defaultdict(count)
    return [next(seen[key]) for key in keys]


def _first(turns: list[int], most: int) -> list[int]:
    return sorted(range(len(turns)), key=turns.__getitem__)[:most]


def _characters(row: Evidence, most: int) -> int:
    neighbours = row.neighbours_for + row.neighbours_against
    own = sum(min(len(text or ""), most) for text in (row.text, row.text_pair, row.reason))
    return own + sum(min(len(each.text or ""), most // 2) + len(each.label) for each in neighbours)
