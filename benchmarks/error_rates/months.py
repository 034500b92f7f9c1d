"""Years of audits with a few hundred labels a month: is the alarm quiet, and does it ring when a class evades?

    python -m benchmarks.error_rates.months DATA WORK [--tables monthly weekly tight peer] [--years 10]

Each year has a baseline of its own, and a history. Its rules have 12 points of margin, or for accuracy 5.
"""

import warnings

import numpy as np
from mapie.exchangeability_testing import RiskMonitoring

from benchmarks.support.encoded_data import arguments
from benchmarks.support.problems import MONTHLY_ROWS, MonthlyProblem
from benchmarks.support.tables import print_header, print_row, verdict_shares

LABELS, EVASIONS = 400, 4


def monthly(problems, years):
    """After each unchanged year, its thirteenth month is tried several times with two in three positives evading."""
    print_header(
        "problem", "share", "automation", "months that pass", "years with a fail", "evasion named", "checks that fired"
    )
    for name, problem in problems.items():
        for automation in (None, f"{problem.error / 2:.1%}"):
            unchanged, named = [], []
            for rng in (np.random.default_rng([year, bool(automation)]) for year in range(years)):
                simulator = problem.new_auditor(rng, max_error=automation)
                unchanged.append([simulator.sampled(problem.month(rng), LABELS, problem.rules) for _ in range(12)])
                for _ in range(EVASIONS):
                    named.append(
                        problem.is_named(simulator.sampled(problem.month(rng, evading=2 / 3), LABELS, problem.rules))
                    )
                    simulator.history.popitem()
            passed, failed, fired = _quiet(unchanged)
            share = float(np.mean(problem.labels == problem.label))
            print_row(name, share, automation or "none", passed, failed, float(np.mean(named)), fired)


def weekly(problems, years):
    print_header("problem", "weeks that pass", "years with a fail", "checks that fired")
    for name, problem in problems.items():
        unchanged = []
        for rng in map(np.random.default_rng, range(years)):
            simulator = problem.new_auditor(rng)
            weeks = (problem.month(rng, MONTHLY_ROWS // 4) for _ in range(52))
            unchanged.append([simulator.sampled(week, LABELS // 4, problem.rules) for week in weeks])
        print_row(name, *_quiet(unchanged))


def tight(problems, years):
    """Each of 52 weeks has 400 rows, all labelled, and the rule on accuracy leaves one point of margin."""
    print_header("problem", "automation", "weeks that pass", "years with a fail", "checks that fired")
    for name, problem in problems.items():
        rule = f"accuracy>={1 - problem.error - 0.01:.4f}"
        for automation in (None, f"{problem.error / 2:.1%}"):
            unchanged = []
            for rng in (np.random.default_rng([year, bool(automation)]) for year in range(years)):
                simulator = problem.new_auditor(rng, max_error=automation)
                unchanged.append([simulator.audit(problem.month(rng, LABELS), [rule]) for _ in range(52)])
            print_row(name, automation or "none", *_quiet(unchanged))


def _quiet(years):
    runs = [run for year in years for run in year]
    failed = sum(any(run.verdict == "fail" for run in year) for year in years)
    return (
        float(np.mean([run.verdict == "pass" for run in runs])),
        f"{failed} of {len(years)}",
        verdict_shares(runs)[-1],
    )


def peer(problems, years):
    """Both see the same even sample. Six months are unchanged, and in the next six two in three positives evade.

    MAPIE monitors the class's recall against the rule's own limit, which is kinder to it than its default threshold.
    Its bound is on all rows since its start, so it is also tried with a new start in the very month of the drop.
    """
    print_header("problem", "monitor", "false alarms", "caught in the first month", "within six", "median months")
    for name, problem in problems.items():
        alarms = {"ours, fail": [], "ours, warning or fail": [], "MAPIE": [], "MAPIE, started anew": []}
        for rng in map(np.random.default_rng, range(years)):
            simulator, year = problem.new_auditor(rng), []
            monitors = [_monitor(problem), _monitor(problem)]
            for month in range(12):
                if month == 6:
                    monitors[1] = _monitor(problem)
                file = problem.month(rng, evading=2 / 3 * (month >= 6))
                result = simulator.audit(
                    file._replace(labels=np.where(np.arange(MONTHLY_ROWS) < LABELS, file.labels, -1)), problem.rules[:1]
                )
                seen = [each[:LABELS] == problem.label for each in (file.labels, problem.predictions[file.indices])]
                detected = [_detects(monitor, *seen) for monitor in monitors]
                year.append((result.verdict == "fail", problem.is_named(result), *detected))
            for each, by_month in zip(alarms.values(), zip(*year, strict=True), strict=True):
                each.append(by_month)
        for monitor, fired in ((monitor, np.array(each)) for monitor, each in alarms.items()):
            delays = np.where(fired[:, 6:].any(axis=1), fired[:, 6:].argmax(axis=1) + 1, np.inf)
            false = f"{fired[:, :6].any(axis=1).sum()} of {years}"
            print_row(
                name, monitor, false, float(np.mean(delays == 1)), float(np.mean(delays <= 6)), f"{np.median(delays):g}"
            )


def _monitor(problem):
    return RiskMonitoring("recall", threshold=1 - problem.least_recall, warn=False)


def _detects(monitor, labels, predictions):
    with warnings.catch_warnings(action="ignore"):
        monitor.update(labels.astype(int), predictions.astype(int))
    return monitor.online_risk_lower_bound_latest is not None and monitor.harmful_shift_detected


def main():
    tables = {"monthly": monthly, "weekly": weekly, "tight": tight, "peer": peer}
    parser = arguments(__doc__)
    parser.add_argument("--years", type=int, default=10)
    parser.add_argument("--tables", nargs="+", default=list(tables))
    parser.add_argument(
        "--problems", nargs="+", default=["goemotions/fear", "goemotions/love", "nber_multi/ED", "20news"]
    )
    args = parser.parse_args()
    problems = {name: MonthlyProblem.named(args.data, name) for name in args.problems}
    for name in args.tables:
        tables[name](problems, args.years)


if __name__ == "__main__":
    main()
