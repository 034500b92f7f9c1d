"""Pairs two multi-label audits.

A row is right if its predictions are exactly its labels, so the change in accuracy is measured as for single labels.
For one label's recall, the rows are viewed as if that were the only label. Lists hold the candidate's names.
"""

from collections.abc import Collection, Iterable

import polars as pl

from auditor.commands.compare import pairing
from auditor.commands.compare.pairing import FLIPPED, SHARED_COLUMNS, OpenedAudit, PairedRows
from auditor.core.records.rows import OPEN_LABELS
from auditor.data.files.names import NameIndex
from auditor.stats.table import as_label_text

LABELS, OLD, NEW = pl.col("labels"), pl.col("old_predictions"), pl.col("new_predictions")
GIVEN_UP, ADDED = OLD.list.set_difference(NEW), NEW.list.set_difference(OLD)


class PairedLabelLists(PairedRows):
    """Its rows have the lists that `with_lists` names, in place of `old_as_new` and `new_as_old`."""

    label_column = "labels"
    task_notes = ("A row counts as right only if its predictions are exactly its labels.",)

    def old_predictions(self) -> pl.DataFrame:
        lines = self.rows.select(NEW, old=OLD).explode("old").drop_nulls("old")
        return lines.select("old", new_as_old=pl.when(NEW.list.contains(pl.col("old"))).then("old"))

    def by_stratum_class(self, classes: list[str]) -> pl.DataFrame:
        given_up, kept, added = (
            _restricted_to(lists, classes).list.sort().list.first() for lists in (GIVEN_UP, OLD, ADDED)
        )
        return self.rows.with_columns(old=pl.when("disagree").then(given_up).otherwise(kept), new_as_old=added)

    def stratum_classes(self, labels: Iterable[str | None]) -> set[str]:
        return {label for label in labels if label is not None}

    def class_view(self, rows: pl.DataFrame, name: str) -> pl.DataFrame:
        applies, old, new = (lists.list.contains(name) for lists in (LABELS, OLD, NEW))
        return rows.filter(old | new).with_columns(
            old=pl.when(old).then(pl.lit(name)),
            new_as_old=pl.when(new).then(pl.lit(name)),
            old_right=pl.when(LABELS.is_not_null()).then(applies & old),
            new_right=pl.when(LABELS.is_not_null()).then(applies & new),
        )

    def recall_lines(self, rows: pl.DataFrame, blanks: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        label = pl.col("label")
        lines = rows.with_columns(label=LABELS).explode("label").drop_nulls("label")
        lines = lines.with_columns(old_right=OLD.list.contains(label), new_right=NEW.list.contains(label))
        one_sided = [
            blanks.select("base_weight", "weight", "merged_max_weight", lists.alias(side))
            .explode(side)
            .drop_nulls(side)
            for side, lists in (("old_as_new", GIVEN_UP), ("new", ADDED))
        ]
        return lines, pl.concat(one_sided, how="diagonal")

    def with_lists(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows


def pair_label_lists(old: OpenedAudit, new: OpenedAudit) -> PairedLabelLists:
    rows = pairing.aligned_rows(old, new)
    absent = [name for name in (OPEN_LABELS, f"old_{OPEN_LABELS}") if name not in rows]
    rows = rows.with_columns(_list_literal([]).alias(name) for name in absent)
    pairs = _label_pairs(old, new, rows.drop_nulls(["label", "old_label"]))
    one_to_one = dict(pairs.filter(pl.col("before").is_unique(), pl.col("after").is_unique()).rows())
    merged = dict(pairs.filter(pl.col("after").is_duplicated(), pl.col("before") != pl.col("after")).rows())
    dropped, added = old.classes - set(pairs["before"]), new.classes - set(pairs["after"])
    shared = list(one_to_one.values())

    def renamed(column: str) -> pl.Expr:
        return pl.col(column).list.eval(pl.element().replace(one_to_one)).list.sort()

    rows = rows.with_columns(
        old_labels=pl.coalesce(renamed("old_label"), "label"),
        labels=pl.coalesce("label", renamed("old_label")),
        old_predictions=renamed("old_predicted"),
        new_predictions=pl.col("predicted").list.sort(),
        unanswered=pl.col(OPEN_LABELS).list.set_union(renamed(f"old_{OPEN_LABELS}")),
    )
    differing = _restricted_to(
        LABELS.list.set_symmetric_difference("old_labels").list.set_difference("unanswered"), shared
    )
    rows = rows.with_columns(alike=differing.list.len() == 0)
    both = rows.drop_nulls(["label", "old_label"])
    pairing.require_same_labels(old, new, both, both.filter("alike"))

    def is_right(labels: str, predictions: pl.Expr, other_labels: str, lacking: set[str]) -> pl.Expr:
        wrong = pl.col(labels).list.set_symmetric_difference(predictions).list.set_difference("unanswered")
        return pl.when("alike").then(wrong.list.len() + _restricted_to(pl.col(other_labels), lacking).list.len() == 0)

    rows = rows.with_columns(
        old_right=is_right("old_labels", OLD, "labels", added),
        new_right=is_right("labels", NEW, "old_labels", dropped),
    )
    lent = rows.filter("alike").height - both.filter("alike").height
    answered = LABELS.list.set_union("old_labels").list.set_difference("unanswered")
    rows = rows.select(
        *SHARED_COLUMNS,
        *(OLD, NEW, "unanswered"),
        labels=pl.when("alike").then(answered.list.set_difference(_list_literal(merged))),
        weight=pl.coalesce("weight", "old_weight"),
        label=pl.when("alike").then(as_label_text(LABELS)),
        old=as_label_text(pl.col("old_predicted")),
        new=as_label_text(pl.col("predicted")),
        renamed=(pl.col("label") != pl.col("old_label")).fill_null(False),
        disagree=(OLD != NEW) | FLIPPED,
        group=pairing.duplicate_group(as_label_text(LABELS)),
        unlabelled=LABELS.is_null(),
    )
    changed = [(before, after) for before, after in sorted(pairs.rows()) if before != after]
    return PairedLabelLists(
        rows,
        notes=pairing.pairing_notes(rows, lent, changed),
        renamed={name for pair in changed for name in pair},
        new_names=one_to_one,
        old_classes={one_to_one.get(name, name) for name in old.classes},
        removed=dict.fromkeys(sorted(dropped)) | merged,
        sheet_classes=_sheet_labels(old, new),
    )


def _restricted_to(lists: pl.Expr, names: Collection[str]) -> pl.Expr:
    return lists.list.set_intersection(_list_literal(names))


def _list_literal(names: Collection[str]) -> pl.Expr:
    return pl.lit(sorted(names), pl.List(pl.String))


def _recorded_label_map(audit: OpenedAudit) -> dict[str, str]:
    return audit.result.record.settings.get("label_map") or {}


def _sheet_labels(old: OpenedAudit, new: OpenedAudit) -> list[str]:
    """Return the labels to tick. A renamed one is listed once, under a name that both audits read as the data's."""
    unmapped = {name for audit in (old, new) for name in audit.classes - set(_recorded_label_map(audit).values())}
    return sorted(unmapped | (_recorded_label_map(old).keys() & _recorded_label_map(new).keys()))


def _label_pairs(old: OpenedAudit, new: OpenedAudit, both: pl.DataFrame) -> pl.DataFrame:
    """Return the old and new labels that the audits' --label-map make of one name, or that have the same rows."""
    names = {*old.classes, *new.classes, *_recorded_label_map(old), *_recorded_label_map(new)}

    def labels_by_name(audit: OpenedAudit) -> dict[str, str]:
        labels, label_map = sorted(audit.classes), _recorded_label_map(audit)
        index = NameIndex(labels)
        return {name: labels[match] for name in names if (match := index.find(label_map.get(name, name))) is not None}

    old_labels, new_labels = labels_by_name(old), labels_by_name(new)
    pairs = {(old_labels[name], new_labels[name]) for name in old_labels.keys() & new_labels.keys()}

    def row_hashes(column: str, unpaired: set[str]) -> pl.DataFrame:
        lines = both.select("row", name=column).explode("name").filter(pl.col("name").is_in(unpaired))
        return lines.group_by("name").agg(rows=pl.col("row").hash().sum()).filter(pl.col("rows").is_unique())

    before = row_hashes("old_label", old.classes - {name for name, _ in pairs})
    after = row_hashes("label", new.classes - {name for _, name in pairs})
    pairs |= set(before.join(after, on="rows").drop("rows").rows())
    return pl.DataFrame(sorted(pairs), {"before": pl.String, "after": pl.String}, orient="row")
