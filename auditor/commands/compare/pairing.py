"""Two audits' rows side by side, if they are the same rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from auditor.core.errors import InputError
from auditor.core.phrases import count, names
from auditor.core.records.result import Result

MOST_RELABELLED = 0.2
SAME_ROWS = "Audit one file with each model, and compare those two audits."
LOST = pl.col("old_right") & ~pl.col("new_right")
GAINED = pl.col("new_right") & ~pl.col("old_right")


@dataclass(frozen=True)
class OpenedAudit:
    folder: Path
    sha256: str  # of its manifest
    result: Result
    rows: pl.DataFrame  # row, id, label, predicted, credibility, novelty_score, duplicate, weight and slices
    shown: dict[int, str]  # the texts that its evidence has, by row

    @property
    def classes(self) -> set[str]:
        return {each.label for each in self.result.classes}


@dataclass(frozen=True)
class PairedRows:
    rows: pl.DataFrame
    """row and id, as in the new audit; label, null unless both agree; old, new, old_right, new_right and disagree;
    old_as_new and new_as_old, each answer under the other model's name for it; renamed, if the label has two names;
    weight, which is 0 for a label that came after a sample; group, which equal rows share; unlabelled, in both audits;
    and each audit's credibility."""
    notes: list[str]
    renamed: set[str]  # the classes, of either model, whose rows have another name in the other audit
    new_names: dict[str, str]  # of the classes that are one class in both audits
    old_classes: set[str]
    gone: dict[str, str | None]  # the classes that the candidate cannot answer, with any that it merged them into

    @property
    def multi_label(self) -> bool:
        """Then the rows have the lists `labels`, `old_answers` and `new_answers`, and no answers under other names."""
        return "labels" in self.rows


def pair_rows(old: OpenedAudit, new: OpenedAudit) -> PairedRows:
    rows = aligned_rows(old, new)
    both = rows.drop_nulls(["label", "old_label"])
    renamed = _renamed(both, old.classes, new.classes)
    alike = (
        both.select("old_label", "label")
        .unique()
        .filter(
            (pl.col("old_label").str.to_lowercase() == pl.col("label").str.to_lowercase())
            | pl.struct("old_label", "label").is_in(renamed.to_struct().implode())
        )
    )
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
    right = {
        "old_right": pl.col("old_predicted") == pl.col("old_label"),
        "new_right": pl.col("predicted") == pl.col("label"),
    }
    unlabelled = pl.col("label").is_null() & pl.col("old_label").is_null()

    rows = rows.with_columns(**{name: pl.col("alike") & each for name, each in right.items()}).select(
        "row",
        "id",
        *right,
        "weight",
        "credibility",
        "old_credibility",
        label=pl.when("alike").then("label"),
        old="old_predicted",
        new="predicted",
        old_as_new=old_as_new,
        new_as_old=pl.col("predicted").replace(old_names),
        renamed=pl.col("label") != pl.col("old_label"),
        disagree=old_as_new.ne_missing(pl.col("predicted"))
        | regrouped
        | (pl.col("old_right") != pl.col("new_right")).fill_null(False),
        group=equal_rows(pl.col("label")),
        unlabelled=unlabelled,
    )
    either = {name for pair in renamed.rows() for name in pair}
    notes = pairing_notes(rows, lent, renamed.sort("old_label", "label").rows())
    return PairedRows(rows, notes, either, new_names, old.classes, _gone(pairs, old.classes, new.classes))


def equal_rows(label: pl.Expr) -> pl.Expr:
    """Returns a number that repeated rows with the same label share."""
    content = pl.struct(pl.col("novelty_score", "old_novelty_score").round_sig_figs(4), label).hash()
    return pl.when("duplicate", "old_duplicate").then(content).otherwise("row")


def require_same_labels(old: OpenedAudit, new: OpenedAudit, both: pl.DataFrame, alike: pl.DataFrame) -> None:
    """Takes the rows that both audits labelled, and those that they labelled alike."""
    if (relabelled := both.height - alike.height) > _most_relabelled(old, new, both) * both.height:
        raise _other_rows(old, new, f"{relabelled:,} of {both.height:,} labels differ")
    if alike.filter((pl.col("weight") - pl.col("old_weight")).abs() > 0.001 * pl.col("weight")).height:
        raise InputError(
            f"{old.folder} and {new.folder} weight their rows differently. Give both audits the same sampling design."
        )


def pairing_notes(rows: pl.DataFrame, lent: int, renamed: Sequence[tuple[str, ...]]) -> list[str]:
    notes = [f"{count(lent, 'row has', 'rows have')} a label in only one audit. It counts for both."] * bool(lent)
    if left_out := rows["label"].null_count() - int(rows["unlabelled"].sum()):
        notes.append(
            f"{count(left_out, 'row was', 'rows were')} left out, since the two audits do not label them alike."
        )
    if renamed:
        told = names([f"{before} is now {after}" for before, after in renamed], most=6)
        notes.append(f"The audits name some rows' labels differently: {told}.")
    return notes


