"""Months whose labels are partly wrong: what do the bounds and verdicts get right, with a recheck and without?

    python -m benchmarks.error_rates.rechecks DATA WORK [--tables months width] [--years 10] [--problems ...]

A month has 5,000 rows, of which `sample` chooses 400 for first labels. Each year has a history, and a baseline with
true labels. A problem is a stream with the share of its labels that are flipped, such as 20news:0.06. The first labels
of agnews are its real crowd labels, and its model is a TF-IDF logistic regression on the `true` or the `crowd` labels.
"""

import io
import tempfile
from collections import defaultdict
from contextlib import redirect_stderr
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import auditor
from auditor.commands.pool.command import make_statement
from benchmarks.support.encoded_data import arguments
from benchmarks.support.problems import LoggedSplits, MonthlyProblem, precision_and_recall
from benchmarks.support.simulation import recheck_sheet
from benchmarks.support.tables import print_header, print_row

FIRST_LABELS, RECHECKED, CHANGED_MONTHS = 400, 100, 5
WAYS = ("as given", "disagreements", "rechecked")
PROBLEMS = [f"{name}:{share}" for name in ("20news", "goemotions/love") for share in (0.02, 0.06)]
PROBLEMS += ["goemotions/fear:0.06", "agnews:true", "agnews:crowd"]


def agnews(args, trained_on):
    """Return a file of out-of-fold probabilities, with the true `label` and the `crowd`'s as numbers."""
    if (path := args.work / f"agnews-{trained_on}.parquet").exists():
        return path
    rows, answers = (
        pl.read_parquet(args.data / "noisy_agnews" / f"{name}.parquet") for name in ("data", "data.answers")
    )
    rows = rows.join(answers, on="id", maintain_order="left")
    crowd, true = (rows[name].rank("dense").to_numpy().astype(int) - 1 for name in ("label", "original_label"))
    features = TfidfVectorizer(min_df=2, sublinear_tf=True).fit_transform(rows["text"])
    model, target = LogisticRegression(C=10, max_iter=200), true if trained_on == "true" else crowd
    probabilities = cross_val_predict(model, features, target, method="predict_proba")
    pl.DataFrame({"label": true, "crowd": crowd, "probabilities": probabilities}).write_parquet(path, mkdir=True)
    return path


class NoisyStream:
    def __init__(self, args, name):
        stream, _, noise = name.partition(":")
        if stream == "agnews":
            path = agnews(args, noise)
            self.problem, self.flipped = MonthlyProblem(LoggedSplits(path), 0), None
            self.crowd = pl.read_parquet(path)["crowd"].to_numpy()[-len(self.problem.labels) :]
        else:
            self.problem, self.flipped = MonthlyProblem.named(args.data, stream), float(noise)
        problem = self.problem
        precision, recall = precision_and_recall(problem.labels, problem.predictions, problem.label)
        wrong = self.flipped or np.mean(self.crowd != problem.labels)
        self.truth = {"accuracy": 1 - problem.error, "recall": recall, "precision": precision, "label_error": wrong}

    def month(self, rng, change=None):
        """Return a table with noisy labels, and the true ones. A changed row gets other scores."""
        problem, pool = self.problem, self.problem.splits.pool
        file, classes = problem.month(rng), len(pool.classes)
        if self.flipped is None:
            noisy = self.crowd[file.indices]
        else:
            shifts = (rng.random(len(file.labels)) < self.flipped) * rng.integers(1, classes, len(file.labels))
            noisy = (file.labels + shifts) % classes
        indices = file.indices.copy()
        for label in range(classes):
            share = {None: 0, "drop": 0.1 / (1 - problem.error), "evasion": 2 / 3 * (label == problem.label)}[change]
            changed = (file.labels == label) & (rng.random(len(indices)) < share)
            indices[changed] = rng.choice(np.flatnonzero(problem.predictions != label), changed.sum())
        file = file._replace(indices=indices)
        return pool.table(file._replace(labels=noisy)), pool.table(file)["label"]

    def misses(self, record):
        """Return, for each metric, whether the lower and the upper bound of an audit or a statement are wrong."""
        bounds = {rule.metric: (rule.low, rule.high) for rule in record.requirements if rule.rows}
        if (quality := getattr(record, "label_quality", None)) and quality.low is not None:
            bounds["label_error"] = quality.low, quality.high
        return {name: (low > self.truth[name], high < self.truth[name]) for name, (low, high) in bounds.items()}


