"""Joins two audits row by row, matches their classes, and refuses audits of different rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import polars as pl
from polars import selectors

from auditor.auditing.reopen import class_labels
from auditor.core.disclosure import NO_CLASS, Disclosure
from auditor.core.messages import WITHHELD, InputError
from auditor.core.phrases import count, names
from auditor.core.records.result import Result
from auditor.core.records.rows import SLICE
from auditor.data.withheld import PLACEHOLDER

MAX_RELABELLED_SHARE = 0.2
LOST = pl.col("old_right") & ~pl.col("new_right")
GAINED = pl.col("new_right") & ~pl.col("old_right")
FLIPPED = (pl.col("old_right") != pl.col("new_right")).fill_null(False)
FIRST_LABEL = "first_label"
"""A rechecked audit's rows keep their first label here, since `label` is the trusted one."""
SHARED_COLUMNS = ("row", "id", "old_right", "new_right", "credibility", "old_credibility")


@dataclass(frozen=True)
class OpenedAudit:
    folder: Path
    sha256: str  # of its manifest
    result: Result
    rows: pl.DataFrame  # row, id, label, predicted, credibility, novelty_score, duplicate, weight and slices
    texts: dict[int, str]  # the texts that its evidence has, by row

    @property
    def classes(self) -> set[str]:
        return set(class_labels(self.result))

    @property
    def is_rechecked(self) -> bool:
        return FIRST_LABEL in self.rows

    def has_finding(self, *checks: str) -> bool:
        return any(finding.check in checks and finding.counts for finding in self.result.findings)

    @property
    def shows_text(self) -> bool:
        return Disclosure.of(self.result.record.settings).shows_text

    def beside(self, other: "OpenedAudit") -> "OpenedAudit":
        """Return this audit without the row text that the other withholds: labels, answers and slice values."""
        if other.shows_text or not self.shows_text:
            return self
        return self._with_safe_labels(other)._with_safe_slices(other)

    def _with_safe_labels(self, other: "OpenedAudit") -> "OpenedAudit":
        """Withhold the labels and answers that are no class, and the classes that the other audit may withhold."""
        shown = other.classes
        for column in {"label", FIRST_LABEL}.intersection(other.rows.columns):
            shown |= set(other.rows.select(pl.concat_list(column).explode().drop_nulls().unique()).to_series())
        # The classes of logged answers come from the labels, so one of them may be a text that the other withholds.
        has_answers = "answer" in self.result.record.columns
        withholds = any(name.startswith(PLACEHOLDER) for name in (shown if has_answers else other.classes))
        unchecked = sorted(self.classes - shown) if withholds else []
        withheld = {name: f"(withheld class {number})" for number, name in enumerate(unchecked, 1)}
        shown |= self.classes

        def masked(column: str, stand_in: str) -> pl.Expr:
            is_list = self.rows.schema[column] == pl.List
            name = pl.element() if is_list else pl.col(column)
            replaced = pl.when(~name.is_in(shown)).then(pl.lit(stand_in)).otherwise(name.replace(withheld))
            return (pl.col(column).list.eval(replaced) if is_list else replaced).alias(column)

        def renamed(records: Sequence[Any]) -> list[Any]:
            return [each.model_copy(update={"label": withheld.get(each.label, each.label)}) for each in records]

        changes = {"classes": renamed(self.result.classes), "requirements": renamed(self.result.requirements)}
        rows = self.rows.with_columns(masked("label", WITHHELD), masked("predicted", NO_CLASS))
        return replace(self, result=self.result.model_copy(update=changes), rows=rows)

    def _with_safe_slices(self, other: "OpenedAudit") -> "OpenedAudit":
        """Withhold the slice values that the other audit lacks, since they may be row texts."""
        slices, safe = ({rule.slice for rule in one.result.requirements if rule.slice} for one in (self, other))
        unchecked = sorted(slices - safe)
        withheld = {name: f"{name.partition('=')[0]}=(withheld {number})" for number, name in enumerate(unchecked, 1)}
        requirements = [
            rule.model_copy(update={"slice": withheld[rule.slice]}) if rule.slice in withheld else rule
            for rule in self.result.requirements
        ]
        return replace(
            self,
            result=self.result.model_copy(update={"requirements": requirements}),
            rows=self.rows.with_columns(selectors.starts_with(SLICE).replace(withheld)),
        )


