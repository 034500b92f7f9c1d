"""Multi-label bounds allow for labels that were left open, and for a row whose labels all fail together."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import beta

import auditor
from support.worlds import TAGS, as_lists, as_table, checks, tagged

pytestmark = pytest.mark.slow

ROWS = tagged(1200, 3)
TRUTH = as_table(ROWS["labels"])
GIVEN = ROWS["scores"].struct.unnest().to_numpy() >= [0.15 if name == "threat" else 0.4 for name in TAGS]
NAMES = ["a", "b", "c", "d", "e", "f"]
LOGGED = {"logits_column": "scores", "multi_label": True}


def with_open(rows, truth, left_open, names=TAGS):
    cells = pl.DataFrame(np.where(left_open, np.nan, truth), names).fill_nan(None).cast(pl.Int8)
    return rows.with_columns(labels=cells.to_struct())


def test_errors_that_are_left_open_meet_no_rule_that_the_truth_misses(audit_tags):
    hits, spam = (TRUTH & GIVEN), TAGS.index("spam")
    true = {
        "precision[spam]": hits[:, spam].sum() / GIVEN[:, spam].sum(),
        "recall[spam]": hits[:, spam].sum() / TRUTH[:, spam].sum(),
        "precision": hits.sum() / GIVEN.sum(),
        "recall": hits.sum() / TRUTH.sum(),
        "f1": 2 * hits.sum() / (TRUTH.sum() + GIVEN.sum()),
        "accuracy": (TRUTH == GIVEN).all(axis=1).mean(),
    }
    left_open = (TRUTH != GIVEN) & (np.arange(1200) % 4 > 0)[:, None]
    result = audit_tags(
        with_open(ROWS, TRUTH, left_open), require=[f"{name}>={each:.4f}" for name, each in true.items()]
    )
    for each, value in zip(result.requirements, true.values(), strict=False):
        assert each.status == "undecided" and each.low < value < each.estimate
    assert result.counts.open_cells == left_open.sum() and ("labels_missing",) in checks(result)
    right, errors = hits[:, spam].sum(), (GIVEN & ~TRUTH)[:, spam].sum()
    assert result.requirements[0].low == pytest.approx(beta.ppf(0.05, right, errors + 1))
    all_right = (TRUTH == GIVEN).all(axis=1).sum()
    assert result.requirements[5].low == pytest.approx(beta.ppf(0.05, all_right, 1200 - all_right + 1))


def test_hits_that_are_left_open_break_no_rule_that_the_truth_keeps(audit_tags):
    left_open = TRUTH & GIVEN & (np.arange(1200) % 4 > 0)[:, None]
    hits, spam = TRUTH & GIVEN, TAGS.index("spam")
    true = {"recall[spam]": hits[:, spam].sum() / TRUTH[:, spam].sum(), "recall": hits.sum() / TRUTH.sum()}
    result = audit_tags(
        with_open(ROWS, TRUTH, left_open), require=[f"{name}>={each:.4f}" for name, each in true.items()]
    )
    for each, value in zip(result.requirements, true.values(), strict=False):
        assert each.status == "undecided" and each.estimate + 0.1 < value < each.high


def perfect(rows, seed):
    """Every row has five of six labels, and the model gives just those."""
    rng = np.random.default_rng(seed)
    truth = np.arange(6) != rng.integers(6, size=(rows, 1))
    scores = pl.DataFrame(np.where(truth, 0.8, 0.1) + rng.random(truth.shape) / 10, NAMES).to_struct()
    return truth, pl.DataFrame({"labels": as_lists(truth, NAMES), "scores": scores})


def test_the_micro_bound_of_rows_that_fail_whole_is_that_of_the_rows(here):
    baseline = auditor.calibrate(perfect(400, 1)[1], **LOGGED)
    result = auditor.audit(
        perfect(150, 2)[1], baseline=baseline, require=["recall>=99%", "precision>=99%"], no_pdf=True
    )
    assert [each.low for each in result.requirements] == pytest.approx([beta.ppf(0.05, 150, 1)] * 2)
    assert auditor.pool([result], no_pdf=True).requirements[0].low == pytest.approx(beta.ppf(0.05, 150, 1))


def test_an_automatic_threshold_counts_open_labels_against_the_model(here):
    rows = tagged(3000, 4, apart=2.0)
    truth, scores = as_table(rows["labels"]), rows["scores"].struct["spam"].to_numpy()
    left_open = ~truth & (np.array(TAGS) == "spam") & (scores > 0.3)[:, None]
    options = {"threshold": "auto", "require": "precision[spam]>=85%", **LOGGED}
    baseline = auditor.calibrate(with_open(rows, truth, left_open), **options)
    threshold = auditor.audit(tagged(300, 5), baseline=baseline, no_pdf=True).thresholds["spam"]
    assert truth[scores >= threshold, TAGS.index("spam")].mean() >= 0.85
