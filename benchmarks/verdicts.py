"""How often clean files fail or warn, and how often planted faults are reported, over random re-splits of real rows.

python benchmarks/verdicts.py DATA BANKING77_MODEL --work WORK
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl

sys.path.insert(0, str(Path(__file__).parents[1]))

from auditor.engine.keys import row_keys
from auditor.engine.model import model_classes, open_model
from auditor.records.model import Probe
from auditor.records.rows import Encoded, Rows
from auditor.settings import Settings
from benchmarks.simulation import Pool

SST2_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PROBE = Probe("last", "mean")


def load(model, file, work):
    """A file's encoded rows, labels (-1 where the model lacks the class) and keys."""
    settings, frame = Settings(model=str(model)), pl.read_parquet(file)
    saved = work / f"{Path(model).name}.{file.parent.name}.{file.stem}.npz"
    if not saved.exists():
        outputs = open_model(settings, [PROBE]).encode(frame["text"].to_list(), None, [PROBE])
        np.savez(saved, logits=outputs.logits, vectors=outputs.vectors[PROBE])
    index = {name.lower(): at for at, name in enumerate(model_classes(settings))}
    labels = np.array([index.get(label.lower(), -1) for label in frame["label"]])
    return Encoded(np.load(saved)["logits"], np.load(saved)["vectors"]), labels, row_keys(Rows(0, frame))


class Splits:
    """Clean held-out rows, and after them in the pool any off-topic ones."""

    def __init__(self, model, reference, held_out, work, off_topic=()):
        parts = [load(model, file, work) for file in (*held_out, *off_topic)]
        rows, labels, keys = zip(*parts, strict=True)
        self.labels, self.classes = np.concatenate(labels[: len(held_out)]), model_classes(Settings(model=str(model)))
        self.pool = Pool(*load(model, reference, work)[:2], Encoded.join(rows), np.concatenate(keys), self.classes)

    def audit(self, change, seed):
        rng = np.random.default_rng(seed)
        calibration, audited = np.array_split(rng.permutation(len(self.labels)), 2)
        audited, labels, planted = change(self, rng, audited, self.labels[audited])
        return *self.pool.audit(calibration, self.labels[calibration], audited, labels), planted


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
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--work", type=Path, required=True, help="a folder that keeps the encoded rows")
    parser.add_argument("--splits", type=int, default=200)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    banking, sst2 = args.data / "banking77", args.data / "sst2"
    sets = {
        "banking77": Splits(
            args.model, banking / "reference.parquet", [banking / "calibration.parquet", banking / "clean_month.parquet"],
            args.work, [args.data / "clinc150" / "out_of_scope.parquet"],
        ),
        "sst2": Splits(SST2_MODEL, sst2 / "reference.parquet", [sst2 / "calibration.parquet", sst2 / "test.parquet"], args.work),
    }  # fmt: skip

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
