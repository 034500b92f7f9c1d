"""Two audits side by side where a row may have several labels.

A row is right if its answers are exactly its labels, so the change in accuracy is measured as it always is. For one
label's recall, the rows are viewed as if that were the only label. Lists hold the candidate's names for the labels.
"""

from collections.abc import Collection

import polars as pl

from auditor.commands.compare.pairing import (
    OpenedAudit,
    PairedRows,
    aligned_rows,
    equal_rows,
    pairing_notes,
    require_same_labels,
)
from auditor.core.records.rows import OPEN_LABELS
from auditor.data.files.names import NameIndex
from auditor.stats.table import as_label_text

LISTS = LABELS_OF, OLD_ANSWERS, NEW_ANSWERS = pl.col("labels"), pl.col("old_answers"), pl.col("new_answers")


def pair_label_lists(old: OpenedAudit, new: OpenedAudit) -> PairedRows:
    rows = aligned_rows(old, new)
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
        old_answers=renamed("old_predicted"),
        new_answers=pl.col("predicted").list.sort(),
        unasked=pl.col(OPEN_LABELS).list.set_union(renamed(f"old_{OPEN_LABELS}")),
    )
    differing = _only(LABELS_OF.list.set_symmetric_difference("old_labels").list.set_difference("unasked"), shared)
    rows = rows.with_columns(alike=differing.list.len() == 0)
    both = rows.drop_nulls(["label", "old_label"])
    require_same_labels(old, new, both, both.filter("alike"))

    def right(labels: str, answers: pl.Expr, other_labels: str, lacking: set[str]) -> pl.Expr:
        wrong = pl.col(labels).list.set_symmetric_difference(answers).list.set_difference("unasked")
        return pl.when("alike").then(wrong.list.len() + _only(pl.col(other_labels), lacking).list.len() == 0)

    rows = rows.with_columns(
        old_right=right("old_labels", OLD_ANSWERS, "labels", added),
        new_right=right("labels", NEW_ANSWERS, "old_labels", dropped),
    )
    lent = rows.filter("alike").height - both.filter("alike").height
    rows = rows.select(
        *("row", "id", "old_right", "new_right", "credibility", "old_credibility", "old_answers", "new_answers"),
        "unasked",
        labels=pl.when("alike").then(
            LABELS_OF.list.set_union("old_labels").list.set_difference("unasked").list.set_difference(_listed(merged))
        ),
        weight=pl.coalesce("weight", "old_weight"),
        label=pl.when("alike").then(as_label_text(LABELS_OF)),
        old=as_label_text(pl.col("old_predicted")),
        new=as_label_text(pl.col("predicted")),
        renamed=(pl.col("label") != pl.col("old_label")).fill_null(False),
        disagree=(OLD_ANSWERS != NEW_ANSWERS) | (pl.col("old_right") != pl.col("new_right")).fill_null(False),
        group=equal_rows(as_label_text(LABELS_OF)),
        unlabelled=LABELS_OF.is_null(),
    )
    changed = [(before, after) for before, after in sorted(pairs.rows()) if before != after]
    return PairedRows(
        rows,
        pairing_notes(rows, lent, changed),
        {name for pair in changed for name in pair},
        one_to_one,
        {one_to_one.get(name, name) for name in old.classes},
        dict.fromkeys(sorted(dropped)) | merged,
    )


def _only(lists: pl.Expr, names: Collection[str]) -> pl.Expr:
    return lists.list.set_intersection(_listed(names))


def _listed(names: Collection[str]) -> pl.Expr:
    return pl.lit(sorted(names), pl.List(pl.String))


def _label_pairs(old: OpenedAudit, new: OpenedAudit, both: pl.DataFrame) -> pl.DataFrame:
    """A label is known again by what each audit's --label-map made of its name, or else by having the same rows."""
    maps = [each.result.record.settings.get("label_map") or {} for each in (old, new)]
    sides = [(sorted(each.classes), NameIndex(sorted(each.classes))) for each in (old, new)]
    pairs = set()
    for name in {*old.classes, *new.classes, *maps[0], *maps[1]}:
        places = [index.find(mapped.get(name, name)) for (_, index), mapped in zip(sides, maps, strict=True)]
        if places[0] is not None and places[1] is not None:
            pairs.add((sides[0][0][places[0]], sides[1][0][places[1]]))

    def by_rows(column: str, unpaired: set[str]) -> pl.DataFrame:
        lines = both.select("row", name=column).explode("name").filter(pl.col("name").is_in(unpaired))
        return lines.group_by("name").agg(rows=pl.col("row").hash().sum()).filter(pl.col("rows").is_unique())

    before = by_rows("old_label", old.classes - {name for name, _ in pairs})
    after = by_rows("label", new.classes - {name for _, name in pairs})
    pairs |= set(before.join(after, on="rows").drop("rows").rows())
    return pl.DataFrame(sorted(pairs), {"before": pl.String, "after": pl.String}, orient="row")


def answer_changes(rows: pl.DataFrame) -> pl.DataFrame:
    """Returns a line for each answer of the approved model, as `old`. `new_as_old` has it if the candidate kept it."""
    lines = rows.select(NEW_ANSWERS, old=OLD_ANSWERS).explode("old").drop_nulls("old")
    return lines.select("old", new_as_old=pl.when(NEW_ANSWERS.list.contains(pl.col("old"))).then("old"))


def by_label_at_stake(rows: pl.DataFrame, at_stake: list[str]) -> pl.DataFrame:
    """Files each row under one label at stake, which gives its stratum: one that is given up, kept or added."""
    given_up, kept, added = (
        _only(lists, at_stake).list.sort().list.first()
        for lists in (
            OLD_ANSWERS.list.set_difference(NEW_ANSWERS),
            OLD_ANSWERS,
            NEW_ANSWERS.list.set_difference(OLD_ANSWERS),
        )
    )
    return rows.with_columns(old=pl.when("disagree").then(given_up).otherwise(kept), new_as_old=added)


def one_label_view(rows: pl.DataFrame, name: str) -> pl.DataFrame:
    """Returns the rows to which either model gives this label, as if it were the only one."""
    applies, old, new = (each.list.contains(name) for each in LISTS)
    return rows.filter(old | new).with_columns(
        old=pl.when(old).then(pl.lit(name)),
        new_as_old=pl.when(new).then(pl.lit(name)),
        old_right=pl.when(LABELS_OF.is_not_null()).then(applies & old),
        new_right=pl.when(LABELS_OF.is_not_null()).then(applies & new),
    )


def recall_lines(rows: pl.DataFrame, blanks: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns a line for each label of the labelled rows, and for each answer that only one model gives a blank row."""
    lines = rows.with_columns(label=LABELS_OF).explode("label").drop_nulls("label")
    found = {
        side: answers.list.contains(pl.col("label"))
        for side, answers in (("old_right", OLD_ANSWERS), ("new_right", NEW_ANSWERS))
    }
    one_sided = [
        blanks.select("own", "weight", "pooled", ours.list.set_difference(theirs).alias(side))
        .explode(side)
        .drop_nulls(side)
        for side, ours, theirs in (("old_as_new", OLD_ANSWERS, NEW_ANSWERS), ("new", NEW_ANSWERS, OLD_ANSWERS))
    ]
    return lines.with_columns(**found), pl.concat(one_sided, how="diagonal")
