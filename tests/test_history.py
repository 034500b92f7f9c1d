from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from worlds import LOGGED, checks, clean, command, draw, swapped, table

import auditor
from auditor.errors import InputError
from auditor.store import folder_hashes


@pytest.fixture
def week(audit, tmp_path):
    return lambda data, period=None, **options: audit(data, history=tmp_path / "history", period=period, **options)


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


def test_concurrent_runs_lose_nothing(week):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda seed: week(clean(100, seed), out=f"a{seed}"), [4, 5, 6]))
    assert len(week(clean(100, 7)).history.looks) == 4


@pytest.mark.parametrize(
    ("old", "new"), [("{", "["), ('"rows":100', '"rows":101'), ('"format_version":1', '"format_version":9')]
)
def test_a_damaged_or_newer_entry_is_named_and_nothing_is_written(week, tmp_path, old, new):
    week(clean(100, 4))
    (entry,) = (tmp_path / "history").iterdir()
    entry.write_text(entry.read_text().replace(old, new, 1))
    before = folder_hashes(tmp_path)
    with pytest.raises(InputError, match=entry.name):
        week(clean(100, 5))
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
