"""Selects the rows that a report lists, and counts how many of each selection's rows those are."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from auditor.core.phrases import count, topic_name
from auditor.core.records.evidence import Evidence
from auditor.core.records.result import Result
from auditor.core.records.rows import SLICE
from auditor.report.capacity import AppendixLimits
from auditor.report.summary import FindingGroup
from auditor.report.words import FLAG_NAMES


@dataclass(frozen=True)
class ListedRows:
    result: Result
    evidence: list[Evidence]
    limits: AppendixLimits

    @cached_property
    def rows(self) -> list[Evidence]:
        """Return the rows that fit, taking one from each group in turn."""
        evidence, turns = self.evidence, _ranks_within(row.group for row in self.evidence)
        if self.limits.paper:  # always show an ambiguous row
            ambiguous = next((index for index, row in enumerate(evidence) if row.kind == "ambiguous"), None)
            if ambiguous is not None:
                turns[ambiguous] = -1
        else:  # always show a row of each class
            ranks_in_class = _ranks_within(row.label for row in evidence)
            turns = [min(turn, 50 * rank) for turn, rank in zip(turns, ranks_in_class, strict=True)]
        first = sorted(range(len(evidence)), key=turns.__getitem__)[: self.limits.rows]
        lengths = accumulate(_shown_length(evidence[index], self.limits.text_length) for index in first)
        kept = [index for index, length in zip(first, lengths, strict=True) if length <= self.limits.total_text_length]
        return [evidence[index] for index in sorted(kept)]

    @cached_property
    def groups(self) -> dict[str, list[Evidence]]:
        """Return the rows by heading. A row has one heading, which is its first reason to be shown."""
        groups = defaultdict(list)
        for row in self.rows:
            groups[row.group].append(row)
        return groups

    @cached_property
    def counts(self) -> Counter[str]:
        """Return the number of listed rows in each selection."""
        return Counter(selection for row in self.rows for selection in row.selections)

    @cached_property
    def numbers(self) -> dict[str, int]:
        """Return the number by which the page refers to each selection, since its key may hold any text."""
        return {selection: number for number, selection in enumerate(sorted(self.counts))}

    def how_many(self, selection: str) -> str:
        """Return "all 12 rows" or "the first 12 of 40 rows". An older result knows only how many are listed."""
        listed, total = self.counts[selection], self.result.row_counts.get(selection)
        if total is None:
            return f"{count(listed, 'row that is', 'rows that are')} listed"
        if listed < total:
            return f"the first {listed:,} of {total:,} rows"
        return "the 1 row" if total == 1 else f"all {total:,} rows"

    def filters(self) -> dict[str, tuple[str, dict[str, str]]]:
        """Return the title of each drop-down filter, and the names of its selections that have listed rows."""
        result = self.result
        filters = {
            "story": ("finding", {f"story:{i}": story.title for i, story in enumerate(result.stories)}),
            "topic": ("topic", {f"topic={i}": topic_name(topic, i) for i, topic in enumerate(result.topics)}),
            "label": ("label", {f"label={i}": summary.label for i, summary in enumerate(result.classes)}),
            "flag": ("flag", {f"flag:{flag.name}": FLAG_NAMES[flag.name] for flag in result.flags}),
            "slice": ("slice", {key: key.removeprefix(SLICE) for key in self.numbers if key.startswith(SLICE)}),
        }
        return {
            name: (title, offered)
            for name, (title, options) in filters.items()
            if (offered := {selection: text for selection, text in options.items() if self.counts[selection]})
        }

    @property
    def in_review_sheet(self) -> int:
        return sum(row.queue is not None for row in self.evidence)

    def examples(self, group: FindingGroup) -> list[Evidence]:
        """Return a failure's or warning's first two rows or, of out-of-distribution rows, the two most distant."""
        if group.severity == "info":
            return []
        rows = [row for row in self.evidence if row.group == group.title and row.text and row.text_pair is None]
        if rows and rows[0].kind == "unfamiliar" and rows[0].topic is None:
            rows.sort(key=lambda row: -row.novelty_score)
        return rows[:2]


def _ranks_within(keys: Iterable[str | None]) -> list[int]:
    """Return, for each key, how many equal keys came before it."""
    seen, ranks = Counter[str | None](), []
    for key in keys:
        ranks.append(seen[key])
        seen[key] += 1
    return ranks


def _shown_length(row: Evidence, max_length: int) -> int:
    length = sum(min(len(text or ""), max_length) for text in (row.text, row.text_pair, row.reason))
    for neighbour in row.neighbours_for + row.neighbours_against:
        length += min(len(neighbour.text or ""), max_length // 2) + len(neighbour.label)
    return length
