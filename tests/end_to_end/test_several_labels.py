"""Audits of rows that may have several labels, against scikit-learn, transformers and brute force."""

import re

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.metrics import precision_recall_fscore_support

import auditor
from auditor.auditing.evidence.rows import read_evidence
from auditor.conformal.multilabel.scorer import fit_label_scorer
from auditor.core.records.rows import ABSENT, APPLIES, OPEN, Encoded
from auditor.core.settings import Method
from support.audits import Page, class_names, pdf_pages
from support.tiny_models import WORDS, in_torch, tiny_checkpoint
from support.worlds import TAGS, as_lists, as_table, checks, clean, command, refused, tagged

CUTS = np.array([0.15 if name == "threat" else 0.4 for name in TAGS])
LOGGED = {"logits_column": "scores", "classes": TAGS}


def answers(rows, cuts=CUTS):
    return rows["scores"].struct.unnest().to_numpy() >= cuts


def figures(result):
    own = {each.label: each for each in result.classes}
    return np.array([[getattr(own[name], metric) for name in TAGS] for metric in ("precision", "recall", "f1")])


def table_of(result):
    return pl.read_parquet(result.folder / "rows.parquet")


@pytest.mark.parametrize("weighted", [False, True])
def test_the_figures_equal_scikit_learns(audit_tags, weighted):
    rows = tagged(900, 3).with_columns(w=pl.int_range(pl.len()) % 3 + 1.0)
    rules = ["precision>=50%", "recall>=99%", "f1>=50% by channel", "false_positive_rate[spam]<=20%"]
    result = audit_tags(rows, require=rules, weight_column="w" if weighted else None)
    truth, given, weights = as_table(rows["labels"]), answers(rows), rows["w"].to_numpy() ** weighted
    by_label, micro = (
        precision_recall_fscore_support(truth, given, sample_weight=weights, average=each)[:3]
        for each in (None, "micro")
    )
    assert figures(result) == pytest.approx(np.array(by_label))
    assert tuple(dict(result.micro).values()) == pytest.approx(micro)
    assert result.accuracy == pytest.approx(np.average((truth == given).all(axis=1), weights=weights))
    precision, recall, _, _, false_alarms, *_ = result.requirements
    assert (precision.estimate, recall.estimate) == pytest.approx(micro[:2])
    assert (precision.status, recall.status, result.verdict) == ("met", "broken", "fail")
    assert false_alarms.estimate == pytest.approx(np.average(given[~truth[:, 2], 2], weights=weights[~truth[:, 2]]))
    assert result.thresholds == dict(zip(TAGS, CUTS, strict=True))
    assert (as_table(table_of(result)["predicted"]) == given).all()


def test_an_open_label_is_left_out_of_its_own_figures_alone(audit_tags):
    rows = tagged(900, 3)
    truth, given, asked = as_table(rows["labels"]), answers(rows), np.arange(900) % 3 > 0
    marks = pl.DataFrame(truth, TAGS).with_columns(spam=pl.when(pl.Series(asked)).then("spam")).to_struct()
    result = audit_tags(rows.with_columns(labels=marks), require="false_positive_rate[spam]<=20%")
    expected = np.array(precision_recall_fscore_support(truth, given)[:3])
    expected[:, 2] = precision_recall_fscore_support(truth[asked, 2], given[asked, 2], average="binary")[:3]
    assert figures(result) == pytest.approx(expected)
    assert result.requirements[0].estimate == pytest.approx(given[asked & ~truth[:, 2], 2].mean())
    given[~asked, 2] = truth[~asked, 2]
    assert result.accuracy == pytest.approx((truth == given).all(axis=1).mean())


@pytest.mark.slow
def test_a_label_that_turns_invisible_fails_alone_and_leads_the_report(audit_tags):
    assert audit_tags(tagged(1500, 3), "clean").verdict == "pass"
    result = audit_tags(tagged(1500, 3, invisible=0.4), no_pdf=False, require="recall[*]>=60%")
    assert {finding[1:] for finding in checks(result, "fail")} - {()} == {("hate",)}
    first, second, *_ = pdf_pages(result)
    assert "hate" in first.partition("Key figures")[0]
    assert re.findall("|".join(TAGS), (first + second).partition("with the lowest recall")[2])[0] == "hate"
    assert "Signature" in first + second
    queue = [row for row in read_evidence(result.folder) if row.group == result.stories[0].title]
    assert np.mean(["hate" in f"{row.label} {row.suggested_label}" for row in queue]) > 0.5
    for row in read_evidence(result.folder):
        assert (row.predicted == "none") == ("The model predicts no label" in row.reason)


@pytest.mark.slow
def test_with_many_labels_and_rules_the_signed_part_keeps_to_two_pages(tmp_path):
    world = {"names": class_names(40), "shares": np.full(40, 0.06)}
    worse = tagged(1200, 3, apart=1.5, **world)
    options = {"logits_column": "scores", "require": ["recall[*]>=60%", "f1>=60% by channel"], "max_error": 0.3}
    result = auditor.audit(worse, calibration=tagged(1600, 2, **world), out=tmp_path, **options)
    pages = pdf_pages(result)
    assert result.verdict == "fail" and "Key figures" in pages[0] and "Signature" in pages[0] + pages[1]
    assert all(name in Page(result).text.partition("Appendix 1")[2] for name in world["names"])


