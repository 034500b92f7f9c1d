"""Rows meet the encoder once, and no state of the cache changes a result."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import auditor
from auditor.exporter import cache as export_cache
from auditor.runner import row_store
from auditor.runner.encoder.model import OnnxEncoder
from auditor.runner.row_store import RowStore
from support.tickets import answered, tickets
from support.tiny_models import tiny_checkpoint, trained_checkpoint
from support.worlds import command

MONTH = tickets(600, 2)


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    home, trusted = tmp_path_factory.mktemp("cached"), tickets(900, 1)
    model = trained_checkpoint(home / "model", trusted["text"], trusted["label"], steps=40)
    return auditor.calibrate(trusted, model=model, max_error=0.1, require="accuracy>=60%", out=home / "baseline")


@pytest.fixture
def cache(here, monkeypatch):
    monkeypatch.setenv("CONFIDE_AUDIT_CACHE", str(here / "cache"))
    return here / "cache" / "rows"


@pytest.fixture
def streamed(monkeypatch):
    """Has the number of rows in each call of the encoder that shows its progress. Those for a report do not."""
    sizes, run = [], OnnxEncoder.run

    def counted(self, texts, probes, advance):
        sizes.extend([len(texts.source)] * (advance.__name__ != "unwatched"))
        return run(self, texts, probes, advance)

    monkeypatch.setattr(OnnxEncoder, "run", counted)
    return sizes


def table(data, baseline, out="audit"):
    return pl.read_parquet(auditor.audit(data, baseline=baseline, out=out, no_pdf=True).folder / "rows.parquet")


def test_predict_sample_and_run_share_what_was_found_and_verify_does_not(baseline, cache, streamed):
    MONTH.write_parquet("month.parquet")
    MONTH.drop("label").reverse().head(400).write_parquet("days.parquet")
    first = table("month.parquet", baseline)
    shutil.rmtree(cache)
    streamed.clear()
    assert command("predict", "days.parquet", "--baseline", baseline, "--out", "p.parquet").status == 0
    assert command("sample", "month.parquet", "--baseline", baseline, "--label-column", "", "--rows", 100).status == 0
    assert_frame_equal(table("month.parquet", baseline), first, abs_tol=1e-4)
    assert streamed[0] == 400 and streamed[1] <= 200 and streamed[2:] == [1]
    assert command("verify", "audit").out.startswith("VERIFIED") and streamed[3:] == [600]
    kept = b"".join(path.read_bytes() for path in cache.iterdir())
    assert not any(text[:12].encode() in kept for text in MONTH["text"]) and len(kept) < 200 * 600


def test_another_baseline_or_answer_is_never_served_from_it(cache, here):
    options = {"encoder": tiny_checkpoint(here / "encoder", head=False), "answer_column": "said"}
    first, second = (auditor.calibrate(answered(500, seed), out=f"b{seed}", **options) for seed in (1, 3))
    month = answered(300, 2)
    runs = [(month, first), (month, second), (month.with_columns(pl.col("said").reverse()), first), (month, first)]
    for served, run in zip([table(*run) for run in runs], runs, strict=True):
        shutil.rmtree(cache)
        assert_frame_equal(served, table(*run), abs_tol=1e-4)


def test_several_labels_are_served_too(cache, here, streamed):
    model = tiny_checkpoint(here / "model", classes="abc", problem_type="multi_label_classification")
    lists = pl.Series([["a"], ["a", "b"], [], ["c"]] * 150)
    baseline = auditor.calibrate(tickets(600, 1).with_columns(label=lists), model=model)
    assert_frame_equal(*(table(MONTH.with_columns(label=lists), baseline) for _ in range(2)))
    assert streamed[-2:] == [600, 1]


@pytest.mark.parametrize("damage", ["flipped", "cut", "zeros", "empty", "no folder"])
def test_a_damaged_or_unwritable_cache_changes_nothing(baseline, cache, damage):
    first, (path,) = table(MONTH, baseline), cache.iterdir()
    content = np.fromfile(path, np.uint8)
    content[::997] ^= 16
    damaged = {"flipped": content.tobytes(), "cut": path.read_bytes()[:-5000], "zeros": bytes(len(content))}
    path.write_bytes(damaged.get(damage, b""))
    if damage == "no folder":
        shutil.rmtree(cache)
        cache.touch()
    assert_frame_equal(table(MONTH, baseline), first, abs_tol=1e-4)


def records(seed):
    words = np.random.default_rng(seed).integers(2**63, size=(50, 6)).astype(np.uint64)
    return words[:, :2], words[:, 2:]


def test_the_least_used_records_make_room_and_a_run_keeps_its_own_first(tmp_path, monkeypatch):
    def found(seed):
        return sum(len(places) for places, _ in RowStore(tmp_path, "b").find(records(seed)[0]))

    monkeypatch.setattr(row_store, "MOST_BYTES", 3 * row_store.LEAST_FILE_BYTES)
    left_by_a_kill = tmp_path / f"b-{10**18}-0123abcd.50.draft"
    left_by_a_kill.touch()
    os.utime(left_by_a_kill, (0, 0))
    store = RowStore(tmp_path, "b")
    for seed in range(5):
        store.add(*records(seed))
    assert [found(seed) for seed in range(5)] == [50, 50, 50, 0, 0] and len(list(tmp_path.iterdir())) == 3
    for path in tmp_path.iterdir():
        os.utime(path, (0, 0))
    assert found(0) == found(2) == 50
    RowStore(tmp_path, "b").add(*records(9))
    assert [found(seed) for seed in (0, 1, 2, 9)] == [50, 0, 50, 50]


def test_runs_side_by_side_find_only_what_was_written(tmp_path, monkeypatch):
    def run(seed):
        store, (keys, values) = RowStore(tmp_path, "b"), records(seed % 5)
        found = store.find(keys)
        store.add(keys, values)
        return [np.array_equal(kept, values[places]) for places, kept in found]

    monkeypatch.setattr(row_store, "MOST_BYTES", 8 * row_store.LEAST_FILE_BYTES)
    with ThreadPoolExecutor(8) as pool:
        assert {each for outcomes in pool.map(run, range(200)) for each in outcomes} == {True}


def test_old_exports_make_room_but_none_that_may_be_in_use(cache, monkeypatch):
    def export(key):
        return export_cache.cached(key, lambda folder: (folder / "model").write_bytes(bytes(100)))

    monkeypatch.setattr(export_cache, "MOST_BYTES", 150)
    old, lately = export("old"), export("lately")
    os.utime(old, (0, 0))
    newest = export("newest")
    assert [each.exists() for each in (old, lately, newest)] == [False, True, True] and export("old").exists()
