"""How often clean files fail or warn, and how often planted faults are reported, over random re-splits of real rows.

python benchmarks/verdicts.py DATA WORK
"""

from collections import Counter

import numpy as np
import polars as pl
from encoded_data import arguments, encoded
from simulation import Auditor, Pool

from auditor.inputs.keys import row_keys
from auditor.records.rows import Encoded, Rows


def numbers(frame):
    return Encoded(frame["logits"].to_numpy(), frame["embedding"].to_numpy())


class Splits:
    """Clean held-out rows, and after them in the pool any off-topic ones."""

    def __init__(self, args, name, test, off_topic=()):
        reference, self.classes = encoded(args, name, "reference")
        clean = pl.concat([encoded(args, name, file)[0] for file in ("calibration", test)])
        rows, self.labels = pl.concat([clean, *off_topic]), clean["class"].to_numpy()
        keys = row_keys(Rows(0, rows))
        self.pool = Pool(numbers(reference), reference["class"].to_numpy(), numbers(rows), keys, self.classes)

    def audit(self, change, seed):
        rng = np.random.default_rng(seed)
        calibration, audited = np.array_split(rng.permutation(len(self.labels)), 2)
        audited, labels, planted = change(self, rng, audited, self.labels[audited])
        audit = Auditor(self.pool, self.pool.file(calibration, self.labels[calibration])).audit(
            self.pool.file(audited, labels)
        )
        return audit.verdict, audit.findings, planted


def first(rows):
    return lambda splits, rng, audited, labels: (audited[:rows], labels[:rows], None)


def another_mix(splits, rng, audited, labels):
    kept = rng.random(len(labels)) < rng.uniform(0.1, 1, len(splits.classes))[labels]
    return audited[kept], labels[kept], None


def bursts(splits, rng, audited, labels):
    rows = np.append(np.arange(len(audited)), np.repeat(rng.choice(len(audited), 10), rng.integers(20, 100, 10)))
    return audited[rows], labels[rows], None


def swap(splits, rng, audited, labels):
    a, b = rng.choice(len(splits.classes), 2, replace=False)
    crossed = np.isin(labels, (a, b)) & (rng.random(len(labels)) < 0.5)
    return audited, np.where(crossed, a + b - labels, labels), {splits.classes[a], splits.classes[b]}


def noise(splits, rng, audited, labels):
    classes, wrong = len(splits.classes), rng.random(len(labels)) < 0.05
    return audited, (labels + wrong * rng.integers(1, classes, len(labels))) % classes, set()


def off_topic_class(splits, rng, audited, labels):
    label = rng.integers(len(splits.classes))
    strange = rng.permutation(np.arange(len(splits.labels), len(splits.pool.keys)))
    audited = audited.copy()
    audited[labels == label] = strange[: (labels == label).sum()]
    return audited, labels, {splits.classes[label]}


def fall_of_20_points(rows):
    def change(splits, rng, audited, labels):
        classes, wrong = len(splits.classes), rng.random(rows) < 0.2 / 0.9
        return audited[:rows], (labels[:rows] + wrong * rng.integers(1, classes, rows)) % classes, set()

    return change


CLEAN = {"whole": first(None), "300 rows": first(300), "another class mix": another_mix, "bursts": bursts}
FAULTS = {"50% swap": swap, "5% noise": noise, "one off-topic class": off_topic_class}


def main():
    parser = arguments(__doc__)
    parser.add_argument("--splits", type=int, default=200)
    args = parser.parse_args()
    off_topic = encoded(args, "banking77", "out_of_scope", folder="clinc150")[0]
    sets = {"banking77": Splits(args, "banking77", "clean_month", [off_topic]), "sst2": Splits(args, "sst2", "test")}

    def share(count):
        return f"{count / args.splits:.1%}"

    print("| data | file | fail | warn | inconclusive | checks that fired |\n| --- | --- | --- | --- | --- | --- |")
    small = {f"{rows} rows": first(rows) for rows in (30, 50)}
    falls = {f"{rows} rows, 20 points fallen": fall_of_20_points(rows) for rows in (30, 40, 50, 100)}
    for name, splits in sets.items():
        for kind, change in (CLEAN | small | falls).items():
            audits = [splits.audit(change, seed) for seed in range(args.splits)]
            verdicts = Counter(verdict for verdict, *_ in audits)
            fired = Counter(
                check for _, found, _ in audits for check in {f.check for f in found if f.severity != "info"}
            )
            shares = " | ".join(share(verdicts[verdict]) for verdict in ("fail", "warn", "inconclusive"))
            print(
                f"| {name} | {kind} | {shares} | {', '.join(f'{c} {n}' for c, n in fired.most_common())} |", flush=True
            )
    print("\n| fault in banking77 | reported | a planted class is named | fails |\n| --- | --- | --- | --- |")
    for kind, change in FAULTS.items():
        audits = [sets["banking77"].audit(change, seed) for seed in range(args.splits)]
        named = sum(
            any(planted & set(f.classes) for f in found if f.severity != "info") for _, found, planted in audits
        )
        verdicts = Counter(verdict for verdict, *_ in audits)
        reported = share(verdicts["fail"] + verdicts["warn"])
        print(
            f"| {kind} | {reported} | {share(named) if audits[0][2] else ''} | {share(verdicts['fail'])} |", flush=True
        )


if __name__ == "__main__":
    main()
