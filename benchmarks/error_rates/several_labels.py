"""Multi-label data: false alarms, set sizes, wrong labels, thresholds, sheets, bounds and speed.

python -m benchmarks.error_rates.several_labels DATA WORK GOEMOTIONS_MODEL [--cases alarms sets ...] [--splits 20]
"""

import argparse
import json
import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit, logit
from sklearn.metrics import average_precision_score, precision_recall_fscore_support

import auditor
from auditor.core.records.rows import Rows
from auditor.core.settings import Method, RunPlan
from auditor.data.labelled import name_table
from auditor.runner.baseline.predict import name_lists
from auditor.runner.encoder.encoding import Encoding, probes
from auditor.runner.encoder.opening import open_model
from benchmarks.support.problems import HELD_OUT
from benchmarks.support.simulation import Auditor, Pool
from benchmarks.support.timing import time_command, write_in_parts

PROBLEMS = ("nber_multi", "goemotions", "goemotions-tiny")


class LabelPool(Pool):
    """A drawn file is a table of the pool's rows."""

    def __init__(self, reference, rows, classes):
        super().__init__(reference, rows, classes, multi_label=True)
        self.truth = name_table(rows["label"], classes)

    def table(self, file):
        return self.rows[file.indices].select("label", *self.columns).with_row_index("id")

    def drawn(self, indices):
        return self.file(indices, indices)


def pool_of(args, problem):
    """Logged scores with texts or, for goemotions-tiny, the model's own logits and vectors."""
    name = problem.removesuffix("-tiny")

    def read(file):
        rows = pl.read_parquet(args.data / name / f"{file}.parquet").rename({"labels": "label"})
        probabilities = rows["scores"].struct.unnest()
        if problem == name:
            return rows.with_columns(logits=logit(probabilities.to_numpy().clip(1e-6, 1 - 1e-6))), probabilities.columns
        if not (path := args.work / f"{problem}.{file}.npz").exists():
            model = open_model(RunPlan(model=str(args.model)), list(probes(Method()).values()))
            encoded = Encoding(Method(), model)(Rows(0, rows))
            np.savez(path, logits=encoded.logits, embedding=encoded.vectors, classes=model.info.classes)
        with np.load(path) as saved:
            return rows.with_columns(logits=saved["logits"], embedding=saved["embedding"]), saved["classes"].tolist()

    reference, classes = read("reference")
    return LabelPool(reference.head(10_000), pl.concat(read(file)[0] for file in HELD_OUT[name]), classes)


def splits(pool, count, **options):
    """Yield a baseline on a random half of the pool, the other half's indices, and a generator."""
    for seed in range(count):
        rng = np.random.default_rng(seed)
        calibration, rest = np.array_split(rng.permutation(pool.rows.height), 2)
        yield Auditor(pool, pool.drawn(calibration), **options), rest, rng


