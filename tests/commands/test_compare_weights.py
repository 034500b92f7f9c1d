"""Labels from a sample and from the comparison's sheet, in simulated files whose true change is known."""

import numpy as np
import polars as pl
import pytest

from auditor.commands.compare.changes import measure_changes, paired_verdict
from auditor.commands.compare.pairing import PairedRows

ROWS, TRIALS = 4000, 40
NAMES = np.array(["rare", "a", "b", "c"])


def world(rng, *, rare_kept=0.25):
    """The candidate gives up most of a rare class, and is a little better elsewhere. Hard rows are sampled more."""
    truth, hard = rng.choice(4, ROWS, p=[0.03, 0.32, 0.32, 0.33]), rng.random(ROWS) < 0.2
    wrong = truth % 3 + 1
    old = np.where(rng.random(ROWS) < np.where(hard, 0.35, 0.02), wrong, truth)
    new = np.where(rng.random(ROWS) < np.where(hard, 0.1, 0.05), wrong, truth)
    new = np.where((new == 0) & (rng.random(ROWS) > rare_kept), wrong, new)
    probability = np.where(hard, 0.2, 0.05)
    weight = pl.Series(np.where(rng.random(ROWS) < probability, 1 / probability, np.nan), nan_to_null=True)
    rows = pl.DataFrame({"truth": NAMES[truth], "old": NAMES[old], "new": NAMES[new], "weight": weight})
    return rows.with_row_index("row"), np.mean(new == truth) - np.mean(old == truth)


def measured(rows, late=()):
    weight = pl.coalesce("weight", pl.when(pl.col("row").is_in(list(late))).then(0.0))
    label = pl.when(weight.is_not_null()).then("truth")
    rows = rows.with_columns(
        weight=weight,
        label=label,
        unlabelled=label.is_null(),
        old_right=label == pl.col("old"),
        new_right=label == pl.col("new"),
        old_as_new="old",
        new_as_old="new",
        disagree=pl.col("old") != pl.col("new"),
        group="row",
    )
    return measure_changes(PairedRows(rows, [], set(), {}, set(NAMES), {}, []))


FILLINGS = {
    "none": lambda sheet: sheet.clear(),
    "its head": lambda sheet: sheet.head(60),
    "half": lambda sheet: sheet.head(sheet.height // 2),
    "sorted and left half way": lambda sheet: sheet.sort("new").head(sheet.height // 2),
    "only the gains": lambda sheet: sheet.filter(pl.col("new") == pl.col("truth")),
}


@pytest.mark.parametrize("filling", FILLINGS)
def test_a_partly_filled_sheet_does_not_bias_the_change(filling):
    rng, errors, held = np.random.default_rng(1), [], []
    for _ in range(TRIALS):
        rows, true = world(rng)
        changes = measured(rows, FILLINGS[filling](measured(rows).to_label)["row"])
        errors.append(changes.accuracy_change - true)
        held.append(changes.overall.interval[0] <= true <= changes.overall.interval[1])
        assert paired_verdict(changes, 0.5) in ("worse", "undecided")
    assert np.mean(held) >= 0.93
    assert abs(np.mean(errors)) <= 3 * np.std(errors) / np.sqrt(TRIALS)


def test_losses_that_were_left_blank_do_not_flatter():
    rng, held = np.random.default_rng(2), []
    for _ in range(TRIALS):
        rows, true = world(rng, rare_kept=1)
        sheet = measured(rows).to_label
        blank = (pl.col("old") == pl.col("truth")) & (pl.col("row") % 2 == 0)
        held.append(measured(rows, sheet.filter(~blank)["row"]).overall.interval[0] <= true)
    assert all(held)


def test_each_part_of_the_sheet_narrows_the_interval_and_all_of_it_gives_the_exact_change():
    (rows, true), late, widths = world(np.random.default_rng(3)), [], []
    while (changes := measured(rows, late)).to_label.height:
        widths.append(np.ptp(changes.overall.interval))
        late += changes.to_label["row"].head(200).to_list()
    assert len(widths) > 2 and widths == sorted(widths, reverse=True)
    assert changes.accuracy_change == pytest.approx(true)
