"""Robustness tests with tiny real models, in every command that takes a rule. The texts are model-written."""

import os
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from junitparser import JUnitXml
from scipy.special import expit, softmax
from scipy.stats import binomtest

import auditor
from auditor.commands.verify.perturbed import perturbed_differences
from auditor.core.messages import InputError
from support.audits import Page, pdf_pages
from support.tickets import tickets
from support.tiny_models import tiny_checkpoint, trained_checkpoint
from support.worlds import clean, command

RULES = ["stability[typos]>=99.9%", "stability[case]>=90%"]
CLASSES = ["film", "money", "post"]
slow = pytest.mark.slow


def month(seed, rows=240):
    """Short and distinct texts, in which one typo can hide the topic."""
    start, channel = pl.col("text").str.extract(r"^\w+ \w+ \w+", 0), pl.Series(np.resize(["web", "app"], rows))
    frame = tickets(rows, seed).with_row_index("id")
    return frame.with_columns(text=pl.format("{} {}", start, pl.col("id") + 1_000 * seed), channel=channel)


def logits_of(checkpoint, texts, pairs=None):
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    inputs = tokenizer(list(texts), None if pairs is None else list(pairs), padding=True, return_tensors="pt")
    with torch.no_grad():
        return AutoModelForSequenceClassification.from_pretrained(checkpoint)(**inputs).logits.numpy()


def perturbed(result):
    return pl.read_parquet(result.folder / "perturbed.parquet")


def by_kind(result):
    return {kind.kind: kind for kind in result.stability}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return trained_checkpoint(tmp_path_factory.mktemp("robust") / "model", *month(0, 600).select("text", "label"))


@pytest.fixture(scope="module")
def approved(model):
    options = {"require": RULES, "slice_column": "channel", "out": model.parent / "baseline"}
    return auditor.calibrate(month(1), reference=month(0), model=model, **options)


@pytest.fixture
def run(approved, here):
    def audit(data, out="audit", **options):
        return auditor.audit(data, **{"baseline": approved, "out": here / out, "no_pdf": True, **options})

    return audit


@slow
def test_the_figures_are_those_of_transformers_and_the_rules_are_judged(run, model):
    data = month(2)
    result = run(data, require="stability[typos]>=50% by channel", no_pdf=False)
    lines = perturbed(result).join(data.with_columns(pl.col("id").cast(pl.String)), on="id", suffix="_before")
    before, after = (np.array(CLASSES)[logits_of(model, lines[name]).argmax(1)] for name in ("text_before", "text"))
    assert (lines["predicted"] == after).all() and (lines["changed"] == (before != after)).all()
    assert (lines["text"] != lines["text_before"]).all() and lines["changed"].any()

    is_typo = (lines["kind"] == "typos").to_numpy()
    typos, figures = lines.filter(is_typo), by_kind(result)["typos"]
    stable = binomtest(int((~typos["changed"]).sum()), typos.height)
    assert (figures.rows, figures.estimate) == (240, pytest.approx(stable.statistic))
    assert (figures.low, figures.high) == pytest.approx(stable.proportion_ci())
    right = [(typos["label"] == predicted[is_typo]).mean() for predicted in (before, after)]
    assert [figures.accuracy.before, figures.accuracy.after] == pytest.approx(right)
    assert figures.coverage.before == pytest.approx(result.predictors[0].coverage)
    served = auditor.load(result.record.baseline.path).predict(typos.select("id", "text"))
    assert served["prediction_set"].equals(typos["prediction_set"])
    covered = [label in members for label, members in zip(typos["label"], served["prediction_set"], strict=True)]
    assert figures.coverage.after == pytest.approx(np.mean(covered))
    assert typos["caught"].filter(served["unfamiliar"] | (served["prediction_set"].list.len() != 1)).all()
    shares = [typos.filter(changed=changed)["caught"].mean() for changed in (True, False)]
    assert [figures.caught_changed, figures.caught_unchanged] == pytest.approx(shares)

    broken, met, *sliced = result.requirements
    assert (broken.status, met.status, result.verdict) == ("broken", "met", "fail")
    assert broken.estimate == figures.estimate and broken.at_approval == figures.at_approval < 1
    assert [rule.estimate for rule in sliced] == pytest.approx(
        [1 - typos.filter(channel=name)["changed"].mean() for name in ("app", "web")]
    )
    (story,) = [story for story in result.stories if "stability" in story.title]
    assert story.cause == "model" and "label" not in story.action and not story.review_rows
    cases = {
        case.name: case
        for suite in JUnitXml.fromfile(str(result.folder / "junit.xml"))
        for case in suite
        if case.classname == "requirement_broken"
    }
    assert cases[broken.name].is_failure and cases[met.name].is_passed
    assert (
        "Sign-off" in "".join(pdf_pages(result)[:2])
        and "\u200b" not in Page(result).text.partition("Original text")[2][:900]
    )
    assert auditor.verify(result.folder, data=data)


