"""Rows meet the encoder once, and no state of the cache changes a result."""

import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import auditor
from auditor.core.progress import ignore_progress
from auditor.exporter import cache as export_cache
from auditor.runner import row_cache as row_store
from auditor.runner.encoder.model import OnnxEncoder
from auditor.runner.row_cache import RowStore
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
    """Record the number of rows in each call of the encoder, except for the rows that a report shows."""
    sizes, run = [], OnnxEncoder.run

    def counted(self, texts, probes, advance):
        if advance is not ignore_progress:
            sizes.append(len(texts.source))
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
    assert not any(text[:12].encode() in kept for text in MONTH["text"]) and len(kept) < 400 * 600


@pytest.mark.slow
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
    """Return 50 keys and their records, which take about 110 kB in the store."""
    rng = np.random.default_rng(seed)
    return [rng.bytes(16) for _ in range(50)], [rng.bytes(2_000) for _ in range(50)]


def found(folder, seed):
    """Return how many of a seed's records a new run finds, and check that they are the ones written."""
    keys, values = records(seed)
    kept = RowStore(folder).find(keys)
    assert all(record == values[index] for index, record in kept.items())
    return len(kept)


def test_the_least_used_records_make_room_and_a_run_keeps_its_own_first(tmp_path, monkeypatch):
    monkeypatch.setattr(row_store, "MOST_BYTES", 500_000)
    store = RowStore(tmp_path)
    for seed in range(5):
        store.add(*records(seed))
    assert store.find(records(0)[0]) == {}
    assert [found(tmp_path, seed) for seed in (1, 0, 2, 3, 4)] == [50, 50, 50, 0, 0]
    RowStore(tmp_path).add(*records(9))
    assert [found(tmp_path, seed) for seed in (0, 1, 2, 9)] == [50, 0, 50, 50]
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 500_000


def test_the_files_of_earlier_releases_are_removed_and_no_others(tmp_path):
    for name in (f"b-{10**18}-0123abcd.50.draft", f"b-{10**18}-0123abcd.50.rows", "a.1.rows"):
        (tmp_path / name).touch()
    RowStore(tmp_path).add(*records(0))
    assert {path.name for path in tmp_path.iterdir()} == {"a.1.rows", row_store.DATABASE_FILE}


def test_a_damaged_store_gives_no_wrong_record_and_fills_again(tmp_path):
    RowStore(tmp_path).add(*records(0))
    path, rng = tmp_path / row_store.DATABASE_FILE, np.random.default_rng(0)
    intact, counts, refilled = np.fromfile(path, np.uint8), set(), 0
    for trial in range(150):
        content, damaged_span = intact.copy(), (100, 2**14, len(intact))[trial % 3]  # header, schema, or anywhere
        content[rng.integers(damaged_span, size=20)] ^= rng.integers(1, 256, 20, np.uint8)
        path.write_bytes(content.tobytes())
        counts.add(found(tmp_path, 0))
        for _ in range(2):  # the first may only discover the damage
            RowStore(tmp_path).add(*records(1))
        refilled += found(tmp_path, 1) == 50
    assert refilled >= 147  # SQLite does not report all damage: one byte of the header just makes the file read-only
    assert min(counts) == 0 and any(0 < count < 50 for count in counts)


def test_a_store_that_cannot_be_written_is_still_read(tmp_path, monkeypatch):
    RowStore(tmp_path).add(*records(0))
    connect = sqlite3.connect  # file permissions would not stop root
    monkeypatch.setattr(sqlite3, "connect", lambda path, timeout: connect(f"{path.as_uri()}?mode=ro", uri=True))
    RowStore(tmp_path).add(*records(1))
    assert (found(tmp_path, 0), found(tmp_path, 1)) == (50, 0)


def test_a_run_that_is_killed_while_it_adds_leaves_the_store_as_it_was(tmp_path):
    RowStore(tmp_path).add(*records(0))
    script = """
import os, pathlib, sys
from auditor.runner.row_cache import RowStore
dying = (bytes(2_000) if number < 20_000 else os._exit(9) for number in range(25_000))
RowStore(pathlib.Path(sys.argv[1])).add([number.to_bytes(16) for number in range(25_000)], dying)
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == 9
    assert (tmp_path / row_store.DATABASE_FILE).stat().st_size > 1_000_000
    assert found(tmp_path, 0) == 50 and RowStore(tmp_path).find([bytes(16)]) == {}


def test_runs_side_by_side_find_only_what_was_written(tmp_path, monkeypatch):
    def run(seed):
        count = found(tmp_path, seed % 5)
        RowStore(tmp_path).add(*records(seed % 5))
        return count

    monkeypatch.setattr(row_store, "MOST_BYTES", 500_000)
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(run, range(200))) == {0, 50}


def test_old_exports_make_room_but_none_that_may_be_in_use(cache, monkeypatch):
    def export(key):
        return export_cache.cached(key, lambda folder: (folder / "model").write_bytes(bytes(100)))

    monkeypatch.setattr(export_cache, "MOST_BYTES", 150)
    old, lately = export("old"), export("lately")
    os.utime(old, (0, 0))
    newest = export("newest")
    assert [each.exists() for each in (old, lately, newest)] == [False, True, True] and export("old").exists()
