"""Are the bounds on a rule right, what does choosing the rows gain, and do sampled audits keep their false-alarm rate?

python -m benchmarks.error_rates.requirements DATA WORK [--tables bounds metrics pooled gain alarms]

A population of 100,000 rows is drawn from each real model's held-out rows, so that its true rates are known.
"""

import numpy as np
import polars as pl
from scipy.special import softmax
from sklearn.metrics import f1_score

from auditor.commands.sample.predictions import label_probabilities, label_shares_by_prediction
from auditor.commands.sample.probabilities import PredictionBatch, SampledRule, draw, sampling_probabilities
from auditor.core.records.rows import UNLABELLED
from auditor.core.rules import parse_rule
from auditor.stats.bounds import Rate
from auditor.stats.rates import Rates
from auditor.stats.sums import RateSums
from auditor.stats.table import RowTable
from benchmarks.support.encoded_data import arguments
from benchmarks.support.problems import LoggedSplits, Splits
from benchmarks.support.simulation import Auditor
from benchmarks.support.tables import print_header, print_row, verdict_shares

POPULATION, LABELS, CALIBRATION_ROWS = 100_000, 400, 3_000
UNIFORM = np.full(POPULATION, 1 / POPULATION)
Z = 1.645


class Population:
    def __init__(self, name, logits, labels):
        self.name, self.classes = name, logits.shape[1]
        self.indices = np.random.default_rng(0).integers(len(labels), size=POPULATION)
        self.probabilities, self.labels = softmax(logits[self.indices], axis=1), labels[self.indices]
        self.predicted, self.confidence = self.probabilities.argmax(axis=1), self.probabilities.max(axis=1)
        label_shares = label_shares_by_prediction(
            self.predicted[:CALIBRATION_ROWS], self.labels[:CALIBRATION_ROWS], self.classes
        )
        self.expected = label_probabilities(logits[self.indices], label_shares[self.predicted])
        self.automate = self.confidence >= np.quantile(self.confidence, 0.1)
        sizes = np.bincount(self.predicted, minlength=self.classes)
        self.small = int(np.argsort(sizes)[self.classes // 4])  # a quarter of the classes are predicted less often

    def rule(self, metric, target=0.5):
        return parse_rule(f"accuracy>={target}" if metric == "accuracy" else f"{metric}[{self.small}]>={target}")

    def sampling_probabilities(self, metrics):
        """Return each row's sampling probability, as `sample` computes it."""
        groups = np.zeros(POPULATION, np.int64)
        rules = [SampledRule(self.rule(each), None if each == "accuracy" else [self.small], groups) for each in metrics]
        batch = PredictionBatch(0, self.expected, self.predicted, None, self.automate)
        return sampling_probabilities(rules, lambda: [batch], np.ones(POPULATION, bool), LABELS)

    def escalated(self, rng):
        """The least confident 200 rows, and a random 200 of the rest."""
        order = np.argsort(self.confidence, kind="stable")
        rest = rng.choice(order[LABELS // 2 :], LABELS // 2, replace=False)
        return np.append(order[: LABELS // 2], rest), np.repeat(
            [1, (POPULATION - LABELS // 2) / (LABELS // 2)], LABELS // 2
        )

    def designs(self, metrics):
        """Return a function for each design, from a generator to the rows that get a label and their weights."""
        even, chosen = UNIFORM, self.sampling_probabilities(metrics)
        return {
            "even": lambda rng: draw(even, rng.random(POPULATION), LABELS),
            "chosen": lambda rng: draw(chosen, rng.random(POPULATION), LABELS),
            "escalated": self.escalated,
        }

    def turned_wrong(self):
        """The labels after 5% of the predictions in the more confident half have become wrong."""
        rng = np.random.default_rng(1)
        turned = (self.confidence >= np.median(self.confidence)) & (rng.random(POPULATION) < 0.05)
        return np.where(
            turned, (self.predicted + rng.integers(1, self.classes, POPULATION)) % self.classes, self.labels
        )

    def counted_mask(self, metric, labels):
        return {"accuracy": labels >= 0, "precision": self.predicted == self.small, "recall": labels == self.small}[
            metric
        ]

    def rates(self, labels, rows, weights):
        """Return the rates as `run --labels` computes them, knowing only the weights of the labelled rows."""
        given, own = np.full(POPULATION, UNLABELLED), np.full(POPULATION, np.nan)
        given[rows], own[rows] = labels[rows], weights
        names = pl.Series([*map(str, range(self.classes)), None])
        columns = {"label": names.gather(given), "predicted": names.gather(self.predicted), "weight": own}
        table = pl.DataFrame(columns | {"automate": self.automate}, nan_to_null=True)
        return Rates(RateSums.of(RowTable(table, names[:-1].to_list(), [])), self.classes)

    def rate(self, rates, metric):
        return rates.rate(metric, None if metric == "accuracy" else [self.small])[0, 0]


def normal_bounds(right, weights):
    """The usual interval for a weighted mean."""
    mean = np.average(right, weights=weights)
    error = np.sqrt((weights**2 * (right - mean) ** 2).sum()) / weights.sum()
    return mean - Z * error, mean + Z * error


def ppi_bounds(population, metric, right, rows, weights):
    """ppi_py's interval, with the model's confidence as the prediction. Recall is no mean over known rows."""
    from ppi_py import ppi_mean_ci

    guesses = population.confidence[population.counted_mask(metric, population.labels)]
    low, high = ppi_mean_ci(right.astype(float), population.confidence[rows], guesses, alpha=0.1, w=weights)
    return float(np.ravel(low)[0]), float(np.ravel(high)[0])


def bounds(populations, trials):
    """Of each method, the share of trials in which its worse bound is on the wrong side of the truth."""
    metrics = ("accuracy", "precision", "recall")
    print_header("data", "design", "labels", *(f"{metric}: ours, normal, ppi" for metric in metrics))
    for population in populations:
        for design, choose in population.designs(metrics).items():
            for state, labels in (("as they are", population.labels), ("5% turned wrong", population.turned_wrong())):
                right = labels == population.predicted
                truths = {metric: right[population.counted_mask(metric, labels)].mean() for metric in metrics}
                wrong = {metric: np.zeros((3, 2)) for metric in metrics}
                for seed in range(trials):
                    rows, weights = choose(np.random.default_rng(seed))
                    rates = population.rates(labels, rows, weights)
                    for metric in metrics:
                        rate, inside = population.rate(rates, metric), population.counted_mask(metric, labels)[rows]
                        found = [(rate.low(0.05), rate.high(0.05))] if inside.any() else []
                        found += [normal_bounds(right[rows[inside]], weights[inside])] if inside.any() else []
                        if inside.sum() > 1 and metric != "recall":
                            found.append(
                                ppi_bounds(population, metric, right[rows[inside]], rows[inside], weights[inside])
                            )
                        for method, (low, high) in enumerate(found):
                            wrong[metric][method] += low > truths[metric], high < truths[metric]
                shares = [wrong[metric].max(axis=1)[: 2 if metric == "recall" else 3] / trials for metric in metrics]
                print_row(population.name, design, state, *(", ".join(f"{each:.1%}" for each in row) for row in shares))


def other_metrics(populations, trials):
    """The same for the metrics that no peer bounds. The truth is scikit-learn's, or a plain mean."""
    metrics = ("f1", "false_positive_rate", "automation_miss")
    print_header("data", "design", *metrics)
    for population in populations:
        applies, answered = population.labels == population.small, population.predicted == population.small
        waved_through = population.automate & ~answered
        truths = f1_score(applies, answered), answered[~applies].mean(), waved_through[applies].mean()
        for design, choose in population.designs(metrics).items():
            wrong = np.zeros((len(metrics), 2))
            for seed in range(trials):
                rates = population.rates(population.labels, *choose(np.random.default_rng(seed)))
                for index, (metric, truth) in enumerate(zip(metrics, truths, strict=True)):
                    rate = population.rate(rates, metric)
                    wrong[index] += rate.low(0.05) > truth, rate.high(0.05) < truth
            print_row(population.name, design, *(wrong.max(axis=1) / trials).tolist())


def pooled(populations, trials):
    """Six months of other sizes, each in one of the three designs. In two of them the model is worse."""
    metrics, sizes = ("accuracy", "precision", "recall"), (1, 0.3, 4, 1, 2, 0.5)
    print_header("data", *metrics)
    for population in populations:
        designs, states = [*population.designs(metrics).values()], (population.labels, population.turned_wrong())
        months = [(size, designs[month % 3], states[month in (2, 3)]) for month, size in enumerate(sizes)]
        wrong = np.zeros((len(metrics), 2))
        truths = [
            np.average(
                np.concatenate([labels == population.predicted for _, _, labels in months]),
                weights=np.concatenate([size * population.counted_mask(metric, labels) for size, _, labels in months]),
            )
            for metric in metrics
        ]
        for rng in map(np.random.default_rng, range(trials)):
            measured = [(size, population.rates(labels, *choose(rng))) for size, choose, labels in months]
            for index, (metric, truth) in enumerate(zip(metrics, truths, strict=True)):
                rate = Rate.pooled(
                    population.rate(rates, metric).scaled(size * rates.scale) for size, rates in measured
                )
                wrong[index] += rate.low(0.05) > truth, rate.high(0.05) < truth
        print_row(population.name, *(wrong.max(axis=1) / trials).tolist())


def gain(populations, trials):
    """The median distance between the two bounds, with the rows chosen for that one rule."""
    print_header(
        "data", "rule", "class's share", "400 chosen", "400 random", "4,000 random", "random labels for that width"
    )
    for population in populations:
        even, share = UNIFORM, np.mean(population.predicted == population.small)
        for metric in ("precision", "recall", "accuracy"):

            def width(probabilities, rows, population=population, metric=metric):
                drawn = (
                    draw(probabilities, np.random.default_rng(seed).random(POPULATION), rows)
                    for seed in range(trials // 20)
                )
                rates = (population.rate(population.rates(population.labels, *each), metric) for each in drawn)
                return float(np.median([rate.high(0.05) - rate.low(0.05) for rate in rates]))

            sizes = [100, 200, 400, 1_000, 2_000, 4_000, 10_000, 20_000, 50_000]
            chosen, widths = (
                width(population.sampling_probabilities([metric]), LABELS),
                [width(even, rows) for rows in sizes],
            )
            equal = np.exp(np.interp(-np.log(chosen), -np.log(widths), np.log(sizes)))
            print_row(population.name, metric, float(share), chosen, widths[2], widths[5], f"{equal:,.0f}")


def alarms(sets, trials):
    """A baseline on 2,000 rows, then 400 labels of 10,000 like them, under two rules that hold with room to spare."""
    print_header("data", "design", "fail", "warn", "inconclusive", "checks that fired")
    for name, splits in sets.items():
        label, accuracy = splits.classes[np.bincount(splits.labels).argmax()], 1 - splits.wrong.mean()
        predicted = splits.pool.logits[: len(splits.labels)].argmax(axis=1)
        precision = 1 - splits.wrong[predicted == splits.classes.index(label)].mean()
        rules = [
            parse_rule(f"accuracy>={accuracy - 0.12:.2f}"),
            parse_rule(f"precision[{label}]>={precision - 0.2:.2f}"),
        ]
        for design in ("chosen", "escalated"):
            audits = [_sampled(splits, np.random.default_rng(seed), design, rules) for seed in range(trials // 3)]
            print_row(name, design, *verdict_shares(audits))


def _sampled(splits, rng, design, rules, rows=10_000):
    simulator, file = Auditor(splits.pool, splits.stream(rng, 2_000)), splits.stream(rng, rows)
    if design == "chosen":
        return simulator.sampled(file, LABELS, [rule.text for rule in rules])
    # The least confident 2%, and 2% of the rest. So few decide no rule on one class.
    order, rules = np.argsort(softmax(splits.pool.logits[file.indices], axis=1).max(axis=1)), rules[:1]
    drawn, own = np.append(order[:200], rng.choice(order[200:], 200, replace=False)), np.repeat([1.0, 49.0], 200)
    labels, weights = np.full(rows, UNLABELLED), np.full(rows, np.nan)
    labels[drawn], weights[drawn] = file.labels[drawn], own
    return simulator.audit(file._replace(labels=labels, weights=weights), [rule.text for rule in rules])


TABLES = {"bounds": bounds, "metrics": other_metrics, "pooled": pooled, "gain": gain, "alarms": alarms}


def main():
    parser = arguments(__doc__)
    parser.add_argument("--trials", type=int, default=600)
    parser.add_argument("--tables", nargs="+", default=list(TABLES))
    parser.add_argument("--problems", nargs="+", default=["banking77", "nber", "20news", "imdb"])
    args = parser.parse_args()
    sets = {name: Splits(args, name) for name in ("banking77", "nber")}
    sets |= {name: LoggedSplits(args.data / "logged" / f"{name}.parquet") for name in ("20news", "imdb")}
    sets = {name: sets[name] for name in args.problems}
    populations = [Population(name, each.pool.logits, each.labels) for name, each in sets.items()]
    for name in args.tables:
        TABLES[name](sets if name == "alarms" else populations, args.trials)


if __name__ == "__main__":
    main()
