"""The promise: with nothing changed, at most 5% of files fail, and at most 5% warn."""

from collections import Counter

import numpy as np
import pytest
from worlds import CLASSES, draw, in_memory

from auditor.settings import Method
from benchmarks.simulation import simulate

FILES = 100


@pytest.mark.parametrize("kind", ["plain", "another mix", "bursts"])
def test_unchanged_files_rarely_fail_or_warn(kind):
    reference = in_memory(*draw(240, 0), np.arange(240))
    verdicts = Counter()
    for seed in range(1, FILES + 1):
        rng = np.random.default_rng(seed)
        calibration = in_memory(*draw(300, 2 * seed), 1000 + np.arange(300))
        labels, vectors = draw(300, 2 * seed + 1, rng.dirichlet([2] * 6) if kind == "another mix" else None)
        rows = np.repeat(np.arange(300), [30] * 5 + [1] * 295) if kind == "bursts" else np.arange(300)
        audited = in_memory(labels[rows], vectors[rows], 2000 + rows)
        verdicts[simulate(reference, calibration, audited, CLASSES, Method())[0]] += 1
    assert verdicts["fail"] <= 0.05 * FILES
    assert verdicts["warn"] <= 0.05 * FILES
    assert not verdicts["inconclusive"]
