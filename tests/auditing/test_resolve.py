import numpy as np
import polars as pl
import pytest
from pydantic import ValidationError
from scipy.special import expit

import auditor
from auditor.auditing.resolve import resolve
from auditor.core.configuration import make_settings
from auditor.runner.baseline.folder import open_baseline
from support.worlds import refused

RULE = "accuracy>=60% by channel"


def table(rows=300):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=rows)
    return pl.DataFrame(
        {
            "text": [f"please look at my ticket number {row} today" for row in range(rows)],
            "label": np.array(["a", "b", "c"])[labels],
            "channel": rng.choice(["mail", "chat"], rows),
            "logits": rng.normal(size=(rows, 3)) + 3 * np.eye(3)[labels],
        }
    )


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    options = {"logits_column": "logits", "classes": "a,b,c", "alpha": 0.2, "k": 3, "require": RULE, "redact": True}
    return open_baseline(auditor.calibrate(table(), out=tmp_path_factory.mktemp("resolve") / "baseline", **options))


def test_a_baseline_fills_the_plan_but_none_of_that_counts_as_given(baseline):
    plan = resolve(make_settings({"k": 3, "require": "recall[a]>=50%"}), baseline=baseline)
    assert (plan.alpha, plan.k, plan.logits_column, plan.redact) == (0.2, 3, "logits", True)
    assert (plan.require, plan.slice_column) == ((RULE, "recall[a]>=50%"), ("channel",))
    assert plan.given == {"k", "require"}


def test_a_flag_cannot_change_a_frozen_value_even_to_the_default(baseline):
    with refused("frozen_setting") as caught:
        resolve(make_settings({"alpha": 0.1}), baseline=baseline)
    assert (caught.value.values["setting"], caught.value.values["frozen"]) == ("alpha", 0.2)


def test_a_successor_keeps_the_controls_that_are_not_given(baseline):
    kept = resolve(make_settings({}), old=baseline)
    assert (kept.alpha, kept.redact, kept.require, kept.k, kept.given) == (0.2, True, (RULE,), 10, set())
    own = resolve(make_settings({"alpha": 0.1, "redact": False}), old=baseline)
    assert (own.alpha, own.redact) == (0.1, False)


def test_redaction_numbers_the_rows_if_their_ids_are_their_texts(baseline):
    data = table().with_columns(id="text")
    assert resolve(make_settings({}), data, baseline).id_column == ""
    assert resolve(make_settings({"redact": False}), data, baseline).id_column is None


def test_a_change_is_validated_and_leaves_the_rest_alone():
    rows = table(10)
    plan = resolve(make_settings({"calibration": rows})).changed(device="CUDA:1")
    assert (plan.device, plan.predictors, plan.given) == ("cuda:1", ("knn", "entmax"), {"calibration"})
    assert plan.calibration is rows and plan.changed(reference=rows).reference is rows
    with pytest.raises(ValidationError):
        plan.changed(alpha=2)


@pytest.mark.parametrize("command", [auditor.calibrate, auditor.audit])
def test_a_rules_column_is_not_taken_for_labels_when_the_task_is_recognised(here, command):
    """Independent scores on rows with one label each could be either task, so the user has to say."""
    rows = table()
    scores = {f"p_{name}": expit(rows["logits"].to_numpy()[:, index] - 2) for index, name in enumerate("abc")}
    rows = rows.drop("logits").rename({"channel": "category"}).with_columns(**scores)
    with refused("single_or_multi_label"):
        command(rows, logits_column="p_*", classes="a,b,c", require="accuracy>=60% by category")
