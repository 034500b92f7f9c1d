"""How often unchanged files fail or warn, and how often planted faults are reported and rightly blamed.

python -m benchmarks.error_rates.verdicts DATA WORK [--tables unchanged history small faults blame power]
"""

from collections import Counter
from functools import cached_property
from types import SimpleNamespace

import numpy as np
import polars as pl

from auditor.core.records.rows import UNLABELLED
from benchmarks.support.encoded_data import arguments, encoded, numbers
from benchmarks.support.simulation import Auditor, Pool

TESTS = {"banking77": "clean_month", "sst2": "test", "nber": "unchanged"}


class Splits:
    """Clean held-out rows, and after them in the pool any off-topic ones."""

    def __init__(self, args, name, off_topic=()):
        reference, self.classes = encoded(args, name, "reference")
        clean = pl.concat([encoded(args, name, file)[0] for file in ("calibration", TESTS[name])])
        rows, self.labels = pl.concat([clean, *off_topic]), clean["class"].to_numpy()
        self.pool = Pool(
            reference.with_columns(label=pl.Series(self.classes).gather(reference["class"])), rows, self.classes
        )
        self.wrong = clean["logits"].to_numpy().argmax(axis=1) != self.labels

    def audit(self, change, seed):
        """Half the rows calibrate. `change` makes the audited file from the other half."""
        rng = np.random.default_rng(seed)
        calibration, audited = np.array_split(rng.permutation(len(self.labels)), 2)
        auditor = Auditor(self.pool, self.pool.file(calibration, self.labels[calibration]))
        file = change(self, rng, self.pool.file(audited, self.labels[audited]))
        planted = {self.classes[label] for label in file.planted}
        return SimpleNamespace(**dict(auditor.audit(file)), planted=planted)

    @cached_property
    def knn_scores(self):
        """These are the same under every baseline, since all have one reference."""
        auditor = Auditor(self.pool, self.stream(np.random.default_rng(0), 100))
        return auditor.baseline.scorer.score(numbers(self.pool.rows)).knn

    def stream(self, rng, rows, weights=None):
        """New rows like the pool's, with the classes weighted as given."""
        chances = None if weights is None else weights[self.labels] / weights[self.labels].sum()
        places = rng.choice(len(self.labels), rows, p=chances)
        return self.pool.file(places, self.labels[places], rng)


def first(rows):
    return lambda splits, rng, file: file.take(slice(rows))


def another_mix(splits, rng, file):
    return file.take(rng.random(len(file.labels)) < rng.uniform(0.1, 1, len(splits.classes))[file.labels])


def bursts(share):
    """Ten texts come again, each in up to this share of the rows."""

    def change(splits, rng, file):
        rows = len(file.labels)
        again = np.repeat(rng.choice(rows, 10), rng.integers(int(rows * share / 5), int(rows * share), 10))
        return file.take(np.append(np.arange(rows), again))

    return change


def sliced(splits, rng, file):
    return file._replace(slices=rng.zipf(1.5, len(file.labels)).clip(max=12))


def partly_labelled(splits, rng, file):
    return file._replace(labels=np.where(rng.random(len(file.labels)) < 0.3, file.labels, UNLABELLED))


def swap(splits, rng, file):
    a, b = rng.choice(len(splits.classes), 2, replace=False)
    crossed = np.isin(file.labels, (a, b)) & (rng.random(len(file.labels)) < 0.5)
    return file._replace(labels=np.where(crossed, a + b - file.labels, file.labels), planted=(a, b))


def relabelled(splits, rng, file):
    """Half the rows of one class get the label of another."""
    a, b = rng.choice(len(splits.classes), 2, replace=False, p=np.bincount(file.labels) / len(file.labels))
    crossed = (file.labels == a) & (rng.random(len(file.labels)) < 0.5)
    return file._replace(labels=np.where(crossed, b, file.labels), planted=(a, b))


def noise(share):
    def change(splits, rng, file):
        classes, wrong = len(splits.classes), rng.random(len(file.labels)) < share
        return file._replace(labels=(file.labels + wrong * rng.integers(1, classes, len(wrong))) % classes)

    return change


