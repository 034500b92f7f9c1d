"""Selects the rows that a report lists, and says how many of each selection's rows those are."""

from collections import Counter, defaultdict
from itertools import accumulate

from auditor.core.phrases import count, topic_name
from auditor.core.records.evidence import FLAG_SCORES, REASONS, Evidence, significant
from auditor.core.records.result import Result
from auditor.core.records.rows import SLICE
from auditor.report.capacity import AppendixLimits, ranks_within
from auditor.report.words import FLAG_NAMES

AMBIGUOUS_ON_PAPER = 5
LABEL, MISSING = "label=", "missing="


class ListedRows:
    """The rows that a report lists, and how many of each selection's rows those are."""

    significant = staticmethod(significant)

    def __init__(self, result: Result, evidence: list[Evidence], limits: AppendixLimits) -> None:
        self.result, self.evidence = result, evidence
        self.in_review_sheet = sum(row.queue is not None for row in evidence)
        self.ambiguous = self.worst("ambiguous", AMBIGUOUS_ON_PAPER) if limits.paper else []  # in their own table
        self.rows = _rows_for_paper(evidence, limits) if limits.paper else _rows_for_screen(evidence, limits)
        self.groups = defaultdict(list)  # by heading, which is a row's first reason to be shown
        for row in self.rows:
            self.groups[row.group].append(row)
        self._listed = Counter(selection for row in self.rows for selection in row.selections)
        self.counts = Counter(selection for row in self.rows for selection in _selected_by(row))
        # The page refers to a selection by a number, since its key may hold any text.
        self.numbers = {selection: number for number, selection in enumerate(sorted(self.counts))}

    def numbers_of(self, row: Evidence) -> str:
        """Return the numbers of the links and filters that show a row."""
        return " ".join(str(self.numbers[selection]) for selection in _selected_by(row))

    def how_many(self, selection: str) -> str:
        """Return "all 12 rows" or "the first 12 of 40 rows", of what a link or a filter shows."""
        missing = MISSING + selection.removeprefix(LABEL)
        if not self._listed[missing]:
            return self._share(selection, self._listed[selection])
        with_label = [self._share(selection, self._listed[selection])] if self._listed[selection] else []
        return ", and ".join([*with_label, f"{self._share(missing, self._listed[missing])} where it looks missing"])

    def _share(self, selection: str | None, listed: int) -> str:
        total = self.result.row_counts.get(selection or "")
        if total is None:  # an older result knows only how many are listed
            return f"{count(listed, 'row that is', 'rows that are')} listed"
        if listed < total:
            return f"the first {listed:,} of {total:,} rows"
        return "the 1 row" if total == 1 else f"all {total:,} rows"

    def ambiguous_share(self) -> str:
        return self._share("flag:ambiguous", len(self.ambiguous))

    def total_under(self, title: str) -> int | None:
        """Return the number of rows in the file that fit a heading, if it is known."""
        return self.result.row_counts.get(self.groups[title][0].group_selection or "")

    def beyond_heading(self, title: str) -> str:
        """Return what follows a heading's count, where its link shows more rows, or the file has more."""
        rows, total = self.groups[title], self.total_under(title)
        if total is None or total == len(rows):
            return ""
        selection = rows[0].group_selection or ""
        if elsewhere := self._listed[selection] - len(rows):
            return f", and {elsewhere:,} under other headings: {self.how_many(selection)}"
        return f": {self.how_many(selection)}"

    def filters(self) -> dict[str, tuple[str, dict[str, str]]]:
        """Return the title of each drop-down filter, and the names of its selections that have listed rows."""
        result, classes = self.result, [summary.label for summary in self.result.classes]
        pairs = {key: key.removeprefix("pair=").split(",") for key in self.numbers if key.startswith("pair=")}
        by_size = sorted(pairs, key=lambda key: -result.row_counts[key])
        filters = {
            "story": ("finding", {f"story:{i}": story.title for i, story in enumerate(result.stories)}),
            "topic": ("topic", {f"topic={i}": topic_name(topic, i) for i, topic in enumerate(result.topics)}),
            "label": ("label", {f"label={i}": label for i, label in enumerate(classes)}),
            "predicted": ("prediction", {f"predicted={i}": label for i, label in enumerate(classes)}),
            "pair": ("confusion", {key: " → ".join(classes[int(i)] for i in pairs[key]) for key in by_size}),
            "flag": ("flag", {f"flag:{flag.name}": FLAG_NAMES[flag.name] for flag in result.flags}),
            "reason": ("reason", REASONS),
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
        """Return the file's first `n` rows with a flag, by that flag's own ranking.

        Equal rows count once, and a label that a recheck upheld is no longer suspect.
        """
        flagged = [row for row in self.evidence if flag in row.flags]
        if flag == "suspect_label":
            flagged = [row for row in flagged if row.recheck != "upheld"]
        score = FLAG_SCORES.get(flag, "label_error_score")
        return sorted(flagged, key=lambda row: (-(getattr(row, score) or 0), row.row))[:n]


def _selected_by(row: Evidence) -> list[str]:
    """Return the keys that show a row. A label's own filter also shows the rows where that label looks missing."""
    return [LABEL + key.removeprefix(MISSING) if key.startswith(MISSING) else key for key in row.selections]


def _rows_for_paper(evidence: list[Evidence], limits: AppendixLimits) -> list[Evidence]:
    """Return the examples that come with their neighbours, taking one from each group in turn."""
    rows = [row for row in evidence if row.kind not in ("ambiguous", "plain")]
    turns = ranks_within(row.group for row in rows)
    leads = [row.queue and row.group_selection for row in rows]  # rows of a finding or a flag, in the sheet
    turns = [turn if is_lead else limits.rows + turn for is_lead, turn in zip(leads, turns, strict=True)]
    return _rows_that_fit(rows, turns, limits)


def _rows_for_screen(evidence: list[Evidence], limits: AppendixLimits) -> list[Evidence]:
    """Return the rows to list: one from each group in turn, and early on one for each label, link and filter."""
    turns, seen = ranks_within(row.group for row in evidence), Counter[str | None]()
    for index, row in enumerate(evidence):
        keys = [row.label, *(key for key in row.selections if not key.startswith("pair="))]
        turns[index] = min(turns[index], 50 * min(seen[key] for key in keys))
        seen.update(keys)
    return _rows_that_fit(evidence, turns, limits)


def _rows_that_fit(evidence: list[Evidence], turns: list[int], limits: AppendixLimits) -> list[Evidence]:
    """Return the rows with the earliest turns, in their own order."""
    first = sorted(range(len(evidence)), key=turns.__getitem__)[: limits.rows]
    lengths = accumulate(_shown_length(evidence[index], limits.text_length) for index in first)
    kept = [index for index, length in zip(first, lengths, strict=True) if length <= limits.total_text_length]
    return [evidence[index] for index in sorted(kept)]


def _shown_length(row: Evidence, max_length: int) -> int:
    length = sum(
        min(len(text or ""), max_length) for text in (row.text, row.text_pair, row.reason, row.neighbours_note)
    )
    for neighbour in row.neighbours_for + row.neighbours_against:
        length += min(len(neighbour.text or ""), max_length // 2) + len(neighbour.label)
    return length
