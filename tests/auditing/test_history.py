import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import auditor
from auditor.auditing.history.folder import append_entry, read_history
from auditor.auditing.history.series import RunIdentity
from auditor.checks.registry import check_context
from auditor.core.files import folder_hashes
from auditor.core.policy import Policy
from auditor.core.records.history import HistoryEntry
from auditor.core.records.result import Result
from auditor.stats.counts import Labelling
from support.worlds import LOGGED, checks, clean, command, draw, refused, swapped, table, tagged


@pytest.fixture
def week(audit, tmp_path):
    return lambda data, period=None, **options: audit(data, history=tmp_path / "history", period=period, **options)


def test_a_redacted_run_withholds_what_the_findings_that_it_resolves_quoted(week):
    row = pl.int_range(pl.len())
    burst = clean(1, 7).with_columns(text=pl.lit("Jo Bloggs timed out"))
    pasted = clean(400, 4).with_columns(label=pl.when(row == 0).then(pl.lit("Jo Bloggs wrote")).otherwise("label"))
    first = week(pl.concat([pasted, *[burst] * 400]), "W1")
    quoting = {finding.check for finding in first.findings if "Bloggs" in finding.message}
    later = week(clean(400, 6), "W2", out="later", redact=True)
    assert {finding.check for finding in later.history.resolved} >= quoting == {"repeated_rows", "unknown_labels"}
    assert not any("Bloggs" in (later.folder / name).read_text() for name in ("result.json", "report.html"))


def test_findings_are_new_continuing_and_resolved(week):
    def trends(result):
        return {f.trend for f in result.findings if f.check == "label_swap"}

    assert trends(week(swapped(400, 4), "W1")) == {"new"}
    assert trends(week(swapped(400, 5), "W2")) == {"continuing"}
    history = week(clean(400, 6), "W3").history
    assert "label_swap" in {finding.check for finding in history.resolved}
    assert [(look.period, look.verdict) for look in history.looks[:2]] == [("W1", "fail"), ("W2", "fail")]


def test_a_fall_too_small_for_one_week_shows_over_several(week):
    for number in range(12):
        labels, vectors = draw(90, 100 + number)
        labels = np.where(np.arange(90) % 15 == 0, 2, labels)
        result = week(table(labels, vectors, f"w{number}"), f"W{number}", severity={"coverage_dropped": "info"})
        if result.verdict == "fail":
            break
    assert checks(result, "fail") == {("sustained_drop", "login")}
    assert number >= 2
    assert len(result.history.class_coverage["login"]) == number + 1


def test_the_same_data_counts_once_and_a_new_baseline_starts_again(week, tmp_path):
    data = swapped(200, 4)
    week(data)
    written = folder_hashes(tmp_path / "history")
    again = week(data.reverse(), "under another name")
    corrected = week(clean(200, 4))
    assert [(each.history.repeated, len(each.history.looks)) for each in (again, corrected)] == [(True, 1)] * 2
    assert [look.verdict for look in week(clean(200, 5)).history.looks] == [corrected.verdict, "pass"]
    fresh = week(data, baseline=auditor.calibrate(clean(400, 7), out=tmp_path / "new", **LOGGED)).history
    assert (len(fresh.looks), fresh.earlier_series, fresh.repeated) == (1, 1, False)
    assert written.items() < folder_hashes(tmp_path / "history").items()


def test_year_to_date_exports_do_not_count_their_rows_again(week):
    rows = swapped(900, 4)
    results = [week(rows[:size], f"W{size}", require="accuracy>=70%") for size in (300, 600, 900)]
    assert [each.requirements[0].pooled.periods for each in results] == [1, 1, 1]
    assert ("sustained_drop", "billing") not in checks(results[-1]) and len(results[-1].history.looks) == 3
    assert week(swapped(300, 5), "next", require="accuracy>=70%").requirements[0].pooled.periods == 2


def test_concurrent_runs_lose_nothing(week):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda seed: week(clean(100, seed), out=f"a{seed}"), [4, 5, 6]))
    assert len(week(clean(100, 7)).history.looks) == 4


@pytest.mark.parametrize(
    ("old", "new"), [("{", "["), ('"rows":100', '"rows":101'), ('"format_version":', '"format_version":9')]
)
def test_a_damaged_or_newer_entry_is_named_and_nothing_is_written(week, tmp_path, old, new):
    week(clean(100, 4))
    (entry,) = (tmp_path / "history").iterdir()
    entry.write_text(entry.read_text().replace(old, new, 1))
    before = folder_hashes(tmp_path)
    kind = {"{": "file_damaged", '"rows":100': "damaged_history_entry"}.get(old, "format_too_new")
    with refused(kind) as caught:
        week(clean(100, 5))
    assert entry.name in str(caught.value)
    assert folder_hashes(tmp_path) == before


def test_verify_takes_the_history_as_it_stood(week, here):
    swapped(300, 4).write_parquet("data.parquet")
    week(swapped(300, 5), out="first")
    week("data.parquet")
    week(pl.read_parquet("data.parquet").head(200), out="later")
    assert "same findings" in command("verify", "audit").out
    assert len(list((here / "history").iterdir())) == 3


def test_a_period_audited_again_with_late_rows_counts_once(week):
    week(clean(400, 4), "W1")
    assert week(pl.concat([clean(400, 4), clean(30, 5)]), "W1").history.repeated
    assert [look.rows for look in week(clean(400, 6), "W1").history.looks] == [430, 400]


