"""What label values mean in the model's classes, where a row has one label and where it has a set of them."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from auditor.core.disclosure import Disclosure
from auditor.core.messages import WITHHELD, AmbiguousInput, InputError, Message, RowText
from auditor.core.phrases import count
from auditor.core.records.rows import NO_LABEL, UNKNOWN, UNLABELLED, Array
from auditor.data.files.dataset import Dataset
from auditor.data.files.names import MAX_CLASSES, NameIndex, casefold_label, column_key, tidy_label
from auditor.data.labels.cells import fits_no_class, is_unsure, split_value
from auditor.data.labels.label_file import refuse_empty_studio_export
from auditor.data.labels.matching import AS_MULTI_LABEL, NameMatcher
from auditor.data.labels.numbers import ONE_SHARE_FOR_EACH, are_shares, is_range
from auditor.data.labels.records import BLANK, EMPTY_LIST, SKIPPED, Answer, LabelValue, Meaning, Status
from auditor.data.labels.resolve import Counts, Matching
from auditor.data.labels.votes import TIE, plurality

ATTEMPTED = Meaning(is_attempted=True)
EMPTY_LIST_KEY = "[]"
SET_ASIDE = {SKIPPED: "that an annotator skipped, ignored or discarded"}


class SingleLabelScheme:
    max_values: float = 10 * MAX_CLASSES  # different values in a column of labels or predictions
    max_labels, max_held_cells = float("inf"), 100_000_000  # for a file that is scored at once

    def column(self, lists: pl.Series) -> pl.Series:
        """Return lists of names as the row table holds them."""
        return lists.list.first()

    def independent_scores(self, logits: Array) -> Array:
        """Return the logits that were logged by themselves, if any were. Of two classes, that is the second's."""
        return logits[:, -1]

    def min_classes(self, counts: Counts) -> int:
        """Return into how many classes these values may divide the rows."""
        return len(counts)

    def name_counts(self, counts: Counts) -> dict[str, int]:
        """Return the number of rows with each label, as it is written."""
        return _single_name_counts(counts, Status.LABELLED)

    def match_labels(self, counts: Counts, matcher: NameMatcher, table: Dataset, disclosure: Disclosure) -> Matching:
        refuse_label_lists(counts, table.name)
        index, notes = matcher.match_labels(self.name_counts(counts), _single_name_counts(counts, Status.REJECTED))

        def meaning(value: LabelValue) -> Meaning:
            if len(value.present) != 1:
                return ATTEMPTED
            label = index[value.present[0]]
            if value.status == Status.REJECTED:
                if label < 0 or len(matcher.classes) != 2:
                    return Meaning(is_attempted=True, rejected=max(label, UNLABELLED))
                label = 1 - label  # to reject one of two classes is to choose the other
            if label == UNLABELLED:
                return Meaning(is_attempted=is_unsure(value.present[0]))
            return _single_meaning(value, label, matcher)

        def spelling(value: LabelValue) -> str:
            """Return the cell as text. Labels that are rejected or listed may be anything, so they are redacted."""
            is_unchecked = value.prefix and value.present
            return disclosure.quote(str(value), value.prefix + WITHHELD) if is_unchecked else str(value)

        meanings = {value: meaning(value)._replace(spelling=spelling(value)) for value in counts}
        return Matching(meanings, notes, SET_ASIDE | dict.fromkeys(_label_list_counts(counts), "with several labels"))

    def match_predictions(self, counts: Counts, matcher: NameMatcher, table: Dataset) -> Matching:
        index, notes = matcher.match_predictions(self.name_counts(counts))
        return Matching({value: _single_meaning(value, index[value.present[0]], matcher) for value in counts}, notes)


def _single_name_counts(counts: Counts, status: Status) -> dict[str, int]:
    return {each.present[0]: rows for each, rows in counts.items() if each.status == status and len(each.present) == 1}


def _single_meaning(value: LabelValue, label: int, matcher: NameMatcher) -> Meaning:
    if label < 0:
        return Meaning(UNKNOWN, unknown=value.present, is_attempted=True)
    return Meaning(label, (matcher.classes[label],), is_attempted=True)


def _label_list_counts(counts: Counts) -> Counts:
    return Counter({each: n for each, n in counts.items() if each.status == Status.LABELLED and len(each.present) > 1})


