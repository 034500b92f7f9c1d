"""The promise: with nothing changed, at most 5% of files fail, and at most 5% warn."""

from collections import Counter

import numpy as np
import pytest
from worlds import CENTRES, CLASSES, draw

from auditor.records.rows import Encoded
from benchmarks import weekly
from benchmarks.simulation import Pool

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
        verdicts[pool.audit(calibration, labels[calibration], audited, labels[audited])[0]] += 1
    assert verdicts["fail"] <= 0.05 * FILES
    assert verdicts["warn"] <= 0.05 * FILES
    assert not verdicts["inconclusive"]


def test_a_year_of_looks_rarely_fires_unless_a_class_falls():
    rng, failing = np.random.default_rng(0), weekly.failing_counts()
    assert sum(weekly.year(rng, failing)[0].size > 0 for _ in range(20)) <= 1
    assert sum(weekly.year(rng, failing, fault_week=27)[0].size > 0 for _ in range(20)) >= 19