def alarms(args):
    print("| scores | files | rows | fail | warn | coverage | invisible label named | another label fails |")
    for problem in PROBLEMS:
        pool, seen, coverages = pool_of(args, problem), Counter(), []
        for baseline, rest, rng in splits(pool, args.splits):
            for _ in range(5):
                indices = rng.choice(rest, min(len(rest), 3_000) * 9 // 10, replace=False)
                result = baseline.audit(pool.drawn(indices))
                seen.update([result.verdict, "files", *(each.check for each in result.findings if each.counts)])
                coverages.append(np.mean([each.coverage for each in result.predictors[0].classes if each.rows]))
            for _ in range(3):
                seen.update(with_an_invisible_label(pool, baseline, rest, rng))
        shares = [seen[name] / seen["files"] for name in ("fail", "warn")]
        print(
            f"| {problem} | {seen['files']} | {len(indices):,} | {shares[0]:.1%} | {shares[1]:.1%} | "
            f"{np.mean(coverages):.1%} | {seen['named']} of {seen['planted']} | {seen['other']} |  {dict(seen)}",
            flush=True,
        )


def with_an_invisible_label(pool, baseline, indices, rng):
    """A third of a label's rows get the score of a row that lacks it. The label is one of the five commonest."""
    label = rng.choice(np.argsort(-pool.truth.sum(axis=0))[:5])
    table, applies = pool.table(pool.drawn(indices)), pool.truth[indices, label]
    logits, hidden = table["logits"].to_numpy().copy(), applies & (rng.random(len(indices)) < 1 / 3)
    logits[hidden, label] = rng.choice(logits[~applies, label], hidden.sum())
    findings = [each for each in baseline.audit(table.with_columns(logits=logits)).findings if each.counts]
    failed = {name for each in findings if each.severity == "fail" for name in each.classes}
    named = any(pool.classes[label] in each.classes for each in findings)
    outcomes = {"planted": True, "named": named, "other": failed - {pool.classes[label]}}
    return [name for name, happened in outcomes.items() if happened]


def periods(args):
    folder = args.data / "nber_multi"
    baseline = calibrated(args, "nber_multi", logits_column="scores")
    for path in sorted(folder.glob("20*.parquet")):
        result = auditor.audit(path, baseline=baseline, out=args.work / "audit", no_pdf=True)
        new = [name for each in result.findings if each.check == "unknown_labels" for name in each.classes]
        has_dev = pl.read_parquet(path)["labels"].list.contains("DEV").sum()
        print(f"{path.stem}: {result.verdict}, coverage {result.predictors[0].coverage:.1%}, {has_dev} DEV: {new}")


def calibrated(args, name, **options):
    shutil.rmtree(args.work / "baseline", ignore_errors=True)
    trusted = {role: args.data / name / f"{role}.parquet" for role in ("reference", "calibration")}
    return auditor.calibrate(**trusted, out=args.work / "baseline", **options)


def sets(args):
    """This also holds the predictions against transformers, and the figures against scikit-learn."""
    from transformers import pipeline

    test = pl.read_parquet(args.data / "goemotions" / "test.parquet")
    baseline = calibrated(args, "goemotions", model=args.model, threshold=[0.3, "joy=0.1"])
    result = auditor.audit(test, baseline=baseline, out=args.work / "audit", no_pdf=True)
    for each in result.predictors:
        print(f"{each.name}: {each.mean_set_size:.2f} labels a row, coverage {each.coverage:.1%}")
    classes, rows = list(result.thresholds), pl.read_parquet(result.folder / "rows.parquet")
    theirs = pipeline("text-classification", str(args.model), top_k=None)(test["text"].to_list(), truncation=True)
    expected = [{each["label"] for each in row if each["score"] >= result.thresholds[each["label"]]} for row in theirs]
    alike = sum(set(own) == other for own, other in zip(rows["predicted"], expected, strict=True))
    print(f"rows answered as by transformers: {alike} of {len(rows)}")
    tables = name_table(rows["label"], classes), name_table(rows["predicted"], classes)
    ours = np.array([[each.precision or 0, each.recall, each.f1] for each in (*result.classes, result.micro)])
    by_label, micro = (
        precision_recall_fscore_support(*tables, average=each, zero_division=0)[:3] for each in (None, "micro")
    )
    print(f"largest gap to scikit-learn: {np.abs(ours - np.vstack([np.transpose(by_label), micro])).max():.1g}")


def wrong_labels(args):
    from cleanlab.multilabel_classification.rank import get_label_quality_scores

    print("| scores | planted | average precision | cleanlab's |")
    for problem in PROBLEMS:
        pool, found = pool_of(args, problem), {}
        for baseline, rest, rng in splits(pool, min(args.splits, 5)):
            for kind in ("missing", "extra", "both"):
                truth, planted = plant(pool.truth[rest], kind, rng)
                table = pool.table(pool.drawn(rest)).with_columns(label=name_lists(truth, pool.classes))
                result = auditor.audit(table, baseline=baseline.path, out=args.work / "audit", no_pdf=True)
                ours = pl.read_parquet(result.folder / "rows.parquet")["label_error_score"]
                theirs = get_label_quality_scores(
                    [np.flatnonzero(row).tolist() for row in truth], expit(pool.logits[rest])
                )
                found.setdefault(kind, []).append([average_precision_score(planted, each) for each in (ours, -theirs)])
                shutil.rmtree(result.folder)
        for kind, scores in found.items():
            print(
                f"| {problem} | {kind} | {' | '.join(f'{each:.3f}' for each in np.mean(scores, axis=0))} |", flush=True
            )


def plant(truth, kind, rng):
    """A tenth of the rows lose one of their labels, or gain one at random."""
    truth, planted = truth.copy(), rng.random(len(truth)) < 0.1
    for row in np.flatnonzero(planted):
        loses = kind == "missing" or (kind == "both" and rng.random() < 0.5)
        truth[row, rng.choice(np.flatnonzero(truth[row] == loses))] ^= True
    return truth, planted


def thresholds(args):
    """The promise is judged on the whole pool, of which the calibration rows are a draw with replacement."""
    from mapie.risk_control import MultiLabelClassificationController

    print("| scores | precision | by | labels answered | of those, kept | mean recall | micro recall |")
    for problem in PROBLEMS:
        pool = pool_of(args, problem)
        probabilities = expit(pool.logits.astype(float))
        for target in (0.5, 0.7):
            found = {"auto": [], "MAPIE": []}
            for seed in range(args.splits):
                indices = np.random.default_rng(seed).integers(len(probabilities), size=len(probabilities) // 2)
                drawn = pool.table(pool.drawn(indices)).with_columns(text=pl.format("{} {}", "text", "id"))
                found["auto"].append(
                    kept_promises(pool.truth, probabilities >= auto_thresholds(pool, drawn, target), target)
                )
                peer = MultiLabelClassificationController(
                    predict_function=lambda rows: rows,
                    risk="precision",
                    method="ltt",
                    target_level=target,
                    confidence_level=0.95,
                )
                predictions = peer.calibrate(probabilities[indices], pool.truth[indices].astype(int)).predict(
                    probabilities
                )
                found["MAPIE"].append(kept_promises(pool.truth, predictions.reshape(probabilities.shape), target))
            for name, each in found.items():
                answered, kept, macro, micro = np.mean(each, axis=0)
                shares = " | ".join(f"{share:.1%}" for share in (kept / max(answered, 1e-9), macro, micro))
                print(f"| {problem} | {target:.0%} | {name} | {answered:.1f} | {shares} |", flush=True)


def auto_thresholds(pool, calibration, target):
    """A label that no threshold can serve has no promise, and counts here as never answered."""
    from auditor.core.records.rows import Encoded
    from auditor.core.thresholds import given_thresholds
    from auditor.runner.baseline.label_thresholds import with_label_thresholds
    from auditor.runner.baseline.selection import EncodedRows

    plan = RunPlan(multi_label=True, threshold="auto", require=f"precision[*]>={target}")
    numbers = np.arange(len(calibration), dtype=np.uint64)
    rows = EncodedRows(calibration, numbers, numbers, Encoded(calibration["logits"].to_numpy()))
    chosen = given_thresholds(with_label_thresholds(plan, rows, pool.classes, plan)[0].threshold, pool.classes)
    return np.array([chosen.get(label, np.inf) for label in range(len(pool.classes))])


def kept_promises(truth, predictions, target):
    hits, given = (truth & predictions).sum(axis=0), predictions.sum(axis=0)
    return (
        (given > 0).sum(),
        ((given > 0) & (hits >= target * given)).sum(),
        np.mean(hits / truth.sum(axis=0)),
        hits.sum() / truth.sum(),
    )


def month_of(pool, rest, rng, rows):
    return pool.table(pool.drawn(rng.choice(rest, rows))).with_columns(text=pl.format("{} {}", "text", "id"))


def sheets(args):
    """Each label's own sheet is drawn for its rules alone. It grows until its bounds are as tight."""
    sizes = (50, 100, 200, 400, 800, 1_200)
    for problem in ("nber_multi", "goemotions-tiny"):
        pool = pool_of(args, problem)
        baseline, rest, rng = next(splits(pool, 1, threshold=0.2))
        month, answered = month_of(pool, rest, rng, 10_000), (pool.logits[rest] > logit(0.2)).sum(axis=0)
        rules = {
            name: [f"precision[{name}]>=50%", f"recall[{name}]>=50%"] for name in np.array(pool.classes)[answered >= 20]
        }

        def widths(rows, rules, month=month, baseline=baseline):
            result = baseline.audit(month.drop("label"), rules, labels=[baseline.sheet(month, rows, rules)])
            return np.array([1 if each.low is None else each.high - each.low for each in result.requirements])

        joint = widths(1_200, [rule for own in rules.values() for rule in own]).reshape(-1, 2).mean(axis=1)
        needed = []
        for own, width in zip(rules.values(), joint, strict=True):
            reached = np.minimum.accumulate([widths(rows, own).mean() for rows in sizes])
            needed.append(np.exp(np.interp(-width, -reached, np.log(sizes))))
        print(
            f"{problem}: {len(rules)} labels, mean width {joint.mean():.1%}; a sheet for each: {sum(needed):,.0f} rows",
            flush=True,
        )


def bounds(args):
    """How often is a one-sided 95% bound over all labels on the wrong side of the month's true figure?"""
    rules = ["precision>=50%", "recall>=50%", "f1>=50%", "accuracy>=30%"]
    for problem in ("nber_multi", "goemotions"):
        pool = pool_of(args, problem)
        baseline, rest, rng = next(splits(pool, 1, threshold=0.2, predictors="entmax", max_reference=200))
        wrong = []
        for _ in range(10 * args.splits):
            month = month_of(pool, rest, rng, 2_000)
            truth, given = name_table(month["label"], pool.classes), month["logits"].to_numpy() >= logit(0.2)
            true = [
                *precision_recall_fscore_support(truth, given, average="micro")[:3],
                (truth == given).all(axis=1).mean(),
            ]
            own = baseline.audit(month.drop("label"), rules, labels=[baseline.sheet(month, 150, rules)]).requirements
            wrong.append(
                [
                    [each.rows and each.low > value, each.rows and each.high < value]
                    for each, value in zip(own, true, strict=True)
                ]
            )
        print(
            f"{problem}, {len(wrong)} sheets of 150 rows:",
            dict(zip(rules, np.mean(wrong, axis=0).tolist(), strict=True)),
            flush=True,
        )


def speed(args):
    """The single-label twin has the same weights, and each row's first label."""
    os.environ["CONFIDE_AUDIT_CACHE"] = str(args.work / "cache")
    folder, twin = args.data / "goemotions", args.work / "goemotions-single"
    shutil.copytree(args.model, twin, dirs_exist_ok=True, copy_function=shutil.copyfile)
    config = json.loads((twin / "config.json").read_text()) | {"problem_type": "single_label_classification"}
    (twin / "config.json").write_text(json.dumps(config))
    files = {
        name: pl.read_parquet(folder / f"{name}.parquet").drop("scores")
        for name in ("reference", "calibration", "test")
    }
    models = {"several": (args.model, pl.col("labels")), "single": (twin, pl.col("labels").list.first())}

    def many(rows):
        def numbered(start, count):
            drawn = (
                files["test"]
                .sample(count, with_replacement=True, seed=start)
                .with_columns(id=pl.int_range(count) + start)
            )
            return drawn.with_columns(labels, text=pl.format("{} #{}", "text", "id"))

        return write_in_parts(args.work / f"{kind}-{rows}.parquet", rows, numbered)

    print("| command | seconds | CPU seconds | peak MB |")
    for kind, (model, labels) in models.items():
        shutil.rmtree(args.work / kind, ignore_errors=True)
        trusted = {role: files[role].with_columns(labels) for role in ("reference", "calibration")}
        auditor.calibrate(**trusted, model=model, out=args.work / kind)
        for rows in (5_000, 100_000, 1_000_000) if kind == "several" else (5_000, 100_000):
            time_command(
                f"{kind}: run, {rows:,} rows",
                "run",
                many(rows),
                "--baseline",
                args.work / kind,
                "--out",
                args.work / "audit",
            )


CASES = {each.__name__: each for each in (alarms, periods, sets, wrong_labels, thresholds, sheets, bounds, speed)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("data", "work", "model"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--splits", type=int, default=20)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    for name in args.cases:
        CASES[name](args)


if __name__ == "__main__":
    main()
