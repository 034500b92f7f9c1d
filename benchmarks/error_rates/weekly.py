"""A year of weekly audits against one baseline: `sustained_drop` beside the weekly `coverage_dropped` alone.

python -m benchmarks.error_rates.weekly DATA WORK

Calibration rows and weeks are drawn from Banking77's held-out rows, each as a new text.
"""

import numpy as np

from benchmarks.support.encoded_data import arguments
from benchmarks.support.problems import Splits
from benchmarks.support.simulation import Auditor
from benchmarks.support.tables import print_header, print_row

WEEKS, CALIBRATION_ROWS, WEEKLY_ROWS = 52, 3_000, 3_000
FAULT_WEEK, FALLEN = 14, 0.6
CHECKS = ("sustained_drop", "coverage_dropped")


def year(splits, seed, faulty):
    """For each check, the weeks, from 1, in which it fires: at all, or with a fault on that class."""
    rng, classes = np.random.default_rng(seed), len(splits.classes)
    fallen = rng.integers(classes)

    def draw(rows, week=0):
        indices = rng.integers(len(splits.labels), size=rows)
        labels = splits.labels[indices]
        if faulty and week >= FAULT_WEEK:  # some of the class's rows get the text of a random row
            replaced = (labels == fallen) & (rng.random(rows) > FALLEN / 0.9)
            indices = np.where(replaced, rng.integers(len(splits.labels), size=rows), indices)
        return splits.pool.file(indices, labels, rng)

    simulator, fired = Auditor(splits.pool, draw(CALIBRATION_ROWS), history=True), {check: [] for check in CHECKS}
    for week in range(1, WEEKS + 1):
        for finding in simulator.audit(draw(WEEKLY_ROWS, week)).findings:
            watched = not faulty or (week >= FAULT_WEEK and splits.classes[fallen] in finding.classes)
            if finding.check in CHECKS and watched:
                fired[finding.check].append(week)
        if all(fired.values()):
            break
    return fired


def main():
    parser = arguments(__doc__)
    parser.add_argument("--years", type=int, default=100)
    args = parser.parse_args()
    splits = Splits(args, "banking77")
    print_header("year", "sustained_drop fires", "median delay in weeks", "weekly test fires", "median delay in weeks")
    for faulty, title in ((False, "nothing changes"), (True, f"one class falls to {FALLEN} in week {FAULT_WEEK}")):
        years, cells = [year(splits, seed, faulty) for seed in range(args.years)], []
        for check in CHECKS:
            delays = [fired[check][0] - FAULT_WEEK for fired in years if fired[check]]
            cells += [f"{len(delays) / args.years:.0%}", f"{np.median(delays):g}" if faulty else ""]
        print_row(title, *cells)


if __name__ == "__main__":
    main()