def off_topic_class(splits, rng, file):
    label, places = rng.integers(len(splits.classes)), file.places.copy()
    strange = rng.permutation(np.arange(len(splits.labels), splits.pool.rows.height))
    places[file.labels == label] = strange[: (file.labels == label).sum()]
    return splits.pool.file(places, file.labels)._replace(planted=(label,))


def collapse(splits, rng, file):
    """One class's labels stay sound, but three in four of its texts become ones that the model takes for others."""
    label = rng.choice(file.labels)
    others = np.flatnonzero(splits.pool.logits[: len(splits.labels)].argmax(axis=1) != label)
    lost = (file.labels == label) & (rng.random(len(file.labels)) < 0.75)
    places = np.where(lost, rng.choice(others, len(lost)), file.places)
    return splits.pool.file(places, file.labels, rng)._replace(planted=(label,))


def long_tail(seed, trusted):
    """300 Zipf classes. One file gives both the reference and the calibration rows."""
    rng, classes = np.random.default_rng(seed), 300
    labels = rng.choice(
        classes, trusted + 2_000, p=1 / np.arange(1, classes + 1) / (1 / np.arange(1, classes + 1)).sum()
    )
    logits = rng.standard_normal((len(labels), classes), np.float32)
    logits[np.arange(len(labels)), labels] += 4
    reference, calibration, audited = np.split(np.arange(len(labels)), [trusted // 2, trusted])
    rows = pl.DataFrame({"label": labels, "logits": logits, "text": [f"text {row}" for row in range(len(labels))]})
    pool = Pool(rows[reference], rows, list(map(str, range(classes))))
    return Auditor(pool, pool.file(calibration, labels[calibration])).audit(pool.file(audited, labels[audited]))


def line(*cells):
    print(
        "| " + " | ".join(f"{cell:.1%}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def head(*cells):
    print()
    line(*cells)
    line(*["---"] * len(cells))


def verdicts(audits):
    """The shares that fail, warn and are inconclusive, and the checks that fired."""
    seen = Counter(audit.verdict for audit in audits)
    fired = Counter(check for audit in audits for check in {f.check for f in audit.findings if f.severity != "info"})
    shares = [seen[verdict] / len(audits) for verdict in ("fail", "warn", "inconclusive")]
    return *shares, ", ".join(f"{check} {times}" for check, times in fired.most_common(4))


def unchanged(sets, seeds):
    head("data", "unchanged file", "fail", "warn", "inconclusive", "checks that fired")
    files = {"whole": first(None), "300 rows": first(300), "50 rows": first(50), "another class mix": another_mix}
    files |= {"bursts": bursts(1 / 30), "slices": sliced, "30% labelled at random": partly_labelled}
    for name, splits in sets.items():
        for kind, change in files.items():
            line(name, kind, *verdicts([splits.audit(change, seed) for seed in seeds]))
    for trusted in (1_000, 4_000):
        line("300 Zipf classes", f"{trusted:,} trusted rows", *verdicts([long_tail(seed, trusted) for seed in seeds]))


def history(sets, seeds):
    """Each week has a mix of its own, and over ten weeks the classes that are covered worst grow up to tenfold."""
    head("data", "runs that fail", "warn", "inconclusive", "checks that fired", "histories with a sustained drop")
    for name, splits in sets.items():
        histories = []
        hardness = np.bincount(splits.labels, splits.wrong) / np.bincount(splits.labels)
        hard = hardness > np.median(hardness)
        for seed in seeds[: len(seeds) // 2]:
            rng = np.random.default_rng(seed)
            auditor = Auditor(splits.pool, splits.stream(rng, 2_000), history=True)
            mixes = (rng.uniform(0.5, 1, len(hard)) * (1 + week * hard) for week in range(10))
            histories.append([auditor.audit(splits.stream(rng, 1_000, mix)) for mix in mixes])
        fired = [any(f.check == "sustained_drop" for audit in each for f in audit.findings) for each in histories]
        line(name, *verdicts([audit for each in histories for audit in each]), float(np.mean(fired)))


def small(sets, seeds):
    head("data", "rows, with coverage 20 points down", "fail", "warn", "inconclusive", "checks that fired")
    for name, splits in sets.items():
        for rows in (30, 40, 50, 100):
            audits = [
                splits.audit(lambda *given, rows=rows: noise(0.2 / 0.9)(*given).take(slice(rows)), s) for s in seeds
            ]
            line(name, rows, *verdicts(audits))


def faults(sets, seeds):
    head("fault in banking77", "fails or warns", "names a planted class")
    for kind, change in {"50% swap": swap, "5% noise": noise(0.05), "one off-topic class": off_topic_class}.items():
        audits = [sets["banking77"].audit(change, seed) for seed in seeds]
        fail, warn, *_ = verdicts(audits)
        named = [
            any(audit.planted & set(f.classes) for f in audit.findings if f.severity != "info") for audit in audits
        ]
        line(kind, fail + warn, float(np.mean(named)) if audits[0].planted else "")


def blame(sets, seeds):
    """The right cause must be named, and the wrong one in no story."""
    head("data", "fault", "reported", "right cause", "wrong cause", "neither")
    planted = {"swap": (swap, "labels"), "one-way relabelling": (relabelled, "labels"), "collapse": (collapse, "model")}
    for name, splits in sets.items():
        for kind, (change, right) in planted.items():
            audits = [splits.audit(change, seed) for seed in seeds]
            causes = [{story.cause for story in audit.stories if story.severity != "info"} for audit in audits]
            wrong = np.array([bool(each & ({"labels", "model", "data"} - {right})) for each in causes])
            rightly = np.array([right in each for each in causes]) & ~wrong
            line(
                name,
                kind,
                float(np.mean([bool(each) for each in causes])),
                rightly.mean(),
                wrong.mean(),
                (~rightly & ~wrong).mean(),
            )


def power(sets, seeds):
    """Rows that the set misses take the place of others, until true coverage is what the audit says it would catch."""
    head("data", "calibration rows", "audited rows", "stated coverage", "caught", "of one class, stated", "caught")
    for name, splits in sets.items():
        for calibration_rows, rows in ((300, 100), (300, 3_000), (3_000, 100), (3_000, 3_000)):
            trials = np.array([_falls(splits, np.random.default_rng(seed), calibration_rows, rows) for seed in seeds])
            means = [float(np.nanmean(each)) if np.isfinite(each).any() else "" for each in trials.T]
            line(name, calibration_rows, rows, *means)


def _falls(splits, rng, calibration_rows, rows):
    """The stated coverage and whether that fall is caught, overall and for one class; NaN where none is stated."""
    auditor, file = Auditor(splits.pool, splits.stream(rng, calibration_rows)), splits.stream(rng, rows)
    result, label, outcome = auditor.audit(file), file.labels[0], []
    for place, stated, inside in (
        (0, result.detectable_coverage, np.ones(rows, bool)),
        (1, result.predictors[1].classes[label].detectable_coverage, file.labels == label),
    ):
        if stated is None:
            outcome += [np.nan, np.nan]
            continue
        sets, places = auditor.baseline.predictors[place].sets(splits.knn_scores), file.places.copy()
        for each in np.unique(file.labels[inside]):
            own = np.flatnonzero(inside & (file.labels == each))
            covered = np.flatnonzero(sets[: len(splits.labels), each] & (splits.labels == each))
            missed = np.flatnonzero(~sets[:, each])
            hit = rng.random(len(own)) < stated
            places[own] = np.where(
                hit, rng.choice(covered if len(covered) else missed, len(own)), rng.choice(missed, len(own))
            )
        wanted = [splits.classes[label]] if place else []
        findings = auditor.audit(file._replace(places=places)).findings
        outcome += [stated, any(f.check == "coverage_dropped" and f.classes == wanted for f in findings)]
    return outcome


def main():
    tables = {table.__name__: table for table in (unchanged, history, small, faults, blame, power)}
    parser = arguments(__doc__)
    parser.add_argument("--splits", type=int, default=200)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    args = parser.parse_args()
    off_topic = encoded(args, "banking77", "out_of_scope", folder="clinc150")[0]
    sets = {name: Splits(args, name, [off_topic] * (name == "banking77")) for name in TESTS}
    for name in args.tables:
        tables[name](sets, range(args.splits))


if __name__ == "__main__":
    main()
