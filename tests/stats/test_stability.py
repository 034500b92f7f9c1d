"""The sample of rows to perturb, the rules on stability, and its bounds."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest

from auditor.core.configuration import make_settings
from auditor.core.messages import InputError
from auditor.core.metrics import METRICS
from auditor.core.perturbations import KINDS
from auditor.data.keys import text_keys
from auditor.runner.perturbation import draw_sample
from auditor.stats.stability import stability_rate


def rate(sample, changed):
    lines = sample.with_columns(changed=pl.Series(changed), group=0)
    return stability_rate(lines, METRICS["stability[typos]"], 1)[0, 0]


def keys_of(numbers):
    return text_keys([str(number) for number in numbers])


def test_distinct_texts_get_the_clopper_pearson_bounds():
    measured = rate(draw_sample(keys_of(range(5_000)), 200, None), np.arange(200) < 30)
    assert (measured.low(0.05), measured.high(0.05)) == pytest.approx(binomtest(170, 200).proportion_ci(0.9))
    assert measured.successes.weight + measured.failures.weight == pytest.approx(5_000)  # periods pool by their rows


def test_copies_of_a_text_are_one_trial():
    measured = rate(draw_sample(keys_of(np.arange(500) % 10), 1_000, None), np.zeros(500, bool))
    assert measured.rows == 500 and measured.low(0.05) == pytest.approx(binomtest(10, 10).proportion_ci(0.9).low)


def test_the_sample_does_not_depend_on_the_order_of_the_rows():
    keys = keys_of(np.arange(900) % 700)
    forwards, backwards = draw_sample(keys, 100, None), draw_sample(keys[::-1], 100, None)
    assert forwards.drop("index").equals(backwards.drop("index"))
    assert (keys[forwards["index"]] == keys[::-1][backwards["index"]]).all()


def test_labelled_rows_beside_the_sample_have_no_weight():
    keys, labelled = keys_of(range(5_000)), np.arange(40)
    sample = draw_sample(keys, 100, None, labelled)
    assert sample.filter(pl.col("weight") > 0).equals(draw_sample(keys, 100, None))
    assert set(labelled) <= set(sample["index"]) and sample["index"].is_unique().all()


def test_a_rule_for_every_kind_is_five_rules():
    rules = make_settings({"require": ["stability[*]>=90% by channel"]}).rules
    assert [(rule.metric, rule.label, rule.by) for rule in rules] == [
        (f"stability[{k}]", None, "channel") for k in KINDS
    ]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("stability>=90%", "stability[*]>=90%"),
        ("stabilty(Typo)>90", "stability[typos]>=90%"),
        ("stability[x]>=1", "case"),
    ],
)
def test_a_mistyped_rule_is_corrected(typed, offered):
    with pytest.raises(InputError) as refusal:
        make_settings({"require": [typed]})
    assert offered in str(refusal.value)
