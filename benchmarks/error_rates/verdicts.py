"""How often unchanged files fail or warn, and how often planted faults are reported and rightly attributed.

python -m benchmarks.error_rates.verdicts DATA WORK [--tables unchanged history small faults blame power]
"""

import numpy as np
import polars as pl

from auditor.core.records.rows import UNLABELLED
from benchmarks.support.encoded_data import arguments, encoded
from benchmarks.support.problems import TEST_FILES, Splits
from benchmarks.support.simulation import Auditor, Pool
from benchmarks.support.tables import print_header, print_row, verdict_shares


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
    label, indices = rng.integers(len(splits.classes)), file.indices.copy()
    strange = rng.permutation(np.arange(len(splits.labels), splits.pool.rows.height))
    indices[file.labels == label] = strange[: (file.labels == label).sum()]
    return splits.pool.file(indices, file.labels)._replace(planted=(label,))


def collapse(splits, rng, file):
    """One class's labels stay sound, but three in four of its texts become ones that the model takes for others."""
    label = rng.choice(file.labels)
    others = np.flatnonzero(splits.pool.logits[: len(splits.labels)].argmax(axis=1) != label)
    lost = (file.labels == label) & (rng.random(len(file.labels)) < 0.75)
    indices = np.where(lost, rng.choice(others, len(lost)), file.indices)
    return splits.pool.file(indices, file.labels, rng)._replace(planted=(label,))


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


def unchanged(sets, seeds):
    print_header("data", "unchanged file", "fail", "warn", "inconclusive", "checks that fired")
    files = {"whole": first(None), "300 rows": first(300), "50 rows": first(50), "another class mix": another_mix}
    files |= {"bursts": bursts(1 / 30), "slices": sliced, "30% labelled at random": partly_labelled}
    for name, splits in sets.items():
        for kind, change in files.items():
            print_row(name, kind, *verdict_shares([splits.audit(change, seed) for seed in seeds]))
    for trusted in (1_000, 4_000):
        print_row(
            "300 Zipf classes",
            f"{trusted:,} trusted rows",
            *verdict_shares([long_tail(seed, trusted) for seed in seeds]),
        )


def history(sets, seeds):
    """Each week has a mix of its own, and over ten weeks the classes that are covered worst grow up to tenfold."""
    print_header(
        "data", "runs that fail", "warn", "inconclusive", "checks that fired", "histories with a sustained drop"
    )
    for name, splits in sets.items():
        histories = []
        hardness = np.bincount(splits.labels, splits.wrong) / np.bincount(splits.labels)
        hard = hardness > np.median(hardness)
        for seed in seeds[: len(seeds) // 2]:
            rng = np.random.default_rng(seed)
            simulator = Auditor(splits.pool, splits.stream(rng, 2_000), history=True)
            mixes = (rng.uniform(0.5, 1, len(hard)) * (1 + week * hard) for week in range(10))
            histories.append([simulator.audit(splits.stream(rng, 1_000, mix)) for mix in mixes])
        fired = [any(f.check == "sustained_drop" for audit in each for f in audit.findings) for each in histories]
        print_row(name, *verdict_shares([audit for each in histories for audit in each]), float(np.mean(fired)))


def small(sets, seeds):
    print_header("data", "rows, with coverage 20 points down", "fail", "warn", "inconclusive", "checks that fired")
    for name, splits in sets.items():
        for rows in (30, 40, 50, 100):
            audits = [
                splits.audit(lambda *given, rows=rows: noise(0.2 / 0.9)(*given).take(slice(rows)), s) for s in seeds
            ]
            print_row(name, rows, *verdict_shares(audits))


def faults(sets, seeds):
    print_header("fault in banking77", "fails or warns", "names a planted class")
    for kind, change in {"50% swap": swap, "5% noise": noise(0.05), "one off-topic class": off_topic_class}.items():
        audits = [sets["banking77"].audit(change, seed) for seed in seeds]
        fail, warn, *_ = verdict_shares(audits)
        named = [
            any(audit.planted & set(f.classes) for f in audit.findings if f.severity != "info") for audit in audits
        ]
        print_row(kind, fail + warn, float(np.mean(named)) if audits[0].planted else "")


def blame(sets, seeds):
    """The right cause must be named, and the wrong one in no finding group."""
    print_header("data", "fault", "reported", "right cause", "wrong cause", "neither")
    planted = {"swap": (swap, "labels"), "one-way relabelling": (relabelled, "labels"), "collapse": (collapse, "model")}
    for name, splits in sets.items():
        for kind, (change, right) in planted.items():
            audits = [splits.audit(change, seed) for seed in seeds]
            causes = [{story.cause for story in audit.stories if story.severity != "info"} for audit in audits]
            wrong = np.array([bool(each & ({"labels", "model", "data"} - {right})) for each in causes])
            rightly = np.array([right in each for each in causes]) & ~wrong
            print_row(
                name,
                kind,
                float(np.mean([bool(each) for each in causes])),
                rightly.mean(),
                wrong.mean(),
                (~rightly & ~wrong).mean(),
            )


def power(sets, seeds):
    """Rows that the set misses take the place of others, until true coverage is what the audit says it would catch."""
    print_header(
        "data", "calibration rows", "audited rows", "stated coverage", "caught", "of one class, stated", "caught"
    )
    for name, splits in sets.items():
        for calibration_rows, rows in ((300, 100), (300, 3_000), (3_000, 100), (3_000, 3_000)):
            trials = np.array(
                [_planted_drop(splits, np.random.default_rng(seed), calibration_rows, rows) for seed in seeds]
            )
            means = [float(np.nanmean(each)) if np.isfinite(each).any() else "" for each in trials.T]
            print_row(name, calibration_rows, rows, *means)


def _planted_drop(splits, rng, calibration_rows, rows):
    """Return the stated coverage and whether a drop to it is caught, overall and for one class. NaN if not stated."""
    simulator, file = Auditor(splits.pool, splits.stream(rng, calibration_rows)), splits.stream(rng, rows)
    result, label, outcome = simulator.audit(file), file.labels[0], []
    for index, stated, inside in (
        (0, result.detectable_coverage, np.ones(rows, bool)),
        (1, result.predictors[1].classes[label].detectable_coverage, file.labels == label),
    ):
        if stated is None:
            outcome += [np.nan, np.nan]
            continue
        sets, indices = simulator.baseline.predictors[index].sets(splits.knn_scores), file.indices.copy()
        for each in np.unique(file.labels[inside]):
            of_class = np.flatnonzero(inside & (file.labels == each))
            covered = np.flatnonzero(sets[: len(splits.labels), each] & (splits.labels == each))
            missed = np.flatnonzero(~sets[:, each])
            hit = rng.random(len(of_class)) < stated
            indices[of_class] = np.where(
                hit, rng.choice(covered if len(covered) else missed, len(of_class)), rng.choice(missed, len(of_class))
            )
        wanted = [splits.classes[label]] if index else []
        findings = simulator.audit(file._replace(indices=indices)).findings
        outcome += [stated, any(f.check == "coverage_dropped" and f.classes == wanted for f in findings)]
    return outcome


def main():
    tables = {table.__name__: table for table in (unchanged, history, small, faults, blame, power)}
    parser = arguments(__doc__)
    parser.add_argument("--splits", type=int, default=200)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    args = parser.parse_args()
    off_topic = encoded(args, "banking77", "out_of_scope", folder="clinc150")[0]
    sets = {name: Splits(args, name, [off_topic] if name == "banking77" else []) for name in TEST_FILES}
    for name in args.tables:
        tables[name](sets, range(args.splits))


if __name__ == "__main__":
    main()
