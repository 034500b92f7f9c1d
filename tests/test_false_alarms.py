"""The promise: with nothing changed, at most 5% of files fail, and at most 5% warn."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from worlds import CENTRES, CLASSES, checks, draw

import auditor
from auditor.records.rows import Encoded
from benchmarks.simulation import Auditor, Pool

FILES = 200


@pytest.fixture(scope="module")
def world():
    (known, reference), (labels, vectors) = draw(600, 0), draw(20_000, 1)
    encoded = [Encoded((each @ CENTRES.T).astype(np.float32), each) for each in (reference, vectors)]
    return Pool(encoded[0], known, encoded[1], np.arange(20_000), CLASSES), labels


@pytest.mark.parametrize("kind", ["plain", "another mix", "bursts"])
def test_unchanged_files_rarely_fail_or_warn(world, kind):
    (pool, labels), rng, verdicts = world, np.random.default_rng(0), Counter()
    for _ in range(FILES):
        calibration, audited = rng.choice(len(labels), (2, 600), replace=False)
        if kind == "another mix":
            audited = audited[rng.random(600) < rng.uniform(0.2, 1, 6)[labels[audited]]]
        if kind == "bursts":
            audited, calibration = (np.append(rows, np.repeat(rows[:5], 20)) for rows in (audited, calibration))
        simulated = Auditor(pool, pool.file(calibration, labels[calibration]))
        verdicts[simulated.audit(pool.file(audited, labels[audited])).verdict] += 1
    assert verdicts["fail"] <= 0.05 * FILES
    assert verdicts["warn"] <= 0.05 * FILES
    assert not verdicts["inconclusive"]


def sustained(world, seed, weeks, wrong=0.0):
    """Whether `sustained_drop` ever fires. From the fourth week on, a share of the labels is the next class."""
    (pool, labels), rng = world, np.random.default_rng(seed)

    def drawn(rows, wrong=0.0):
        places = rng.integers(len(labels), size=rows)
        return pool.file(places, (labels[places] + (rng.random(rows) < wrong)) % len(CLASSES), rng)

    simulated = Auditor(pool, drawn(1500), history=True)
    audits = (simulated.audit(drawn(200, wrong * (week >= 3))) for week in range(weeks))
    return any(finding.check == "sustained_drop" for audit in audits for finding in audit.findings)


def test_many_looks_rarely_fire_unless_coverage_falls(world):
    assert sum(sustained(world, seed, 20) for seed in range(20)) <= 1
    assert sum(sustained(world, seed, 20, wrong=0.1) for seed in range(20)) >= 19


def test_a_mix_that_drifts_towards_a_hard_class_is_no_sustained_drop():
    """Overall coverage falls by several points, and no class's does."""
    (known, reference), (labels, vectors) = draw(600, 0), draw(20_000, 1)
    vectors[labels == 5, 5] -= 1.5
    encoded = [Encoded((each @ CENTRES.T).astype(np.float32), each) for each in (reference, vectors)]
    pool, fired = Pool(encoded[0], known, encoded[1], np.arange(20_000), CLASSES), 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        places = rng.integers(20_000, size=1500)
        simulated = Auditor(pool, pool.file(places, labels[places], rng), history=True)
        chances = np.where(labels == 5, 6, 1) / np.where(labels == 5, 6, 1).sum()
        audits = [
            simulated.audit(pool.file(rows, labels[rows], rng)) for rows in rng.choice(20_000, (5, 500), p=chances)
        ]
        assert np.mean([each.context.counts.every.audited.coverage for each in audits]) < 0.86
        fired += any(finding.check == "sustained_drop" for audit in audits for finding in audit.findings)
    assert fired <= 1


def test_long_tailed_classes_halved_from_one_file_rarely_fail(tmp_path):
    def zipf(rows, seed):
        rng, chances = np.random.default_rng(seed), 1 / np.arange(1, 301)
        labels = rng.choice(300, rows, p=chances / chances.sum())
        logits = rng.standard_normal((rows, 300), np.float32)
        logits[np.arange(rows), labels] += 4
        return pl.DataFrame({"label": labels, "logits": logits})

    options = {"logits_column": "logits", "out": tmp_path, "no_pdf": True, "review_budget": 0}
    results = [
        auditor.audit(zipf(1000, 2 * seed), calibration=zipf(1000, 2 * seed + 1), **options) for seed in range(5)
    ]
    assert [checks(each) for each in results] == [{("uninformative",)}] * 5
    assert results[0].stories[0].action.startswith("Add reference rows")
    assert (
        auditor.audit(zipf(1000, 0), calibration=zipf(1000, 1), predictors="entmax/pooled", **options).verdict == "pass"
    )