class Year:
    def __init__(self, stream, rng, work):
        self.stream, self.rng, self.work = stream, rng, work
        self.simulator, self.rules = stream.problem.new_auditor(rng), stream.problem.rules

    def audits(self, name, change=None):
        """Return a month's audits by the way in which its labels were treated. Each is kept in a folder too."""
        simulator, (table, truth) = self.simulator, self.stream.month(self.rng, change)
        first, rows = simulator.sheet(table, FIRST_LABELS, self.rules), table.drop("label")

        def audit(way, *sheets):
            return simulator.audit(rows, self.rules, self.work / way / name, labels=sheets, period=name)

        results = {"as given": audit("as given", first)}
        if results["as given"].accuracy is None:  # by a false alarm, the sample does not represent the file
            simulator.history.popitem()
            return dict.fromkeys(WAYS, results["as given"])
        recheck = recheck_sheet(self.work / "as given" / name, rows, [first], truth, RECHECKED)
        results["rechecked"] = audit("rechecked", first, recheck)
        if change:  # it is the year's thirteenth month, several times over
            simulator.history.popitem(), simulator.history.popitem()
            return results
        numbers = first["id"].cast(pl.Int64)
        predicted = pl.read_parquet(self.work / "as given" / name / "rows.parquet")["predicted"].gather(numbers)
        disagrees = pl.col("label") != predicted
        relabelled = first.with_columns(label=pl.when(disagrees).then(truth.gather(numbers)).otherwise("label"))
        history, simulator.history = simulator.history, None
        results["disagreements"] = audit("disagreements", relabelled)
        simulator.history = history
        return results

    def statement(self, way, names):
        added = ["label_error<=50%"] if way == "rechecked" else []
        folders = [folder for name in names if (folder := self.work / way / name).exists()]
        return make_statement(folders, added, self.work, io.BytesIO())


def simulate(stream, years):
    """Return each figure's outcomes over all months, quarters and years."""
    seen, names = defaultdict(list), [f"2026-{month:02}" for month in range(1, 13)]
    for seed in range(years):
        with tempfile.TemporaryDirectory() as work:
            year = Year(stream, np.random.default_rng(seed), Path(work))
            for results in map(year.audits, names):
                for way, result in results.items():
                    seen["healthy", way].append(result.verdict)
                    for metric, missed in stream.misses(result).items():
                        seen["month", way, metric].append(missed)
            for way in WAYS:
                for pooled in (names, *(names[start : start + 3] for start in range(0, 12, 3))):
                    for metric, missed in stream.misses(year.statement(way, pooled)).items():
                        seen["pooled", way, metric].append(missed)
            for trial in range(CHANGED_MONTHS):
                for way, result in year.audits(f"drop {trial}", "drop").items():
                    seen["drop", way].append(result.verdict)
                seen["evasion"].append(
                    is_named(stream.problem, year.audits(f"evasion {trial}", "evasion")["rechecked"])
                )
    return seen


def is_named(problem, result):
    """Return whether the summary names the class, and a finding on it is not put down to the labels."""
    groups = [story for story in result.stories if story.severity != "info" and story.cause != "labels"]
    findings = [result.findings[index] for story in groups for index in story.findings]
    name = f"class {problem.name}" if problem.name.isdigit() else problem.name
    return name in result.summary and any(problem.name in finding.classes for finding in findings if finding.counts)


def months(args):
    """Each problem's rows are printed as it ends. A share of wrong bounds is that of the side that errs more often."""

    def share(verdicts, verdict=True):
        return float(np.mean([each == verdict for each in verdicts]))

    def wrong_bounds(misses):
        return float(np.mean(misses, axis=0).max()) if misses else ""

    columns = [(span, way) for span in ("month", "pooled") for way in WAYS]
    cases = [("as given", "fail"), ("rechecked", "fail"), ("rechecked", "inconclusive")]
    for name in args.problems:
        seen = simulate(NoisyStream(args, name), args.years)
        print_header(f"{name}: wrong bounds", *(f"{span}, {way}" for span, way in columns))
        for metric in ("accuracy", "recall", "precision", "label_error"):
            print_row(metric, *(wrong_bounds(seen[span, way, metric]) for span, way in columns))
        print_header("months", "trials", *(f"{way}: {verdict}" for way, verdict in cases))
        for month in ("healthy", "drop"):
            print_row(month, len(seen[month, "as given"]), *(share(seen[month, way], each) for way, each in cases))
        print(f"\nAn evading class is named in {share(seen['evasion']):.1%} of {len(seen['evasion'])} months.")


def width(args):
    """Recheck 200 labels of noisy_agnews, in an audit without a model. Each trial leaves out other 100 rows."""
    rows, answers = (
        pl.read_parquet(args.data / "noisy_agnews" / f"{name}.parquet") for name in ("data", "data.answers")
    )
    truth = answers.select("id", label="original_label")
    print_header("trial", "true error rate", "estimate", "low", "high", "width", "wrong labels in the sheet")
    for trial in range(args.trials):
        data = rows.sample(rows.height - 100, seed=trial) if trial else rows
        with tempfile.TemporaryDirectory() as work, redirect_stderr(io.StringIO()):
            options = {"out": Path(work) / "audit", "no_pdf": True}
            sheet = pl.read_parquet(auditor.sample(auditor.audit(data, **options), rows=200, out=f"{work}/r.parquet"))
            quality = auditor.audit(data, labels=[sheet.drop("label").join(truth, on="id")], **options).label_quality
        wrong = data.join(truth, on="id").select((pl.col("label") != pl.col("label_right")).mean()).item()
        print_row(
            trial, wrong, quality.error_rate, quality.low, quality.high, quality.high - quality.low, quality.overturned
        )


def main():
    tables = {"months": months, "width": width}
    parser = arguments(__doc__)
    parser.add_argument("--years", type=int, default=10)
    parser.add_argument("--trials", type=int, default=3, help="of the interval's width")
    parser.add_argument("--tables", nargs="+", default=list(tables))
    parser.add_argument("--problems", nargs="+", default=PROBLEMS)
    args = parser.parse_args()
    for name in args.tables:
        tables[name](args)


if __name__ == "__main__":
    main()