def refuse_label_lists(counts: Counts, file: str) -> None:
    """Refuse single-label data in which more than a few rows have a list of different labels."""
    lists = _label_list_counts(counts)
    if lists.total() > max((counts.total() - counts[SKIPPED]) // 20, 1):
        raise InputError(
            "several_labels_at_once",
            f"{file}: {lists.total():,} rows have several labels at once, such as $labels. {AS_MULTI_LABEL} "
            "If each label is one annotator's vote, call the column annotations.",
            labels=RowText(*(", ".join(value.present) for value, _ in lists.most_common()), most=3),
        )


class MultiLabelScheme:
    """The counterpart of `SingleLabelScheme`, with the same methods, for rows that have a set of labels."""

    max_values = float("inf")
    max_labels, max_held_cells = 2_000, 20_000_000

    def column(self, lists: pl.Series) -> pl.Series:
        return lists

    def independent_scores(self, logits: Array) -> Array:
        return logits

    def min_classes(self, counts: Counts) -> int:
        return 1

    def name_counts(self, counts: Counts) -> dict[str, int]:
        rows = Counter[str]()
        for value, size in counts.items():
            rows.update(dict.fromkeys(split_value(value, NameIndex(())).present, size))
        return {name: size for name, size in rows.items() if name != NO_LABEL}

    def match_labels(self, counts: Counts, matcher: NameMatcher, table: Dataset, disclosure: Disclosure) -> Matching:
        if any(value.status == Status.REJECTED for value in counts):
            raise InputError(
                "one_label_at_a_time",
                f"{table.name} accepts or rejects one label at a time, which leaves a row's other labels unknown. "
                "Export the labels as a list for each row, or as a column for each label.",
            )
        if counts:
            refuse_empty_studio_export(table, counts)
        has_unopened = _has_unopened_rows(counts, matcher.label_map, table)
        set_aside = SET_ASIDE | ({EMPTY_LIST: "with an empty list"} if has_unopened else {})
        kept = Counter({value: rows for value, rows in counts.items() if value not in set_aside})
        sets = _LabelSets(kept, matcher, table.labels_with_columns("label"))
        if are_shares(sets.name_counts) and not sets.name_counts.keys() <= set(matcher.classes):
            raise InputError(
                "shares_without_names",
                f"{table.name}: the labels are shares from 0 to 1, for no named label. {ONE_SHARE_FOR_EACH}",
            )
        index, notes = sets.matcher.match_labels(sets.name_counts)
        meanings, more_notes = sets.match(index)
        public = {*matcher.classes, *matcher.label_map, "?"}  # any other name may be a piece of a pasted text
        notes = [disclosure.quote(note, note.redacted(public)) for note in notes + more_notes]
        majority = partial(_majority_of_each_label, {name: index for index, name in enumerate(matcher.classes)})
        return Matching(meanings | {SKIPPED: ATTEMPTED}, notes, set_aside, majority)

    def match_predictions(self, counts: Counts, matcher: NameMatcher, table: Dataset) -> Matching:
        """Match logged sets of labels with the classes. Where production logged nothing, it predicted no label."""
        sets = _LabelSets(counts, matcher, table.labels_with_columns("prediction"))
        index, notes = sets.matcher.match_predictions(sets.name_counts)
        meanings, more_notes = sets.match(index)
        predicted = {value: meaning for value, meaning in meanings.items() if meaning.label != UNLABELLED}
        return Matching(dict.fromkeys([BLANK, *counts], _set_meaning([], [], [])) | predicted, notes + more_notes)


LabelScheme = SingleLabelScheme | MultiLabelScheme


class _LabelSets:
    """Takes sets apart into names, and puts them together again once the names are matched.

    `asked` has the labels that the file answers, if it may leave some out.
    """

    def __init__(self, counts: Counts, matcher: NameMatcher, asked: list[str] | None) -> None:
        label_map = {key: target for key, target in matcher.label_map.items() if not is_range(key)}
        classes, known = NameIndex(matcher.classes), NameIndex(dict.fromkeys([*matcher.classes, *label_map]))
        self._asked, self._sets, rows = asked or [], dict[LabelValue, LabelValue](), Counter[str]()
        for value, size in counts.items():
            names = split_value(value, known) if value.status == Status.LABELLED else LabelValue((str(value),))
            rows.update(dict.fromkeys(names.unanswered, 0) | dict.fromkeys(names.present, size))
            self._sets[value] = names
        rows.update(dict.fromkeys(self._asked, 0))
        self.name_counts = {name: size for name, size in rows.items() if not says_none(name, classes, label_map)}
        renames = {key: target for key, target in label_map.items() if not says_none(key, classes, label_map)}
        self.matcher = replace(matcher, label_map=renames, reordered=False, predictions=None)

    def match(self, index: dict[str, int]) -> tuple[dict[LabelValue, Meaning], list[Message]]:
        """Return the meaning of each set, given the class of each name."""
        classes, notes = self.matcher.classes, []
        unasked = set(range(len(classes))) - {index.get(name) for name in self._asked} if self._asked else set()
        if unasked:
            text = f"{self.matcher.file} has no column for $labels, so those labels are missing in all its rows."
            notes.append(Message("labels_not_asked", text, labels=RowText(*(classes[i] for i in sorted(unasked)))))

        def meaning(names: LabelValue) -> Meaning:
            given = {name: index[name] for name in names.present if name in self.name_counts}
            present = {label for label in given.values() if label >= 0}
            unanswered = ({index[name] for name in names.unanswered if index.get(name, -1) >= 0} | unasked) - present
            if UNLABELLED in given.values() or len(unanswered) == len(classes):
                return Meaning(is_attempted=bool(names.unanswered) or any(map(is_unsure, names.present)))
            unknown = sorted({tidy_label(name) for name, label in given.items() if label == UNKNOWN})
            return _set_meaning(
                [classes[i] for i in sorted(present)], unknown, [classes[i] for i in sorted(unanswered)]
            )

        return {value: meaning(names) for value, names in self._sets.items()}, notes


def _set_meaning(classes: list[str], unknown: list[str], unanswered: list[str]) -> Meaning:
    """Return a set's meaning. Its hash orders calibration rows and enters histories, so the hashed text must stay."""
    digest = zlib.crc32(f"LabelSet(applying={classes + unknown!r}, open={unanswered!r})".encode()) >> 1
    return Meaning(digest, tuple(classes), tuple(unknown), tuple(unanswered), is_attempted=True)


def _majority_of_each_label(classes: dict[str, int], answers: Sequence[Answer]) -> Answer:
    """Return the labels that apply according to most of those who answered them. A tie leaves its label open."""
    votes = [answer.meaning for answer in answers if answer.meaning.label != UNLABELLED]
    if len(votes) < 2:
        return plurality(answers)
    applies = Counter(name for vote in votes for name in vote.classes)
    abstentions = Counter(name for vote in votes for name in vote.unanswered)
    names = sorted(applies + abstentions, key=classes.__getitem__)
    margins = {name: 2 * applies[name] + abstentions[name] - len(votes) for name in names}
    present, unanswered = [name for name in names if margins[name] > 0], [name for name in names if not margins[name]]
    if len(unanswered) == len(classes):
        return TIE
    spellings = {casefold_label(name): name for name in sorted(name for vote in votes for name in vote.unknown)}
    others = Counter(key for vote in votes for key in set(map(casefold_label, vote.unknown)))
    unknown = sorted(spellings[key] for key, size in others.items() if 2 * size > len(votes))
    meaning = _set_meaning(present, unknown, unanswered)._replace(is_tied=any(applies[name] for name in unanswered))
    return Answer(LabelValue(tuple(sorted(present + unknown)), tuple(unanswered), is_list=True), meaning)


def says_none(name: str, classes: NameIndex, label_map: dict[str, str]) -> bool:
    """Return whether a name, or what it is mapped to, stands for no label at all."""
    meant = label_map.get(name) or next(
        (label_map[key] for key in label_map if casefold_label(key) == casefold_label(name)), name
    )
    return classes.find(meant) is None and (column_key(meant) == NO_LABEL or fits_no_class(meant))


def is_doccano_export(dataset: Dataset) -> bool:
    names = set(dataset.names)
    return {"id", "label"} <= names and ("Comments" in names or dataset.columns.get("text") == "data")


def _has_unopened_rows(counts: Counts, label_map: dict[str, str], table: Dataset) -> bool:
    """Return whether there are empty lists that stand for an example that nobody has opened, as doccano's may."""
    if EMPTY_LIST not in counts or not is_doccano_export(table):
        return False
    if EMPTY_LIST_KEY not in label_map:
        raise AmbiguousInput(
            "empty_lists_unclear",
            f"{table.name} has an empty list of labels in {count(counts[EMPTY_LIST], 'row')}. doccano writes that "
            "where no label applies, and also for an example that nobody has opened. If the file has both kinds, "
            "export only the approved examples, and take the first reading.",
            {
                "If no label applies to those rows:": {"--label-map": [f"{EMPTY_LIST_KEY}={NO_LABEL}"]},
                "If they are not labelled yet:": {"--label-map": [f"{EMPTY_LIST_KEY}="]},
            },
        )
    target = label_map[EMPTY_LIST_KEY].strip()
    if target not in ("", NO_LABEL):
        raise InputError(
            "bad_label_map",
            f"--label-map can map {EMPTY_LIST_KEY} only to {NO_LABEL} or, for unlabelled rows, to nothing.",
        )
    return not target