def test_a_slice_is_resolved_only_if_it_has_rows_again(week):
    def on_days(first_day, broken):
        labels, vectors = draw(600, first_day)
        rows = table(np.where(np.arange(600) < broken, (labels + 1) % 6, labels), vectors, f"days-{first_day}")
        is_late = pl.int_range(pl.len()) >= 100
        return rows.with_columns(day=pl.date(2026, 1, first_day + is_late), team=is_late.cast(pl.Int8))

    first, later = (week(on_days(*each), slice_column=["day", "team"]) for each in ((1, 60), (10, 0)))
    assert {finding.slice for finding in first.findings} == {None, "day=2026-01-01", "team=0"}
    assert {finding.slice for finding in later.history.resolved} == {None, "team=0"}


def test_a_check_that_did_not_run_resolves_nothing(week):
    week(swapped(400, 4))
    assert week(clean(400, 5).drop("label", "channel")).history.resolved == []


def test_verify_ignores_an_earlier_run_that_finished_later(week, here):
    week(swapped(600, 4), out="slow")
    (entry,) = (here / "history").iterdir()
    entry.rename("unfinished")
    clean(600, 7).write_parquet("data.parquet")
    week("data.parquet")
    (here / "unfinished").rename(entry)
    assert "same findings" in command("verify", "audit").out


@pytest.mark.slow
def test_one_bad_run_is_no_sustained_drop_but_two_are(week):
    def sustained(result):
        return {each for each in checks(result) if each[0] == "sustained_drop"}

    assert not sustained(week(swapped(600, 4), "W1"))
    assert not sustained(week(clean(600, 5), "W2"))
    assert ("sustained_drop", "billing") in sustained(week(swapped(600, 6), "W3"))
    assert not sustained(week(clean(600, 7), "W4"))


def test_a_history_spends_no_second_false_alarm_rate():
    counts = SimpleNamespace(
        all_rows=SimpleNamespace(audited=SimpleNamespace(slices={}, total=0)),
        labelling=Labelling(),
        classes=[],
        mode="labels",
        unknown_predictions=None,
        has_texts=False,
        automation=None,
        trusted=None,
    )
    for earlier in (None, []):
        context = check_context(counts, Policy(), date.today(), earlier)
        for family in ("fail", "warn"):
            spent = [context.level(name, family) for name, shares in context.shares.items() if family in shares]
            assert sum(spent) == pytest.approx(0.05)
    assert context.level("sustained_drop", "fail") > 0


@pytest.mark.parametrize("earlier_folder", ["kept", "gone"])
def test_labels_corrected_by_hand_keep_the_fail_in_sight(week, tmp_path, earlier_folder):
    week(swapped(400, 4), "W1", out="first")
    if earlier_folder == "gone":
        shutil.rmtree(tmp_path / "first")
    for _ in range(2):
        result = week(clean(400, 4).reverse(), "W1")
        changed = swapped(400, 4)["planted"].sum() if earlier_folder == "kept" else None
        assert (result.verdict, result.amendment.verdict, result.amendment.changed) == ("warn", "fail", changed)
    later = week(clean(400, 5), "W2")
    assert [each.verdict for each in later.history.looks[0].replaced] == ["fail", "warn"]
    assert "earlier: fail" in (later.folder / "report.html").read_text()


def test_the_history_counts_multi_label_rows_and_shares_as_the_run_does(audit_tags, tmp_path):
    result = audit_tags(tagged(300, 4), history=tmp_path / "history")
    (look,) = result.history.looks
    assert look.labelled == result.counts.labelled == 300 != look.rows
    shares = {summary.label: [summary.predicted_share] for summary in result.classes}
    assert result.history.predicted_shares.items() <= shares.items()
    older = json.loads((result.folder / "result.json").read_text()) | {"format_version": 4}
    older["history"] |= {"looks": [look.model_dump(exclude={"labelled"})], "predicted_shares": {"spam": [0.9]}}
    history = Result.model_validate(Result.upgrade(older)).history
    assert (history.looks[0].labelled, history.predicted_shares) == (300, {})


def test_the_history_weighs_a_classes_coverage_as_the_run_does(week):
    result = week(swapped(900, 4).with_columns(weight=pl.int_range(pl.len()) % 3 + 1), weight_column="weight")
    coverage = {each.label: [each.coverage] for each in result.predictors[0].classes}
    assert result.history.class_coverage and result.history.class_coverage.items() <= coverage.items()


@pytest.mark.parametrize("dropped", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_an_older_entry_gains_its_labelled_rows_and_whether_coverage_failed(week, tmp_path, dropped):
    look = week((swapped if dropped else clean)(600, 4)).history.looks[-1]
    assert (look.labelled, look.coverage_failed) == (600, dropped)
    (path,) = (tmp_path / "history").iterdir()
    content = json.loads(path.read_text()) | {"format_version": 4}
    del content["look"]["labelled"], content["look"]["coverage_failed"]
    assert HistoryEntry.model_validate(HistoryEntry.upgrade(content)).look == look


def test_labels_that_arrive_late_amend_nothing(week):
    rows = clean(400, 4)
    week(rows.with_columns(label=pl.when(pl.int_range(pl.len()) < 200).then("label")))
    assert (week(rows).verdict, week(rows).amendment) == ("pass", None)


def test_a_long_history_is_not_compared_pair_by_pair(week, tmp_path, monkeypatch):
    week(clean(100, 4), "W0")
    (entry,) = read_history(tmp_path / "history").values()
    for number in range(1, 200):
        look = entry.look.model_copy(update={"period": f"W{number}"})
        update = {
            "texts": str(number),
            "data": str(number),
            "look": look,
            "created": entry.created + timedelta(0, 0, number),
        }
        append_entry(tmp_path / "history", entry.model_copy(update=update))
    compared, repeats = [], RunIdentity.repeats
    monkeypatch.setattr(RunIdentity, "repeats", lambda *runs: compared.append(1) or repeats(*runs))
    assert len(week(clean(100, 5), "W200").history.looks) == 201
    assert len(compared) < 200