@pytest.mark.slow
def test_each_label_keeps_its_coverage_and_a_rare_one_is_always_on_the_shortlist(tmp_path):
    shares = np.array([0.3, 0.2, 0.1, 0.1, 0.001])
    trusted = {"calibration": tagged(3000, 2, shares=shares), "reference": tagged(500, 1, shares=shares)}
    result = auditor.audit(tagged(6000, 3, shares=shares), **trusted, **LOGGED, out=tmp_path, no_pdf=True)
    rows = table_of(result)
    truth, sets = as_table(rows["label"]), as_table(rows["prediction_set"])
    assert [each.coverage for each in result.predictors[0].classes] == pytest.approx(
        (truth & sets).sum(0) / truth.sum(0)
    )
    assert {each.name for each in result.predictors} == {"consensus", "knn", "entmax"}
    assert all(abs(own.coverage - 0.9) < 0.05 for each in result.predictors for own in each.classes[:4])
    assert sets[:, 4].all() and result.classes[4].group == "untestable" and result.verdict == "pass"


def test_a_new_label_is_a_finding_and_is_withheld_if_it_could_be_a_text(audit_tags):
    extra = pl.Series([["doxxing"]] * 30 + [["secret words"]] + [[]] * 569)
    result = audit_tags(tagged(600, 3).with_columns(pl.col("labels").list.concat(extra)), redact=True)
    assert ("unknown_labels", "doxxing", "(withheld label 1)") in checks(result) and result.counts.unknown == 31
    assert "secret" not in Page(result).source + str(table_of(result)["label"].to_list())


def test_missing_and_extra_labels_head_the_queue(audit_tags):
    rows = tagged(1000, 3)
    truth = as_table(rows["labels"])
    truth[:30, 0] ^= True
    result = audit_tags(rows.with_columns(labels=as_lists(truth)))
    top = table_of(result).sort("label_error_score", descending=True).head(20)
    assert (top["row"] < 30).mean() > 0.6
    row = next(each for each in read_evidence(result.folder) if each.row < 30 and each.kind == "suspect_label")
    assert f"Looks {'extra' if truth[row.row, 0] else 'missing'}: hate" in row.reason
    assert [["hate" in each.label for each in side] for side in (row.neighbours_for, row.neighbours_against)] == [
        [True] * 3,
        [False] * 3,
    ]


def test_blanks_in_place_of_none_are_noticed(audit_tags, tmp_path):
    rows = tagged(900, 3).with_columns(pl.when(pl.col("labels").list.len() > 0).then("labels"))
    result = audit_tags(rows)
    assert (result.verdict, result.micro.precision) == ("inconclusive", None) and '"none"' in result.next_step
    with refused("blank_means_no_label"):
        auditor.calibrate(rows, out=tmp_path / "b", **LOGGED)


def test_scores_that_say_nothing_and_labels_that_copy_the_model_give_no_pass(audit_tags, tmp_path):
    rows = tagged(900, 3)
    assert checks(audit_tags(rows.with_columns(labels=as_lists(answers(rows))))) == {("too_good",)}
    random = auditor.audit(
        tagged(900, 3, apart=0.01), calibration=tagged(2000, 2, apart=0.01), **LOGGED, out=tmp_path / "r", no_pdf=True
    )
    assert random.verdict == "inconclusive" and ("uninformative",) in checks(random)


def test_logged_lists_are_judged_in_place_of_the_models_own(audit_tags):
    rows = tagged(900, 3)
    served = answers(rows, np.where(np.array(TAGS) == "spam", 0.95, CUTS))
    logged = as_lists(served).list.join("|").replace("", None)
    result = audit_tags(rows.with_columns(served=logged), prediction_column="served")
    assert figures(result) == pytest.approx(
        np.array(precision_recall_fscore_support(as_table(rows["labels"]), served)[:3])
    )
    assert ("predictions_differ",) in checks(result)
    assert (as_table(table_of(result)["logged_prediction"]) == served).all()


@pytest.mark.slow
def test_auto_keeps_each_rule_and_names_the_label_that_it_cannot_serve(tmp_path):
    shares = np.array([0.3, 0.2, 0.1, 0.1, 0.003])
    options = {"threshold": ["auto", "threat=0.3"], "require": "precision[*]>=85%", **LOGGED}
    result = auditor.audit(
        tagged(9000, 3, shares=shares), calibration=tagged(4000, 2, shares=shares), **options, out=tmp_path, no_pdf=True
    )
    assert all(0.85 <= each.precision < 0.97 for each in result.classes[:3])
    assert (result.thresholds["threat"], result.thresholds[TAGS[4]]) == (0.3, 0.5)
    assert len(result.cautions) == 1 and TAGS[4] in result.cautions[0]


