"""What the verdict and its findings say must fit what was found."""

import re
from functools import partial

import numpy as np
import polars as pl
import pytest
from junitparser import JUnitXml
from scipy import stats

import auditor
from support.judgements import finding_of, judged, kinds
from support.tickets import tickets
from support.tiny_models import tiny_checkpoint
from support.worlds import CENTRES, CLASSES, LOGGED, checks, clean, draw, off_topic, swapped, table, tagged

ROW = pl.int_range(pl.len())


@pytest.fixture(scope="module")
def label_audit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    encoder = tiny_checkpoint(folder / "encoder", head=False)
    return partial(auditor.audit, encoder=encoder, out=folder / "audit", no_pdf=True)


def test_a_failing_groups_title_starts_with_what_failed(audit):
    result = audit(off_topic(1200, 3))
    assert {check for check, *_ in checks(result, "fail")} == {"coverage_dropped"}
    assert result.stories[0].title == "Coverage has dropped; more rows are out-of-distribution"
    assert result.summary.startswith(result.stories[0].title)


def test_each_failure_has_its_own_action_in_the_next_step(audit):
    result, groups = judged(audit, swapped(900, 3), require=["recall[cards]>=80%", "recall[login]>=99.9%"])
    assert [group.attribution.kind for group in groups] == ["labels_swapped", "missed_at_approval"]
    assert result.next_step == " ".join(story.action for story in result.stories[:2])


def test_a_class_that_the_model_gets_right_is_blamed_on_the_predictor(here):
    def spread_out(seed):
        """One class's embeddings are far apart, and the logits get all its rows right."""
        labels, vectors = draw(900, seed)
        rows = table(labels, vectors + 3 * CENTRES[labels] * (labels == 5)[:, None], f"spread{seed}")
        vectors[labels == 5] += 2 * np.random.default_rng(seed).normal(size=((labels == 5).sum(), 12))
        return rows.with_columns(embedding=vectors)

    result, groups = judged(auditor.audit, spread_out(3), no_pdf=True, **LOGGED)
    assert (result.classes[5].recall, kinds(groups), groups[0].classes) == (1, ["marginal_sets"], ["other"])
    assert "classwise" in result.next_step
    later = auditor.audit(spread_out(3), reference=clean(600, 1), calibration=clean(900, 2), no_pdf=True, **LOGGED)
    about_class = [story for story in later.stories if "other" in story.classes]
    assert about_class and not any(re.search("label|retrain", story.action, re.I) for story in about_class)


def test_a_pass_without_requirements_does_not_endorse_the_model(audit):
    plain = audit(clean(600, 3, mix=[0.5, 0.1, 0.1, 0.1, 0.1, 0.1]))
    assert plain.verdict == "pass" and "no change since calibration" in plain.summary
    assert "--require" in plain.next_step and "in use" not in plain.summary + plain.next_step
    assert [story.action for story in plain.stories] == [""]


def test_a_broken_rule_that_does_not_count_is_not_called_undecided(audit):
    result = audit(clean(600, 4), require="accuracy>=0.99", severity={"requirement_broken": "info"})
    assert result.verdict == "pass" and "broken" in result.next_step and "decide" not in result.next_step


def test_a_shift_in_the_logged_predictions_alone_is_blamed_on_production(audit):
    rows = clean(600, 3).drop("label")
    own = pl.Series(CLASSES).gather(rows["logits"].to_numpy().argmax(axis=1))
    served = pl.when(ROW < 150).then(pl.lit("cards")).otherwise(own)
    _, (group,) = judged(audit, rows.with_columns(served=served), prediction_column="served")
    assert [member.check.name for member in group.members] == ["predictions_differ", "predictions_shifted"]


def test_an_undecided_rule_is_skipped_in_junit(audit):
    result = audit(clean(600, 4), require=["accuracy>=0.9", "accuracy>=0.95", "accuracy>=0.99"])
    assert [each.status for each in result.requirements] == ["met", "undecided", "broken"]
    (suite,) = JUnitXml.fromfile(str(result.folder / "junit.xml"))
    for check, broken in (("requirement_broken", ["Failure"]), ("requirement_undecided", [])):
        outcomes = [[type(each).__name__ for each in case.result] for case in suite if case.classname == check]
        assert outcomes == [[], ["Skipped"], broken]


def test_the_blind_spot_counts_the_classes_that_are_untestable(audit):
    result = audit(clean(300, 3, mix=[0.32, 0.32, 0.33, 0.01, 0.01, 0.01]).filter(ROW.over("label") < 60))
    untestable = [each.label for each in result.classes if each.group == "untestable"]
    assert untestable == [each.label for each in result.classes if each.unnoticed_coverage is None] != []
    named = [name for name in CLASSES[:5] if name in result.blind_spot]
    assert f"{len(untestable)} of the 6 classes" in result.blind_spot or named == [
        n for n in untestable if n != "other"
    ]
    assert sum("few" in limit for limit in result.limits) == 1


@pytest.mark.slow
def test_a_label_audit_warns_of_many_suspect_labels_and_speaks_of_no_model(label_audit):
    result = label_audit(tickets(900, 3, wrong=135))
    suspects = pl.read_parquet(result.folder / "rows.parquet")["flags"].list.contains("suspect_label").sum()
    assert result.verdict == "warn" and result.summary.startswith(f"{suspects} of 900 labels are suspect.")
    assert {each.check for each in result.findings} == {"labels_suspect"} and "review sheet" in result.next_step
    (figure,) = result.findings[0].measurements
    expected = 2 * stats.binomtest(suspects, 900, 0.04, alternative="greater").pvalue
    assert (figure.estimate, figure.p_value) == (suspects / 900, pytest.approx(expected))
    story = result.stories[0]
    said = [result.summary, result.next_step, story.title, story.seen, story.why, *result.limits]
    assert not re.search("model|calibration|reference|coverage", " ".join(said), re.I)


@pytest.mark.slow
def test_a_label_audit_passes_clean_labels_and_names_a_noisy_class_or_slice(label_audit):
    assert label_audit(tickets(900, 3)).verdict == "pass"
    dumped = tickets(900, 3).with_columns(label=pl.when(ROW < 80).then(pl.lit("film")).otherwise("label"))
    assert checks(label_audit(dumped)) - {("labels_suspect",)} == {("labels_suspect", "film")}
    by_team = label_audit(tickets(900, 3, wrong=30).with_columns(team=ROW // 90), slice_column="team")
    assert [each.slice for each in by_team.findings] == ["team=0"]


def test_a_cross_validated_pass_counts_the_flagged_rows(here):
    result = auditor.audit(tagged(400, 3), logits_column="scores", no_pdf=True)
    (flag,) = (each for each in result.flags if each.name == "suspect_label")
    assert f"{flag.rows or 'None'} of 400 rows" in result.summary and "coverage" not in result.summary


def test_a_shortened_list_says_what_it_leaves_out(audit):
    rows = clean(600, 3).with_columns(label=pl.when(ROW < 110).then(pl.format("new{}", ROW)).otherwise("label"))
    result = audit(rows)
    assert finding_of(result, "unknown_labels").message.endswith(" and 104 more.")
    assert result.stories[0].title.endswith(" and 106 more")
