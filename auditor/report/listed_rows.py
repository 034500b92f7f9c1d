"""Selects the rows that a report lists, and says how many of each selection's rows those are."""

from collections import Counter, defaultdict
from itertools import accumulate

from auditor.core.phrases import count, topic_name
from auditor.core.records.evidence import FLAG_SCORES, Evidence
from auditor.core.records.result import Result
from auditor.core.records.rows import SLICE
from auditor.report.capacity import AppendixLimits, ranks_within
from auditor.report.words import FLAG_NAMES


class ListedRows:
    """The rows that a report lists, and how many of each selection's rows those are."""

    def __init__(self, result: Result, evidence: list[Evidence], limits: AppendixLimits) -> None:
        self.result, self.evidence = result, evidence
        self.in_review_sheet = sum(row.queue is not None for row in evidence)
        self.rows = _rows_that_fit(evidence, limits)
        self.groups = defaultdict(list)  # by heading, which is a row's first reason to be shown
        for row in self.rows:
            self.groups[row.group].append(row)
        self.counts = Counter(selection for row in self.rows for selection in row.selections)
        # The page refers to a selection by a number, since its key may hold any text.
        self.numbers = {selection: number for number, selection in enumerate(sorted(self.counts))}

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

    def examples(self, title: str) -> list[Evidence]:
        """Return the first two rows under this heading or, of out-of-distribution rows, the two most distant."""
        rows = [row for row in self.evidence if row.group == title and row.text and row.text_pair is None]
        if rows and rows[0].kind == "unfamiliar" and rows[0].topic is None:
            rows.sort(key=lambda row: -row.novelty_score)
        return rows[:2]

    def worst(self, flag: str, n: int) -> list[Evidence]:
        """Return the file's first `n` rows with a flag, by that flag's own ranking. Equal rows count once."""
        flagged = [row for row in self.evidence if flag in row.flags]
        score = FLAG_SCORES.get(flag, "label_error_score")
        return sorted(flagged, key=lambda row: (-(getattr(row, score) or 0), row.row))[:n]


def _rows_that_fit(evidence: list[Evidence], limits: AppendixLimits) -> list[Evidence]:
    """Return the rows to list, taking one from each group in turn."""
    turns = ranks_within(row.group for row in evidence)
    if limits.paper:  # always show an ambiguous row
        ambiguous = next((index for index, row in enumerate(evidence) if row.kind == "ambiguous"), None)
        if ambiguous is not None:
            turns[ambiguous] = -1
    else:  # always show a row of each class
        ranks_in_class = ranks_within(row.label for row in evidence)
        turns = [min(turn, 50 * rank) for turn, rank in zip(turns, ranks_in_class, strict=True)]
    first = sorted(range(len(evidence)), key=turns.__getitem__)[: limits.rows]
    lengths = accumulate(_shown_length(evidence[index], limits.text_length) for index in first)
    kept = [index for index, length in zip(first, lengths, strict=True) if length <= limits.total_text_length]
    return [evidence[index] for index in sorted(kept)]


def _shown_length(row: Evidence, max_length: int) -> int:
    length = sum(min(len(text or ""), max_length) for text in (row.text, row.text_pair, row.reason))
    for neighbour in row.neighbours_for + row.neighbours_against:
        length += min(len(neighbour.text or ""), max_length // 2) + len(neighbour.label)
    return length
