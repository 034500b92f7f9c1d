"""`pool` adds audits up to one statement."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from scipy.stats import beta
from sklearn.metrics import precision_recall_fscore_support

import auditor
from auditor.report.statement import StatementSummary
from support.audits import Page, pdf_pages
from support.worlds import CLASSES, FRAUD, LOGGED, clean, command, payments, refused, swapped, tagged

RULE = "accuracy>=93.5%"
MONTHS = {"2026-01": clean(150, 11), "2026-02": clean(900, 12), "2026-03": clean(650, 13)}


def right(rows):
    return rows["label"] == pl.Series(CLASSES).gather(rows["logits"].to_numpy().argmax(axis=1))


@pytest.fixture(scope="module")
def quarter(baseline, tmp_path_factory):
    folder = tmp_path_factory.mktemp("quarter")
    options = {"baseline": baseline, "require": RULE, "slice_column": "channel", "no_pdf": True}
    return [auditor.audit(rows, period=name, out=folder / name, **options).folder for name, rows in MONTHS.items()]


@pytest.fixture
def pool(here):
    return lambda audits, **options: auditor.pool(audits, **{"no_pdf": True, **options})


def test_three_months_prove_what_one_cannot(quarter, pool):
    rows = pl.concat(MONTHS.values())
    statement, hits = pool(reversed(quarter), no_pdf=False), right(rows).sum()
    (requirement,) = statement.requirements
    assert (pool(quarter[:1], out="one").verdict, statement.verdict) == ("inconclusive", "pass")
    assert [each.period for each in statement.periods] == list(MONTHS)
    assert (requirement.estimate, requirement.rows) == (pytest.approx(hits / 1700), 1700)
    assert requirement.low == pytest.approx(beta.ppf(0.05, hits, 1700 - hits + 1))
    pages = pdf_pages(statement)
    assert "Signature" in " ".join(pages[:2]) and statement.summary in pages[0]


def test_the_figures_are_a_tidy_table_by_period_class_and_slice(quarter, pool):
    figures = pl.read_csv(pool(quarter).folder / "figures.csv")
    for period, rows in (MONTHS | {"(all)": pl.concat(MONTHS.values())}).items():
        own = rows.filter(label="cards", channel="app")
        (line,) = figures.filter(period=period, slice_value="app", metric="recall", **{"class": "cards"}).to_dicts()
        assert (line["estimate"], line["labels"]) == (pytest.approx(right(own).mean(), abs=1e-6), own.height)
        assert line["low"] < line["estimate"] <= line["high"]


@pytest.mark.parametrize(("rule", "status"), [("recall[*]>=80%", 0), ("accuracy>=99%", 1), ("accuracy>=95%", 4)])
def test_an_added_rule_is_judged_too_and_verify_recomputes_it(quarter, here, rule, status):
    assert command("pool", *quarter, "--require", rule, "--out", "q1", "--no-pdf").status == status
    assert command("verify", "q1").out.startswith("VERIFIED")
    statement = json.loads(Path("q1/statement.json").read_text())
    assert {each["rule"] for each in statement["requirements"]} == {RULE, rule}
    Path("q1/figures.csv").write_text("period\n")
    assert command("verify", "q1").status == 1


@pytest.mark.slow
def test_a_broken_month_is_not_hidden_by_the_others(audit, pool):
    good = audit(clean(9000, 21), out="good", require="accuracy>=88%", period="2026-01")
    bad = audit(swapped(400, 22), out="bad", require="accuracy>=88%", period="2026-02")
    statement = pool([good, bad])
    assert (statement.requirements[0].status, statement.verdict) == ("met", "warn")
    assert "broken in 2026-02" in statement.summary


@pytest.mark.slow
def test_a_partly_labelled_month_weighs_as_its_rows_do(audit, pool):
    large, small = swapped(4000, 21), clean(400, 22)
    partly = large.with_columns(label=pl.when(pl.int_range(pl.len()) < 400).then("label"))
    statement = pool([audit(partly, out="large"), audit(small, out="small")], require=RULE)
    assert statement.accuracy.estimate == pytest.approx((10 * right(large[:400]).sum() + right(small).sum()) / 4400)


def test_gaps_and_a_renewal_are_listed(quarter, audit, pool):
    renewed = auditor.calibrate(clean(900, 5), out="renewed", **LOGGED)
    may = audit(clean(600, 15), out="may", baseline=renewed, period="2026-05")
    june = audit(clean(600, 16).drop("label"), out="june", period="2026-06")
    statement = pool([*quarter, may, june], require="recall[cards]>=50% by channel")
    assert (statement.verdict, statement.rows) == ("warn", 2300)
    assert statement.gaps == [
        "2026-06 is left out, since it has no labels.",
        "There is no audit of 2026-04.",
        "The rule recall[cards]>=50% by channel cannot be measured on 2026-05.",
    ]
    assert "The baseline changed with 2026-05" in Page(statement).text
    assert [period.replaced for period in statement.periods] == [None, None, None, [], None]
    assert [period.missing_before for period in statement.periods] == [[], [], [], ["2026-04"], []]


def test_the_pooled_figures_of_each_class_are_those_of_all_rows_together(quarter, pool):
    statement = pool(quarter, require=["false_positive_rate[cards]<=5%", "automation_share>=1%"])
    rows = pl.concat(pl.read_parquet(folder / "rows.parquet") for folder in quarter)
    expected = precision_recall_fscore_support(rows["label"], rows["predicted"], labels=CLASSES)
    for figures, precision, recall, f1, support in zip(statement.class_figures, *expected, strict=True):
        covered = rows.filter(label=figures.label)["prediction_set"].list.contains(figures.label).sum()
        measured = [each.estimate for each in (figures.precision, figures.recall, figures.f1, figures.coverage)]
        assert measured == pytest.approx([precision, recall, f1, covered / support])
        assert (figures.coverage.rows, figures.coverage.low) == (
            support,
            pytest.approx(beta.ppf(0.05, covered, support - covered + 1)),
        )
    assert statement.figures["macro_f1"].estimate == pytest.approx(expected[2].mean())
    assert statement.figures["mean_set_size"].estimate == pytest.approx(rows["prediction_set"].list.len().mean())
    assert statement.trend_rows[statement.requirements[0].name] == [month.height for month in MONTHS.values()]
    metrics = set(pl.read_csv(statement.folder / "figures.csv")["metric"])  # no audit here automates
    assert metrics == {"accuracy", "coverage", "precision", "recall", "f1", "false_positive_rate"}


@pytest.mark.slow
def test_figures_csv_has_the_figure_of_every_requirement(audit_tags, pool):
    partly = tagged(900, 4).with_columns(pl.when(pl.int_range(pl.len()) < 300).then("labels"))
    audits = [audit_tags(rows, str(at), slice_column="channel") for at, rows in enumerate([tagged(400, 3), partly])]
    rules = ["f1>=50%", "recall>=50% by channel", "automation_share>=10%", "automation_miss[spam]<=30%"]
    statement = pool(audits, require=rules)
    lines = pl.read_csv(statement.folder / "figures.csv").filter(period="(all)")
    estimates = {line[:3]: line[3] for line in lines.select("metric", "class", "slice_value", "estimate").rows()}
    for each in statement.requirements:
        key = each.metric, each.label, each.slice and each.slice.removeprefix("channel=")
        assert estimates[key] == pytest.approx(each.estimate, abs=1e-6)
    assert statement.figures["automation_share"].estimate == pytest.approx(estimates["automation_share", None, None])


@pytest.mark.slow
def test_the_rule_on_automation_alone_does_not_endorse_the_model(audit_tags, here):
    audit_tags(tagged(400, 3))
    statement = auditor.pool("audit", no_pdf=True)
    assert [requirement.metric for requirement in statement.requirements] == ["automation_error"]
    passed = statement.model_copy(update={"verdict": "pass", "reasons": []})
    assert "does not say that the model is good enough" in StatementSummary(passed).banner.consequence


@pytest.mark.slow
def test_more_periods_are_forecast_only_if_the_recent_ones_keep_the_limit(audit, pool):
    def month(seed, wrong):
        rows = clean(600, seed)
        rows = rows.filter(right(rows))[:500]
        other = pl.col("label").replace(dict(zip(CLASSES, CLASSES[1:] + CLASSES[:1], strict=True)))
        return rows.with_columns(label=pl.when(pl.int_range(pl.len()) < wrong).then(other).otherwise("label"))

    def forecast(*wrong):
        audits = [audit(month(30 + at, rows), out=f"m{at}", period=f"2026-0{at + 1}") for at, rows in enumerate(wrong)]
        statement = pool(audits, require="accuracy>=90%")
        (requirement,) = statement.requirements
        assert (requirement.status, requirement.estimate) == ("undecided", pytest.approx(0.914))
        return requirement.periods_needed, statement.reasons[0]

    periods, reason = forecast(56, 30)
    assert periods and reason.action.startswith("Pool more periods.")  # every row has a label already
    periods, reason = forecast(30, 56)
    assert periods is None and "In 2026-02 it is 88.8%" in reason.detail and "Pool more" not in reason.action


@pytest.mark.slow
def test_a_failed_audit_is_described_by_its_findings_titles_unless_the_statement_is_redacted(audit, pool):
    failed = audit(swapped(400, 22), out="failed", period="2026-01")
    titles = [story.title for story in failed.stories if story.severity == "fail"]
    statement = pool([failed])
    assert statement.periods[0].failures == titles and titles[0] in statement.summary
    redacted = pool([failed, audit(clean(300, 23), out="redacted", period="2026-02", redact=True)])
    checks = {finding.check for finding in failed.findings if finding.severity == "fail"}
    assert {name.lower().replace(" ", "_") for name in redacted.periods[0].failures} == checks


def test_an_audit_that_is_given_twice_counts_once(quarter, pool):
    shutil.copytree(quarter[0], "copy")
    statement = pool([*quarter, "copy"])
    assert (statement.rows, len(statement.periods)) == (1700, 3) and "count once" in statement.notes[0]


@pytest.mark.parametrize("dropped", [[], ["id"]])
def test_audits_that_share_rows_are_refused_by_name(audit, pool, dropped):
    rows = clean(900, 21).drop(dropped)
    with refused("shared_rows") as caught:
        pool([audit(rows[:500], out="first"), audit(rows[400:], out="second")])
    assert [folder.name for folder in caught.value.values.values()] == ["first", "second"]


def test_ids_that_start_again_and_texts_that_recur_are_no_shared_rows(audit, pool):
    common = clean(60, 20)
    months = [pl.concat([clean(500, seed), common]).sample(fraction=1, shuffle=True, seed=seed) for seed in (21, 22)]
    audits = [audit(rows.with_columns(id=pl.int_range(pl.len())), out=str(at)) for at, rows in enumerate(months)]
    assert pool(audits).rows == 1120


def test_an_altered_audit_and_one_of_other_classes_are_refused_by_name(quarter, pool):
    shutil.copytree(quarter[0], "altered")
    pl.read_parquet("altered/rows.parquet").with_columns(label="predicted").write_parquet("altered/rows.parquet")
    with refused("audit_file_changed") as caught:
        pool(["altered", *quarter[1:]])
    assert caught.value.values["path"] == Path("altered/rows.parquet")
    names = [name.upper() for name in CLASSES[:3]] + CLASSES[3:]
    rows = clean(600, 21).with_columns(pl.col("label").replace(CLASSES, names))
    other = auditor.audit(rows, out="other", no_pdf=True, **LOGGED | {"classes": names})
    with refused("different_classes"):
        pool([*quarter, other])
    assert not Path("statement").exists()


def test_redacted_audits_give_a_redacted_statement_and_users_text_is_no_formula(audit, pool):
    rows = clean(600, 21).with_columns(channel=pl.lit("=1+1"))
    statement = pool([audit(rows, redact=True, slice_column="channel", period="<b>May")], require=RULE)
    assert statement.redacted and "redacted" in Page(statement).text and "<b>May" in Page(statement).text
    assert not any(b"secret" in path.read_bytes() for path in statement.folder.iterdir())
    assert set(pl.read_csv(statement.folder / "figures.csv")["slice_value"].drop_nulls()) == {"'=1+1"}


def test_audits_of_both_earlier_releases_pool_without_their_data(pool):
    stored = Path(__file__).parents[1] / "stored"
    for folders in ([stored / "format-1/audit"], [stored / "format-2/audit", stored / "format-2/sampled"]):
        results = [json.loads((each / "result.json").read_text()) for each in folders]
        statement = pool(folders, require="accuracy>=10%")
        assert [each.accuracy.estimate for each in statement.periods] == pytest.approx(
            [each["accuracy"] for each in results]
        )
        assert statement.rows == sum(each["rows"] for each in results)


def test_the_rules_failure_and_redaction_of_a_repeat_hold(audit, pool):
    clean(900, 21).write_parquet("may.parquet")
    strict = audit("may.parquet", out="strict", require="accuracy>=99.5%", redact=True)
    lenient = audit("may.parquet", out="lenient", require="accuracy>=80%")
    statement = pool([strict, lenient])
    assert (statement.verdict, statement.rows, statement.redacted) == ("fail", 900, True)
    assert [each.verdict for each in statement.periods[0].repeats] == ["fail"]
    assert command("verify", "statement").status == 0


def test_a_failure_is_not_lost_by_auditing_again_under_a_milder_policy(audit, pool):
    swapped(900, 21).write_parquet("may.parquet")
    failed = audit("may.parquet", out="failed")
    milder = audit("may.parquet", out="milder", severity={each.check: "info" for each in failed.findings})
    assert (failed.verdict, milder.verdict) == ("fail", "pass")
    assert pool([failed, milder], require="accuracy>=60%").verdict == "warn"


def test_amended_labels_prove_nothing_and_an_inconclusive_audit_is_no_pass(quarter, audit, pool):
    rows = clean(900, 21)
    to_predictions = rows.filter(~right(rows))[:20].select("id", "logits")
    labels = pl.Series(CLASSES).gather(to_predictions["logits"].to_numpy().argmax(axis=1))
    amended = audit(rows, out="amended", labels=to_predictions.select("id", label=labels), period="2026-04")
    too_few = audit(rows, out="too_few", min_rows=1000, period="2026-04")
    assert [pool([*quarter, each]).verdict for each in (amended, too_few)] == ["inconclusive", "warn"]
    assert pool([*quarter, amended], require="accuracy>=99.5%").verdict == "fail"


@pytest.mark.parametrize(("shared", "period"), [(900, "2026-02"), (500, "2026-02"), (100, "2026-01")])
@pytest.mark.parametrize("dropped", [["id"], ["id", "text"]])
def test_rows_that_were_reordered_and_lost_their_ids_are_still_known(audit, pool, shared, period, dropped):
    rows = clean(900, 21)
    again = pl.concat([rows[:shared], clean(900, 22)[shared:]]).sample(fraction=1, shuffle=True, seed=1)
    first = audit(rows.drop(dropped[1:]), out="first", period="2026-01")
    with refused("shared_rows"):
        pool([first, audit(again.drop(dropped), out="second", period=period)])


@pytest.mark.slow
@pytest.mark.parametrize("digits", [2, 3, 4])
def test_scores_that_are_equal_by_chance_are_no_shared_rows(pool, digits):
    def month(seed):
        return payments(1500, seed, 0.3).select("label", pl.col("score").round(digits))

    baseline = auditor.calibrate(month(1), **FRAUD)
    audits = [auditor.audit(month(seed), baseline=baseline, no_pdf=True, period="2026-01") for seed in (2, 3)]
    assert pool(audits).rows == 3000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "missing"),
    [(("2026-01", "2026-03"), "2026-02"), (("log_202512", "log_202602"), "2026-01"), (("may", "july"), "June")],
)
def test_a_gap_between_files_is_found_by_their_names_and_a_pattern_is_expanded(audit, pool, names, missing):
    for seed, name in enumerate(names):
        clean(600, 21 + seed).write_parquet(f"{name}.parquet")
        audit(f"{name}.parquet", out=f"audits/{name}", require="accuracy>=80%")
    statement = pool("audits/*")
    assert (statement.verdict, statement.gaps) == ("warn", [f"There is no audit of {missing}."])


@pytest.mark.slow
def test_a_redacted_statement_withholds_the_slices_that_only_a_plain_audit_has(audit, pool):
    rule = "accuracy>=50% by channel"
    shifted = clean(600, 22).with_columns(channel=pl.when(pl.int_range(pl.len()) < 3).then("text").otherwise("channel"))
    audits = [audit(clean(600, 21), out="one", redact=True, require=rule), audit(shifted, out="other", require=rule)]
    statement = pool(audits)
    assert not any(b"secret" in path.read_bytes() for path in statement.folder.iterdir())
    assert len(statement.requirements) == 6 and "channel=web" in {each.slice for each in statement.requirements}
