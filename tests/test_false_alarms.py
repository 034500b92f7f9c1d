"""The promise: with nothing changed, at most 5% of files fail, and at most 5% warn."""

from collections import Counter

import numpy as np
import pytest
from worlds import CENTRES, CLASSES, draw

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
            audited, calibration = (np.append(rows, np.repeat(rows[:5], 40)) for rows in (audited, calibration))
        auditor = Auditor(pool, pool.file(calibration, labels[calibration]))
        verdicts[auditor.audit(pool.file(audited, labels[audited])).verdict] += 1
    assert verdicts["fail"] <= 0.05 * FILES
    assert verdicts["warn"] <= 0.05 * FILES
    assert not verdicts["inconclusive"]


def sustained(world, seed, weeks, wrong=0.0):
    """Whether `sustained_drop` ever fires. From the fourth week on, a share of the labels is the next class."""
    (pool, labels), rng = world, np.random.default_rng(seed)

    def drawn(rows, wrong=0.0):
        places = rng.integers(len(labels), size=rows)
        return pool.file(places, (labels[places] + (rng.random(rows) < wrong)) % len(CLASSES), rng)

    auditor = Auditor(pool, drawn(1500), history=True)
    audits = (auditor.audit(drawn(200, wrong * (week >= 3))) for week in range(weeks))
    return any(finding.check == "sustained_drop" for audit in audits for finding in audit.findings)


def test_many_looks_rarely_fire_unless_coverage_falls(world):
    assert sum(sustained(world, seed, 20) for seed in range(20)) <= 1
    assert sum(sustained(world, seed, 20, wrong=0.1) for seed in range(20)) >= 19