@slow
def test_verify_finds_other_figures_and_other_perturbed_rows(run, here):
    result = run(month(2), perturb_rows=100)
    lines, path, forged = perturbed(result), result.folder / "perturbed.parquet", here / "forged.parquet"
    flattered = [kind.model_copy(update={"estimate": 1.0}) for kind in result.stability]
    assert perturbed_differences(result, result, path, path) == ([], False)
    assert perturbed_differences(result.model_copy(update={"stability": flattered}), result, path, path)[0]
    for other in (lines.filter(~pl.col("changed")), lines.with_columns(changed=False)):
        other.write_parquet(forged)
        assert perturbed_differences(result, result, forged, path)[0]


@slow
def test_a_kind_that_changes_no_text_is_never_met_until_the_terms_fit(run, here):
    rule, data = ["", "stability[identity]>=0%"], month(2)
    result = run(data, require=rule)
    assert (by_kind(result)["identity"].rows, result.requirements[0].status) == (0, "undecided")
    assert [finding.severity for finding in result.findings if finding.check == "requirement_undecided"] == ["warn"]

    terms = here / "terms.csv"
    terms.write_text("card, film\n")
    result = run(data, require=rule, identity_terms=terms)
    assert by_kind(result)["identity"].rows == data["text"].str.contains("card|film").sum()
    assert result.requirements[0].status == "met" and auditor.verify(result.folder, data=data)
    terms.write_text("card, parcel\n")
    assert auditor.verify(result.folder, data=data).faults
    terms.unlink()
    assert auditor.verify(result.folder, data=data).headline == "INCOMPLETE"


@slow
def test_a_baseline_freezes_the_terms_of_its_rule_and_passes_them_on(model, here):
    Path("terms.csv").write_text("card, film\n")
    options = {"reference": month(0), "model": model, "out": "baseline"}
    auditor.calibrate(month(1), identity_terms="terms.csv", require="stability[identity]>=50%", **options)
    Path("terms.csv").write_text("card, parcel\n")
    auditor.calibrate(month(3), **options)
    result = auditor.audit(month(2), baseline="baseline", no_pdf=True)
    assert by_kind(result)["identity"].rows == month(2)["text"].str.contains("card|film").sum()
    assert result.requirements[0].at_approval is not None
    with pytest.raises(InputError) as refusal:
        auditor.audit(month(2), baseline="baseline", identity_terms="terms.csv")
    assert refusal.value.kind == "frozen_identity_terms"


@pytest.mark.parametrize("asked", [["--perturb"], ["--require", "stability[case]>=90%"]])
def test_without_a_model_the_refusal_is_one_line(baseline, here, asked):
    clean(60, 5).write_parquet("data.parquet")
    commands = [
        ["run", "data.parquet", "--baseline", str(baseline)],
        ["run", "data.parquet", "--logits-column", "logits"],
        ["run", "data.parquet"],
        ["calibrate", "--calibration", "data.parquet", "--logits-column", "logits"],
    ]
    for words in commands:
        done = command(*words, *asked)
        assert done.status == 2 and len(done.err.splitlines()) == 1 and "perturbed" in done.err
    assert os.listdir() == ["data.parquet"]