@dataclass(frozen=True)
class PairedRows:
    """Two single-label audits side by side. `PairedLabelLists` overrides the methods for multi-label audits.

    The columns of `rows` are:

    row, id                        as in the new audit, but the ids are the old one's if only that is redacted
    label                          null unless the audits agree on it; `unlabelled` if neither has one
    old, new                       the predictions, with `old_right`, `new_right` and `disagree`
    old_as_new, new_as_old         each prediction under the other model's name for its class
    renamed                        whether the label has another name in each audit
    weight                         0 for a label that was added after a sample
    group                          a number that duplicate rows share
    credibility, old_credibility
    """

    rows: pl.DataFrame
    notes: list[str]
    renamed: set[str]  # the classes, of either model, whose rows have another name in the other audit
    new_names: dict[str, str]  # of the classes that are one class in both audits
    old_classes: set[str]
    removed: dict[str, str | None]  # the classes that the candidate lacks, with any that it merged them into
    sheet_classes: list[str]  # what a labeller chooses from

    label_column: ClassVar = "label"  # as a sheet needs it
    task_notes: ClassVar[tuple[str, ...]] = ()

    def old_predictions(self) -> pl.DataFrame:
        """Return a line for each class that the approved model predicts for a row, with `old` and `new_as_old`."""
        return self.rows

    def by_stratum_class(self, classes: list[str]) -> pl.DataFrame:
        """Return the rows with the `old` and `new_as_old` that decide their strata."""
        return self.rows

    def stratum_classes(self, labels: Iterable[str | None]) -> set[str]:
        """Return the names that `old` has for these classes of the candidate. None stands for no class."""
        old_names = {new: old for old, new in self.new_names.items()}
        return {old_names.get(label, label) for label in labels if label is not None}

    def class_view(self, rows: pl.DataFrame, name: str) -> pl.DataFrame:
        """Return the rows as single-label rows, as far as this class is concerned."""
        return rows

    def recall_lines(self, rows: pl.DataFrame, blanks: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return a line for each label of the `rows`, and for each prediction that only one model gives a blank row."""
        return rows, blanks

    def with_lists(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the rows with the lists `labels`, `old_predictions`, `new_predictions` and `unanswered`."""
        return rows.with_columns(
            labels=pl.when(pl.col("label").is_not_null()).then(pl.concat_list("label")),
            old_predictions=pl.concat_list("old_as_new"),
            new_predictions=pl.concat_list("new"),
            unanswered=pl.lit([], pl.List(pl.String)),
        )


def pair_rows(old: OpenedAudit, new: OpenedAudit) -> PairedRows:
    """Return two single-label audits side by side, with their classes matched."""
    rows = aligned_rows(old, new)
    both = rows.drop_nulls(["label", "old_label"])
    renamed = _renamed_labels(both, old.classes, new.classes)
    same_name = pl.col("old_label").str.to_lowercase() == pl.col("label").str.to_lowercase()
    is_renamed = pl.struct("old_label", "label").is_in(renamed.to_struct().implode())
    alike = both.select("old_label", "label").unique().filter(same_name | is_renamed)
    rows = rows.join(alike.with_columns(alike=True), on=["old_label", "label"], how="left", maintain_order="left")
    labelled_alike = rows["alike"].count()
    require_same_labels(old, new, both, rows.filter("alike"))
    rows = _with_lent_labels(rows, alike)
    lent = rows["alike"].count() - labelled_alike
    pairs = _class_pairs(alike, old.classes, new.classes)
    new_names = dict(pairs.filter(pl.col("old_label").is_unique(), pl.col("label").is_unique()).rows())
    old_names = {after: before for before, after in pairs.filter(pl.col("label").is_unique()).rows()}
    regrouped = pl.col("old_predicted").is_in(set(pairs["old_label"]) - set(new_names))
    old_as_new = pl.col("old_predicted").replace(new_names)
    rows = rows.with_columns(
        old_right=pl.col("alike") & (pl.col("old_predicted") == pl.col("old_label")),
        new_right=pl.col("alike") & (pl.col("predicted") == pl.col("label")),
    ).select(
        *SHARED_COLUMNS,
        "weight",
        label=pl.when("alike").then("label"),
        old="old_predicted",
        new="predicted",
        old_as_new=old_as_new,
        new_as_old=pl.col("predicted").replace(old_names),
        renamed=pl.col("label") != pl.col("old_label"),
        disagree=old_as_new.ne_missing(pl.col("predicted")) | regrouped | FLIPPED,
        group=duplicate_group(pl.col("label")),
        unlabelled=pl.col("label").is_null() & pl.col("old_label").is_null(),
    )
    renamed_classes = {name for pair in renamed.rows() for name in pair}
    notes = pairing_notes(rows, lent, renamed.sort("old_label", "label").rows())
    removed = _removed_classes(pairs, old.classes, new.classes)
    return PairedRows(rows, notes, renamed_classes, new_names, old.classes, removed, sorted(old.classes | new.classes))


def duplicate_group(label: pl.Expr) -> pl.Expr:
    """Return a number that duplicate rows with the same label share."""
    content = pl.struct(pl.col("novelty_score", "old_novelty_score").round_sig_figs(4), label).hash()
    return pl.when("duplicate", "old_duplicate").then(content).otherwise("row")


def require_same_labels(old: OpenedAudit, new: OpenedAudit, both: pl.DataFrame, alike: pl.DataFrame) -> None:
    """Refuse audits whose labels or weights differ, given the rows that both labelled, and labelled alike."""
    if (relabelled := both.height - alike.height) > _max_relabelled_share(old, new, both) * both.height:
        raise _different_rows(old, new, "labels", f"{relabelled:,} of {both.height:,} labels differ")
    if alike.filter((pl.col("weight") - pl.col("old_weight")).abs() > 0.001 * pl.col("weight")).height:
        template = "$old and $new weight their rows differently. Give both audits the same sampling design."
        raise InputError("different_weights", template, old=old.folder, new=new.folder)


def pairing_notes(rows: pl.DataFrame, lent: int, renamed: Sequence[tuple[str, ...]]) -> list[str]:
    notes = [f"{count(lent, 'row has', 'rows have')} a label in only one audit. It counts for both."] if lent else []
    if left_out := rows["label"].null_count() - int(rows["unlabelled"].sum()):
        rows_were = count(left_out, "row was", "rows were")
        notes.append(f"{rows_were} left out, since the two audits do not label them alike.")
    if renamed:
        changes = names([f"{before} is now {after}" for before, after in renamed], most=6)
        notes.append(f"The audits name some rows' labels differently: {changes}.")
    return notes


def _class_pairs(alike: pl.DataFrame, old_classes: set[str], new_classes: set[str]) -> pl.DataFrame:
    """Return the pairs of an old and a new class that have the same rows, or the same name."""
    spelled = {name.lower(): name for name in new_classes - old_classes}
    same = [(name, name if name in new_classes else spelled.get(name.lower())) for name in sorted(old_classes)]
    return pl.concat([alike, pl.DataFrame(same, alike.schema, orient="row").drop_nulls()]).unique(maintain_order=True)


def _removed_classes(pairs: pl.DataFrame, old_classes: set[str], new_classes: set[str]) -> dict[str, str | None]:
    """Return `PairedRows.removed`. A class survives if some class of the candidate stands for it alone."""
    predictable = pairs.filter(pl.col("label").is_in(new_classes))
    surviving = set(predictable.filter(pl.col("old_label").is_in(old_classes).sum().over("label") == 1)["old_label"])
    merged = dict(predictable.rows())
    return {name: merged.get(name) for name in sorted(old_classes - new_classes - surviving)}


def _max_relabelled_share(old: OpenedAudit, new: OpenedAudit, both: pl.DataFrame) -> float:
    """Return the share that may differ. Unless a hash shows the same rows, labels must agree more than by chance."""
    before, after = old.result.record, new.result.record
    if before.data.sha256 == after.data.sha256 or (before.texts and before.texts == after.texts) or both.is_empty():
        return MAX_RELABELLED_SHARE
    shares = both["label"].hash().unique_counts().to_numpy() / both.height
    return min(MAX_RELABELLED_SHARE, float(1 - shares @ shares) / 2)


def _with_lent_labels(rows: pl.DataFrame, alike: pl.DataFrame) -> pl.DataFrame:
    """Give both audits a label that only one has, or a model could drop a class and its rows unnoticed."""

    def lent(source: str, target: str) -> pl.Expr:
        """Return the `target` label, or else the `source` label under its one name in the other audit."""
        names = alike.group_by(source).agg(pl.when(pl.len() == 1).then(pl.col(target).first()))
        return pl.coalesce(target, pl.col(source).replace(dict(names.rows())))

    one_sided = pl.col("label").is_null() != pl.col("old_label").is_null()
    labels = {"label": lent("old_label", "label"), "old_label": lent("label", "old_label")}
    named = pl.all_horizontal(label.is_not_null() for label in labels.values())
    alike_now = pl.when(one_sided & named).then(True).otherwise("alike")
    return rows.with_columns(**labels, alike=alike_now, weight=pl.coalesce("weight", "old_weight"))


def aligned_rows(old: OpenedAudit, new: OpenedAudit) -> pl.DataFrame:
    """Join the audits' rows by position if their order is known to be the same, and otherwise by id."""
    before, after, earlier = old.result.record, new.result.record, old.rows.rename(lambda name: f"old_{name}")
    if old.rows.height != new.rows.height:
        raise _different_rows(old, new, "count", f"they have {old.rows.height:,} and {new.rows.height:,} rows")
    if before.data.sha256 == after.data.sha256 or (before.order and before.order == after.order):
        ids = "old_id" if new.shows_text and not old.shows_text else "id"  # only a redacted audit's hold no row text
        return new.rows.hstack(earlier).with_columns(id=ids)
    if before.texts and after.texts and before.texts != after.texts:
        raise _different_rows(old, new, "texts", "their texts differ")
    if before.order and after.order and not ("id" in before.columns and "id" in after.columns):
        raise _different_rows(old, new, "order", "their texts are in a different order, and have no ids")
    nth = pl.int_range(pl.len())
    rows = new.rows.with_columns(nth=nth.over("id")).join(
        earlier.with_columns(nth=nth.over("old_id")),
        left_on=["id", "nth"],
        right_on=["old_id", "nth"],
        maintain_order="left",
    )
    if unmatched := new.rows.height - rows.height:
        raise _different_rows(old, new, "ids", f"{count(unmatched, 'id is', 'ids are')} in only one of them")
    with_texts = rows.filter(pl.col("row").is_in(list(new.texts)), pl.col("old_row").is_in(list(old.texts)))
    if any(old.texts[old_row] != new.texts[row] for old_row, row in with_texts.select("old_row", "row").rows()):
        raise _different_rows(old, new, "texts", "their texts differ")
    return rows


def _renamed_labels(both: pl.DataFrame, old_classes: set[str], new_classes: set[str]) -> pl.DataFrame:
    """Return the pairs of an old and a new label where a class was renamed, merged or split.

    Then one model lacks a name, and all rows with that name have one label in the other audit.
    """
    pairs, before, after = both.select("old_label", "label").unique(), pl.col("old_label"), pl.col("label")
    merged = before.is_in(old_classes - new_classes) & before.is_unique()
    split = after.is_in(new_classes - old_classes) & after.is_unique()
    return pairs.filter(merged | split, before.str.to_lowercase() != after.str.to_lowercase())


def _different_rows(old: OpenedAudit, new: OpenedAudit, differs: str, fact: str) -> InputError:
    remedy = "Audit one file with each model, and compare those two audits."
    template = f"$old and $new are not audits of the same rows: {fact}. {remedy}"
    return InputError("different_rows", template, old=old.folder, new=new.folder, differs=differs)
