"""How many months prove a rule that holds, and what does `pool` cost?

    python -m benchmarks.error_rates.proofs DATA WORK [--tables proofs speed] [--months 60]

Months of 20news, each with 400 labels that `sample` chose, are audited once. Each trial pools some of them at random.
"""

import shutil
import subprocess
import sys
import time

import numpy as np

import auditor
from benchmarks.support.encoded_data import arguments
from benchmarks.support.problems import LoggedSplits, precision_and_recall
from benchmarks.support.simulation import Auditor
from benchmarks.support.tables import print_header, print_row

ROWS, LABELS, SMALL_CLASS = 10_000, 400, 19
MEASURED = """
import sys
import auditor
auditor.pool(sys.argv[2:], out=sys.argv[1], no_pdf=True)
print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024)
"""


def audited_months(splits, folder, months, rules, rows=ROWS):
    rng = np.random.default_rng(0)
    approved = Auditor(splits.pool, splits.stream(rng, 3_000))
    shutil.rmtree(folder, ignore_errors=True)
    for month in range(months):
        table = splits.pool.table(splits.stream(rng, rows))
        options = {"labels": [approved.sheet(table, LABELS, rules)], "require": rules, "no_pdf": True}
        yield auditor.audit(table.drop("label"), baseline=approved.path, out=folder / str(month), **options).folder


def proofs(splits, args):
    precision, recall = precision_and_recall(splits.labels, splits.pool.logits.argmax(axis=1), SMALL_CLASS)
    rules = {
        "accuracy, 2 points of room": f"accuracy>={1 - splits.wrong.mean() - 0.02:.4f}",
        "a small class's precision, 4 points": f"precision[{SMALL_CLASS}]>={precision - 0.04:.4f}",
        "its recall, 12 points": f"recall[{SMALL_CLASS}]>={recall - 0.12:.4f}",
    }
    print_header("rule", "one month", "a quarter", "a year")
    for title, rule in rules.items():
        months, rng = list(audited_months(splits, args.work / "months", args.months, [rule])), np.random.default_rng(1)

        def passes(size, months=months, rng=rng):
            chosen = rng.choice(months, size, replace=False)
            shutil.rmtree(args.work / "statement", ignore_errors=True)
            return auditor.pool(chosen, out=args.work / "statement", no_pdf=True).requirements[0].status == "met"

        print_row(title, *(float(np.mean([passes(size) for _ in range(args.months)])) for size in (1, 3, 12)))


def speed(splits, args):
    """Each pooling is a process of its own, whose peak is read from /proc, since `ru_maxrss` keeps the parent's."""
    weeks = list(audited_months(splits, args.work / "weeks", 52, ["accuracy>=80%", "recall[*]>=50%"], 100_000))
    print_header("audits of 100,000 rows", "seconds", "peak MB")
    for size in (4, 13, 52):
        shutil.rmtree(args.work / "year", ignore_errors=True)
        start = time.perf_counter()
        peak = subprocess.check_output([sys.executable, "-c", MEASURED, args.work / "year", *weeks[:size]], text=True)
        print_row(size, f"{time.perf_counter() - start:.1f}", peak.strip())


def main():
    tables = {"proofs": proofs, "speed": speed}
    parser = arguments(__doc__)
    parser.add_argument("--months", type=int, default=60)
    parser.add_argument("--tables", nargs="+", default=list(tables))
    args = parser.parse_args()
    splits = LoggedSplits(args.data / "logged" / "20news.parquet")
    for name in args.tables:
        tables[name](splits, args)


if __name__ == "__main__":
    main()