@slow
def test_logged_scores_leave_a_baselines_rule_unmeasured_whatever_earlier_runs_showed(model, here):
    options = {"no_pdf": True, "history": "history"}
    auditor.calibrate(month(1), reference=month(0), model=model, layer="softmax", require=RULES[1], out="baseline")
    first = auditor.audit(month(2), baseline="baseline", **options)
    logged = month(3).with_columns(logits=logits_of(model, month(3)["text"]))
    result = auditor.audit(logged, baseline="baseline", logits_column="logits", **options)
    assert (result.verdict, result.requirements[0].rows, result.stability) == ("warn", 0, [])
    with pytest.raises(InputError) as refusal:
        auditor.audit(logged, baseline="baseline", logits_column="logits", perturb=True)
    assert refusal.value.kind == "cannot_perturb"
    statement = auditor.pool([first.folder, result.folder], out="statement", no_pdf=True)
    assert (statement.verdict, statement.periods[1].cannot_give) == ("warn", [RULES[1]])


@slow
def test_a_history_and_a_statement_weigh_each_period_by_its_rows(run):
    options = {"history": "history", "perturb_rows": 200, "require": "stability[typos]>=50% by channel"}
    results = [
        run(month(seed, rows), f"m{seed}", period=f"2026-0{seed}", **options) for seed, rows in ((2, 200), (3, 600))
    ]
    expected = np.average([result.requirements[0].estimate for result in results], weights=[200, 600])
    assert results[1].requirements[0].pooled.estimate == pytest.approx(expected)
    statement = auditor.pool(["m2", "m3"], out="statement", require=["stability[obfuscation]>=10%"], no_pdf=True)
    assert (statement.requirements[0].estimate, statement.requirements[0].rows) == (pytest.approx(expected), 400)
    assert [rule.status for rule in statement.requirements] == ["broken", "met", "met", "met", "met"]
    assert "recheck" not in statement.next_step and auditor.verify("statement")

    unlabelled = run(month(4, 200).drop("label"), "m4", period="2026-04", **options)
    estimates = [result.requirements[0].estimate for result in (*results, unlabelled)]
    for folders, weights in ((["m2", "m3", "m4"], [200, 600, 200]), (["m4"], [0, 0, 200])):
        statement = auditor.pool(folders, out="statement", no_pdf=True)
        assert statement.requirements[0].estimate == pytest.approx(np.average(estimates, weights=weights))
    assert statement.accuracy is None and auditor.verify("statement")


@slow
def test_a_comparison_pairs_the_perturbed_rows(run, here):
    data, rule = month(2, 400), "stability[obfuscation]>=50%"
    augmented = perturbed(run(month(4, 900), "training")).join(month(4, 900).select(row="id", label="label"), on="row")
    candidate = trained_checkpoint(here / "candidate", augmented["text"], augmented["label"], steps=300)
    old = run(data, "old", require=["", rule])
    options = {"model": candidate, "reference": month(0), "calibration": month(1), "baseline": None}
    new = run(data.reverse(), "new", require=rule, **options)
    both = perturbed(old).filter(kind="obfuscation").join(perturbed(new), on=["id", "kind"])
    assert both.height == 400 and both["text"].equals(both["text_right"])
    lost, gained = (both.filter(changed=was, changed_right=not was).height for was in (False, True))
    assert binomtest(lost, lost + gained).pvalue < 0.01
    for folders, worse in ((("old", "new"), lost > gained), (("new", "old"), lost < gained)):
        comparison = auditor.compare(*folders, out="comparison", no_pdf=True)
        (change,) = comparison.requirements
        assert {change.lost, change.gained} == {lost, gained} and change.outcome == ("worse" if worse else "better")
    assert auditor.verify("comparison")


