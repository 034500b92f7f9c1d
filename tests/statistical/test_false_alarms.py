"""The promise: with nothing changed, at most 5% of files fail, and at most 5% warn."""

from collections import Counter

import numpy as np
import polars as pl
import pytest

import auditor
from benchmarks.support.simulation import Auditor, Pool
from support.judgements import judged, kinds
from support.worlds import CLASSES, checks, draw, table

pytestmark = pytest.mark.slow

FILES, ROWS = 40, 20_000
WORDS = np.array(
    [
        "my",
        "card",
        "app",
        "login",
        "refund",
        "parcel",
        "late",
        "wrong",
        "twice",
        "help",
        "please",
        "account",
        "money",
        "order",
        "today",
    ]
)


def pool_of(labels, vectors):
    """Texts are random words, and so have no subject."""

    def worded(rows):
        words = np.random.default_rng(rows.height).choice(WORDS, (rows.height, 6))
        return rows.with_columns(text=pl.Series([" ".join(each) for each in words]))

    return Pool(worded(table(*draw(600, 0), "known")), worded(table(labels, vectors, "new")), CLASSES)


@pytest.fixture(scope="module")
def world():
    labels, vectors = draw(ROWS, 1)
    return pool_of(labels, vectors), labels


@pytest.mark.parametrize("kind", ["slices", "another mix", "bursts", "weights"])
def test_unchanged_files_rarely_fail_or_warn(world, kind):
    (pool, labels), rng, verdicts = world, np.random.default_rng(0), Counter()
    for _ in range(FILES):
        calibration, audited = rng.choice(ROWS, (2, 600), replace=False)
        if kind == "another mix":
            audited = audited[rng.random(600) < rng.uniform(0.2, 1, 6)[labels[audited]]]
        if kind == "bursts":
            audited, calibration = (np.append(rows, np.repeat(rows[:5], 20)) for rows in (audited, calibration))
        trusted, file = (pool.file(rows, labels[rows]) for rows in (calibration, audited))
        if kind == "slices":
            trusted, file = (each._replace(slices=rng.integers(4, size=600)) for each in (trusted, file))
        if kind == "weights":
            chances = np.where(np.sort(pool.logits[audited])[:, -1] < 9, 1, 0.5)
            file = file._replace(labels=np.where(rng.random(600) < chances, file.labels, -1), weights=1 / chances)
        verdicts[Auditor(pool, trusted).audit(file).verdict] += 1
    assert verdicts["fail"] <= 0.05 * FILES
    assert verdicts["warn"] <= 0.05 * FILES
    assert not verdicts["inconclusive"]


def has_sustained_drop(audits):
    return any(finding.check == "sustained_drop" for audit in audits for finding in audit.findings)


def sustained(world, seed, wrong=0.0):
    """From the fourth of twelve weeks on, a share of the labels is the next class."""
    (pool, labels), rng = world, np.random.default_rng(seed)

    def drawn(rows, wrong=0.0):
        places = rng.integers(ROWS, size=rows)
        return pool.file(places, (labels[places] + (rng.random(rows) < wrong)) % len(CLASSES), rng)

    simulated = Auditor(pool, drawn(1500), history=True)
    return has_sustained_drop(simulated.audit(drawn(300, wrong * (week >= 3))) for week in range(12))


def test_many_looks_rarely_fire_unless_coverage_falls(world):
    assert [sustained(world, seed) for seed in range(4)] == [False] * 4
    assert [sustained(world, seed, wrong=0.12) for seed in range(4)] == [True] * 4


def test_a_mix_that_drifts_towards_a_hard_class_is_no_sustained_drop():
    """Overall coverage falls by several points, and no class's does."""
    labels, vectors = draw(ROWS, 1)
    vectors[labels == 5, 5] -= 1.5
    pool, chances = pool_of(labels, vectors), np.where(labels == 5, 6, 1) / np.where(labels == 5, 6, 1).sum()
    for seed in range(5):
        rng = np.random.default_rng(seed)
        places, weeks = rng.integers(ROWS, size=1500), rng.choice(ROWS, (5, 500), p=chances)
        simulated = Auditor(pool, pool.file(places, labels[places], rng), history=True)
        audits = [simulated.audit(pool.file(rows, labels[rows], rng)) for rows in weeks]
        assert np.mean([each.predictors[0].coverage for each in audits]) < 0.86
        assert not has_sustained_drop(audits)


def test_long_tailed_classes_halved_from_one_file_rarely_fail(tmp_path):
    def zipf(rows, seed):
        rng, chances = np.random.default_rng(seed), 1 / np.arange(1, 301)
        labels = rng.choice(300, rows, p=chances / chances.sum())
        logits = rng.standard_normal((rows, 300), np.float32)
        logits[np.arange(rows), labels] += 4
        return pl.DataFrame({"label": labels, "logits": logits})

    options = {"logits_column": "logits", "out": tmp_path, "no_pdf": True, "review_budget": 0}
    for seed in range(5):
        result, groups = judged(auditor.audit, zipf(1000, 2 * seed), calibration=zipf(1000, 2 * seed + 1), **options)
        assert (checks(result), kinds(groups)) == ({("uninformative",)}, ["too_few_reference_rows"])
    assert (
        auditor.audit(zipf(1000, 0), calibration=zipf(1000, 1), predictors="entmax/pooled", **options).verdict == "pass"
    )