def _class_pairs(alike: pl.DataFrame, old_classes: set[str], new_classes: set[str]) -> pl.DataFrame:
    """Each class with its names in the other audit. One that both models have needs no label to show that."""
    spelled = {name.lower(): name for name in new_classes - old_classes}
    same = [(name, name if name in new_classes else spelled.get(name.lower())) for name in sorted(old_classes)]
    return pl.concat([alike, pl.DataFrame(same, alike.schema, orient="row").drop_nulls()]).unique(maintain_order=True)


def _gone(pairs: pl.DataFrame, old_classes: set[str], new_classes: set[str]) -> dict[str, str | None]:
    """A class lives on if it was renamed or split: then some class of the candidate stands for it alone."""
    answerable = pairs.filter(pl.col("label").is_in(new_classes))
    living = set(answerable.filter(pl.col("old_label").is_in(old_classes).sum().over("label") == 1)["old_label"])
    merged = dict(answerable.rows())
    return {name: merged.get(name) for name in sorted(old_classes - new_classes - living)}


def _most_relabelled(old: OpenedAudit, new: OpenedAudit, both: pl.DataFrame) -> float:
    """Where no hash shows the rows to be the same, their labels must: two files of one large class agree by chance."""
    before, after = old.result.record, new.result.record
    if before.data.sha256 == after.data.sha256 or (before.texts and before.texts == after.texts) or both.is_empty():
        return MOST_RELABELLED
    shares = both["label"].hash().unique_counts().to_numpy() / both.height
    return min(MOST_RELABELLED, float(1 - shares @ shares) / 2)


def _with_lent_labels(rows: pl.DataFrame, alike: pl.DataFrame) -> pl.DataFrame:
    """Else a model could drop a class, and its rows with it, and be found no worse on the rest."""

    def lent(source: str, target: str) -> pl.Expr:
        """Under the other audit's name. A class that is several there has none."""
        names = alike.group_by(source).agg(pl.when(pl.len() == 1).then(pl.col(target).first()))
        return pl.coalesce(target, pl.col(source).replace(dict(names.rows())))

    one_sided = pl.col("label").is_null() != pl.col("old_label").is_null()
    labels = {"label": lent("old_label", "label"), "old_label": lent("label", "old_label")}
    named = pl.all_horizontal(each.is_not_null() for each in labels.values())
    alike_now = pl.when(one_sided & named).then(True).otherwise("alike")
    return rows.with_columns(**labels, alike=alike_now, weight=pl.coalesce("weight", "old_weight"))


def aligned_rows(old: OpenedAudit, new: OpenedAudit) -> pl.DataFrame:
    """By their order where that is known to be the same, and else by id."""
    before, after, earlier = old.result.record, new.result.record, old.rows.rename(lambda name: f"old_{name}")
    if old.rows.height != new.rows.height:
        raise _other_rows(old, new, f"they have {old.rows.height:,} and {new.rows.height:,} rows")
    if before.data.sha256 == after.data.sha256 or (before.order and before.order == after.order):
        return new.rows.hstack(earlier)
    if before.texts and after.texts and before.texts != after.texts:
        raise _other_rows(old, new, "their texts differ")
    if before.order and after.order and not ("id" in before.columns and "id" in after.columns):
        raise _other_rows(old, new, "their texts are in a different order, and have no ids")
    nth = pl.int_range(pl.len())
    rows = new.rows.with_columns(nth=nth.over("id")).join(
        earlier.with_columns(nth=nth.over("old_id")),
        left_on=["id", "nth"],
        right_on=["old_id", "nth"],
        maintain_order="left",
    )
    if rows.height < new.rows.height:
        raise _other_rows(old, new, f"{count(new.rows.height - rows.height, 'id is', 'ids are')} in only one of them")
    shown = rows.filter(pl.col("row").is_in(list(new.shown)), pl.col("old_row").is_in(list(old.shown)))
    if any(old.shown[old_row] != new.shown[row] for old_row, row in shown.select("old_row", "row").rows()):
        raise _other_rows(old, new, "their texts differ")
    return rows


def _renamed(both: pl.DataFrame, old_classes: set[str], new_classes: set[str]) -> pl.DataFrame:
    """A class was renamed or merged if the new model lacks its name, and all its rows have one new label. A split is
    the same the other way round."""
    pairs, before, after = both.select("old_label", "label").unique(), pl.col("old_label"), pl.col("label")
    merged = before.is_in(old_classes - new_classes) & before.is_unique()
    split = after.is_in(new_classes - old_classes) & after.is_unique()
    return pairs.filter(merged | split, before.str.to_lowercase() != after.str.to_lowercase())


def _other_rows(old: OpenedAudit, new: OpenedAudit, fact: str) -> InputError:
    return InputError(f"{old.folder} and {new.folder} are not audits of the same rows: {fact}. {SAME_ROWS}")