@slow
def test_a_sample_is_drawn_as_without_the_rule_and_its_labels_and_a_recheck_are_used(run, approved):
    data = month(2, 900)
    data.drop("label").write_parquet("data.parquet")
    for name, rules in (("with", []), ("without", [""])):
        auditor.sample(
            "data.parquet", baseline=approved, rows=150, require=[*rules, "precision[film]>=80%"], out=f"{name}.parquet"
        )
    sheet = pl.read_parquet("with.parquet")
    assert sheet.equals(pl.read_parquet("without.parquet"))

    def fill(name):
        labels = data.select(pl.col("id").cast(pl.String), "label")
        pl.read_parquet(name).drop("label").join(labels, on="id", maintain_order="left").write_parquet(name)
        return name

    unlabelled = run("data.parquet", perturb_rows=200)
    first = run("data.parquet", perturb_rows=200, labels=fill("with.parquet"))
    auditor.sample(first, rows=40, out="recheck.parquet")
    rechecked = run("data.parquet", perturb_rows=200, labels=["with.parquet", fill("recheck.parquet")])
    figures = [by_kind(result)["typos"] for result in (unlabelled, first, rechecked)]
    assert [(kind.rows, kind.labelled) for kind in figures] == [(200, 0), (200, 150), (200, 40)]
    assert len({kind.estimate for kind in figures}) == 1
    assert [kind.accuracy.before for kind in figures[1:]] == pytest.approx([first.accuracy, rechecked.accuracy])
    assert rechecked.requirements[0].fails and "recheck" not in rechecked.next_step


@slow
def test_a_file_that_is_a_weighted_sample_counts_by_weight(run):
    data = month(2).with_columns(weight=pl.when(pl.col("label") == "film").then(9.0).otherwise(1.0))
    result = run(data, weight_column="weight")
    typos = perturbed(result).filter(kind="typos")
    expected = np.average(~typos["changed"], weights=data["weight"][typos["row"]])
    assert by_kind(result)["typos"].estimate == pytest.approx(expected) != 1 - typos["changed"].mean()


@slow
@pytest.mark.parametrize("multi_label", [False, True])
def test_pairs_and_thresholds_in_cross_validation(here, multi_label):
    config = {"problem_type": "multi_label_classification"} if multi_label else {}
    model = tiny_checkpoint(here / "model", classes=("no", "yes"), **config)
    texts, pairs = tickets(120, 1)["text"], tickets(120, 2)["text"]

    def probabilities(first, second):
        logits = logits_of(model, first, second)
        return expit(logits) if multi_label else softmax(logits, axis=1)

    def predicted(first, second):
        passes = probabilities(first, second) >= [0.5, threshold]
        lists = [[name for name, is_on in zip(("no", "yes"), row, strict=True) if is_on] for row in passes]
        return lists if multi_label else ["yes" if is_on else "no" for is_on in passes[:, 1]]

    threshold = round(float(np.median(probabilities(texts, pairs)[:, 1])), 4)
    data = pl.DataFrame({"text": texts, "text_pair": pairs, "label": predicted(texts, pairs)})
    result = auditor.audit(
        data, model=model, threshold=f"yes={threshold}", require="stability[typos]>=95%", perturb_rows=40, no_pdf=True
    )
    lines = perturbed(result)
    assert lines["predicted"].to_list() == predicted(lines["text"], lines["text_pair"])
    assert lines["changed"].equals(lines["predicted"] != data["label"][lines["row"]]) and lines["changed"].any()
    assert (result.mode, result.requirements[0].rows) == ("folds", 40) and auditor.verify(result.folder, data=data)


@slow
def test_redaction_keeps_every_form_of_the_texts_out(model, here, monkeypatch):
    shutil.copytree(os.environ["CONFIDE_AUDIT_CACHE"], "cache", ignore=shutil.ignore_patterns("rows"))
    monkeypatch.setenv("CONFIDE_AUDIT_CACHE", str(here / "cache"))
    reference, calibration, data = (month(seed).with_columns(pl.col("text") + " 80417352") for seed in range(3))
    auditor.calibrate(calibration, reference=reference, model=model, require=RULES, redact=True, out="baseline")
    result = auditor.audit(data, baseline="baseline", out="audit", no_pdf=True)
    assert "text" not in perturbed(result) and by_kind(result)["typos"].examples and not Path("cache/rows").exists()
    for path in filter(Path.is_file, [*Path("audit").rglob("*"), *Path("baseline").rglob("*")]):
        content = pl.read_parquet(path).write_json().encode() if path.suffix == ".parquet" else path.read_bytes()
        assert b"80417352" not in content, path
    assert auditor.verify("audit", data=data)
