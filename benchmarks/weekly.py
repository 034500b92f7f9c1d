"""A year of weekly audits against one baseline: `sustained_drop` beside the weekly `coverage_dropped` alone.

The counts are drawn, and the product's tests judge them. The sizes are Banking77's: 77 classes, each with 39
calibration rows and 40 rows a week, under two classwise and two pooled predictors. A predictor's true coverage is
drawn once a year from the Beta distribution that its calibration gives it. The predictors are drawn apart from each
other, which gives the most chances of a false alarm, and a fault touches only one of them.

python benchmarks/weekly.py
"""

import argparse

import numpy as np

from auditor.conformal import rank
from auditor.findings.statistics import coverage_tail
from auditor.findings.sustained import weigh

WEEKS, CLASSES, CALIBRATION_ROWS, WEEKLY_ROWS = 52, 77, 39, 40
ALPHA, FLOOR, RATE = 0.1, 0.88, 0.05
SIZE = np.array([1] * 2 * CLASSES + [CLASSES] * 2)
N, M = CALIBRATION_ROWS * SIZE, WEEKLY_ROWS * SIZE
R = np.array([rank(int(n), ALPHA) for n in N])


def failing_counts():
    """For each test, how many of the counts 0, 1, ... the weekly test rejects when that test alone is at fault."""
    levels = {1: RATE / 2 / (2 * CLASSES), CLASSES: RATE / 2 / 2}
    rejected = {}
    for size, level in levels.items():
        m, n = WEEKLY_ROWS * size, CALIBRATION_ROWS * size
        rejected[size] = sum(c < FLOOR * m and coverage_tail(c, m, n, rank(n, ALPHA)) <= level for c in range(m))
    return np.array([rejected[size] for size in SIZE])


def year(rng, failing, fault_week=None, fallen=0.6):
    """The weeks, from 1, in which each kind of test fires: any test, or with a fault that class's own."""
    coverage = np.tile(rng.beta(R, N + 1 - R), (WEEKS, 1))
    watched = slice(None) if fault_week is None else slice(0, 1)
    if fault_week:
        coverage[fault_week - 1 :, 0] = fallen
    covered, rows = rng.binomial(M, coverage)[:, watched], np.tile(M, (WEEKS, 1))[:, watched]
    weeks = np.arange(1, WEEKS + 1)
    log_e = [weigh(covered[:week], rows[:week], N[watched], R[watched], 1 - ALPHA, FLOOR)[0].max() for week in weeks]
    return weeks[np.array(log_e) >= np.log(len(N) / RATE)], weeks[(covered < failing[watched]).any(axis=1)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--years", type=int, default=1000)
    years, rng, failing = parser.parse_args().years, np.random.default_rng(0), failing_counts()
    print("| year | sustained_drop fires | median delay | weekly test fires | median delay |\n" + "| --- " * 5 + "|")
    for start in (None, 14, 27):
        cells = []
        for weeks in zip(*(year(rng, failing, start) for _ in range(years)), strict=True):
            delays = [each[each >= (start or 1)][0] - (start or 1) for each in weeks if (each >= (start or 1)).any()]
            cells += [f"{len(delays) / years:.1%}", f"{np.median(delays):g} weeks" if start else ""]
        print(f"| {f'one class falls to 0.6 in week {start}' if start else 'nothing changes'} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