@pytest.mark.slow
def test_auto_sets_one_cut_for_a_rule_over_all_labels(tmp_path):
    options = {"threshold": "auto", "require": "recall>=95%", **LOGGED}
    result = auditor.audit(tagged(4000, 3), calibration=tagged(4000, 2), **options, out=tmp_path, no_pdf=True)
    assert len(set(result.thresholds.values())) == 1 and 0.95 <= result.micro.recall < 0.99


@pytest.mark.slow
def test_a_guard_keeps_a_labels_rows_from_passing_unseen(tmp_path):
    options = {"max_error": 0.2, "require": "automation_miss[hate]<=4%", **LOGGED}
    result = auditor.audit(tagged(6000, 3), calibration=tagged(6000, 2), **options, out=tmp_path, no_pdf=True)
    rows = table_of(result).filter(pl.col("label").list.contains("hate"))
    unseen = (rows["automate"] & ~rows["predicted"].list.contains("hate")).mean()
    assert (
        result.requirements[0].estimate == pytest.approx(unseen) and 0 < unseen < 0.04 and result.automation.share > 0.5
    )


@pytest.mark.parametrize(("size", "k"), [(300, 5), (12, 10)])
def test_the_distances_equal_brute_force(size, k):
    rng = np.random.default_rng(size)
    truth = rng.choice([APPLIES, ABSENT, OPEN], (size, 6), p=[0.25, 0.72, 0.03]).astype(np.int8)
    truth[:, 0] = np.where(np.arange(size) < 3, ABSENT, APPLIES)
    truth[size // 2 :, 1:] = ABSENT
    reference, queries = (rng.normal(size=(rows, 6)).astype(np.float32) for rows in (size, 40))
    neighbours = fit_label_scorer(Encoded(reference), truth, Method(layer="softmax", k=k), "cpu").neighbours
    found, every = neighbours.distances(queries.astype(float), k), np.linalg.norm(queries[:, None] - reference, axis=2)
    for side, answer in ((found.same_class, APPLIES), (found.other_class, ABSENT)):
        for label in np.flatnonzero((truth == answer).any(axis=0)):
            assert side[:, label] == pytest.approx(
                np.sort(every[:, truth[:, label] == answer])[:, :k].mean(axis=1), rel=1e-4
            )
    assert found.novelty == pytest.approx(np.sort(every)[:, :k].mean(axis=1), rel=1e-4)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tiny_checkpoint(tmp_path_factory.mktemp("tagger"), classes=TAGS, problem_type="multi_label_classification")
    texts = [" ".join(words) for words in np.random.default_rng(0).choice(WORDS, (300, 6))]
    return folder, texts, expit(in_torch(folder, texts)[0])


def test_a_multi_label_checkpoint_answers_as_transformers_does(checkpoint, tmp_path):
    folder, texts, chances = checkpoint
    cuts = np.quantile(chances, 0.7, axis=0).round(3).tolist()
    rows = pl.DataFrame({"text": texts, "labels": as_lists(chances > np.quantile(chances, 0.6, axis=0))})
    baseline = auditor.calibrate(
        rows[:200], model=folder, threshold=dict(zip(TAGS, cuts, strict=True)), out=tmp_path / "b"
    )
    assert (as_table(auditor.load(baseline).predict(texts[200:])["predicted"]) == (chances[200:] >= cuts)).all()


def test_with_one_label_in_every_row_it_may_be_audited_by_its_best_class_and_says_so(checkpoint, tmp_path):
    folder, texts, chances = checkpoint
    rows = pl.DataFrame({"text": texts, "label": np.array(TAGS)[chances.argmax(axis=1)]})
    options = {"model": folder, "multi_label": False, "out": tmp_path, "no_pdf": True}
    result = auditor.audit(rows[250:], calibration=rows[:250], **options)
    assert not result.multi_label and "audited on its highest-scoring class" in result.cautions[0]
    assert table_of(result)["predicted"].equals(rows["label"][250:])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("tune --out t --calibration rows.parquet --logits-column scores", "`tune` supports only single-label data"),
        ("run rows.parquet --multi-label", "needs a score for each label"),
        ("run rows.parquet --logits-column scores --predictors raps", "--predictors raps does not support"),
        ("run rows.parquet --logits-column scores --threshold treat=0.2", 'Did you mean "threat"'),
        ("run rows.parquet --logits-column scores --threshold 0.2 --threshold 0.3", "all labels two values"),
        ("run rows.parquet --logits-column scores --no-multi-label", "give --multi-label"),
    ],
)
def test_what_cannot_apply_is_refused_in_one_line(here, arguments, cause):
    tagged(300, 3).write_parquet("rows.parquet")
    done = command(*arguments.split())
    assert done.status == 2 and cause in done.err.splitlines()[-1]


def test_a_rule_over_all_labels_is_refused_for_one_label_a_row(audit):
    with refused("micro_rule_on_single_label") as caught:
        audit(clean(100, 3), require="recall>=70%")
    caught.match(r'Did you mean "recall\[\*\]>=70%"')
