"""Are the bounds on a rule right, what does choosing the rows gain, and do sampled audits keep their false-alarm rate?

python benchmarks/requirements.py DATA WORK [--tables bounds gain alarms]

A population of 100,000 rows is drawn from each real model's held-out rows, so that its true rates are known.
"""

from types import SimpleNamespace

import numpy as np
import polars as pl
from encoded_data import arguments
from scipy.special import softmax
from simulation import Auditor, Pool
from verdicts import Splits, head, line, verdicts

from auditor.auditing.weighing import count_rates
from auditor.findings.rates import Rates
from auditor.records.rates import RowWeights
from auditor.records.rows import UNLABELLED, Encoded
from auditor.rules import parse_rule
from auditor.sampling.chances import Guesses, Question, chances, draw

POPULATION, LABELS = 100_000, 400
Z = 1.645


class Population:
    def __init__(self, name, logits, labels):
        self.name, self.classes = name, logits.shape[1]
        self.places = np.random.default_rng(0).integers(len(labels), size=POPULATION)
        self.probabilities, self.labels = softmax(logits[self.places], axis=1), labels[self.places]
        self.predicted, self.confidence = self.probabilities.argmax(axis=1), self.probabilities.max(axis=1)
        sizes = np.bincount(self.predicted, minlength=self.classes)
        self.small = int(np.argsort(sizes)[self.classes // 4])  # a quarter of the classes are predicted less often

    def rule(self, metric, target=0.5):
        return parse_rule(f"accuracy>={target}" if metric == "accuracy" else f"{metric}[{self.small}]>={target}")

    def chances(self, metrics):
        """As `sample` has them."""
        groups = np.zeros(POPULATION, np.int64)
        questions = [
            Question(self.rule(each), None if each == "accuracy" else [self.small], groups) for each in metrics
        ]
        return chances(
            questions,
            lambda: [Guesses(0, self.probabilities, self.probabilities.argmax(axis=1), None)],
            np.ones(POPULATION, bool),
        )

    def escalated(self, rng):
        """The least confident 200 rows, and a random 200 of the rest."""
        order = np.argsort(self.confidence, kind="stable")
        rest = rng.choice(order[LABELS // 2 :], LABELS // 2, replace=False)
        return np.append(order[: LABELS // 2], rest), np.repeat(
            [1, (POPULATION - LABELS // 2) / (LABELS // 2)], LABELS // 2
        )

    def turned_wrong(self):
        """The labels after 5% of the predictions in the more confident half have become wrong."""
        rng = np.random.default_rng(1)
        turned = (self.confidence >= np.median(self.confidence)) & (rng.random(POPULATION) < 0.05)
        return np.where(
            turned, (self.predicted + rng.integers(1, self.classes, POPULATION)) % self.classes, self.labels
        )

    def bearing(self, metric, labels):
        return {"accuracy": labels >= 0, "precision": self.predicted == self.small, "recall": labels == self.small}[
            metric
        ]

    def rates(self, labels, rows, weights):
        """As `run --labels` reads them: it knows the weights of the labelled rows alone."""
        given, own = np.full(POPULATION, UNLABELLED), np.full(POPULATION, np.nan)
        given[rows], own[rows] = labels[rows], weights
        measures = SimpleNamespace(labels=given, predicted=self.predicted, covered=np.zeros((1, POPULATION), bool))
        everywhere = np.ones(POPULATION, bool)
        return Rates(count_rates(measures, RowWeights(own, own, everywhere, everywhere), pl.DataFrame()), self.classes)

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

    guesses = population.confidence[population.bearing(metric, population.labels)]
    low, high = ppi_mean_ci(right.astype(float), population.confidence[rows], guesses, alpha=0.1, w=weights)
    return float(np.ravel(low)[0]), float(np.ravel(high)[0])


def bounds(populations, trials):
    """Of each method, the share of trials in which its worse bound is on the wrong side of the truth."""
    metrics = ("accuracy", "precision", "recall")
    head("data", "design", "labels", *(f"{metric}: ours, normal, ppi" for metric in metrics))
    for population in populations:
        even, chosen = population.chances([]), population.chances(metrics)
        designs = {
            "even": lambda rng, even=even: draw(even, rng.random(POPULATION), LABELS),
            "chosen": lambda rng, chosen=chosen: draw(chosen, rng.random(POPULATION), LABELS),
            "escalated": population.escalated,
        }
        for design, choose in designs.items():
            for state, labels in (("as they are", population.labels), ("5% turned wrong", population.turned_wrong())):
                right = labels == population.predicted
                truths = {metric: right[population.bearing(metric, labels)].mean() for metric in metrics}
                wrong = {metric: np.zeros((3, 2)) for metric in metrics}
                for seed in range(trials):
                    rows, weights = choose(np.random.default_rng(seed))
                    rates = population.rates(labels, rows, weights)
                    for metric in metrics:
                        rate, inside = population.rate(rates, metric), population.bearing(metric, labels)[rows]
                        found = [(rate.low(0.05), rate.high(0.05))] if inside.any() else []
                        found += [normal_bounds(right[rows[inside]], weights[inside])] if inside.any() else []
                        if inside.sum() > 1 and metric != "recall":
                            found.append(
                                ppi_bounds(population, metric, right[rows[inside]], rows[inside], weights[inside])
                            )
                        for method, (low, high) in enumerate(found):
                            wrong[metric][method] += low > truths[metric], high < truths[metric]
                shares = [wrong[metric].max(axis=1)[: 2 if metric == "recall" else 3] / trials for metric in metrics]
                line(population.name, design, state, *(", ".join(f"{each:.1%}" for each in row) for row in shares))


def gain(populations, trials):
    """The median distance between the two bounds, with the rows chosen for that one rule."""
    head("data", "rule", "class's share", "400 chosen", "400 random", "4,000 random", "random labels for that width")
    for population in populations:
        even, share = population.chances([]), np.mean(population.predicted == population.small)
        for metric in ("precision", "recall", "accuracy"):

            def width(chance, rows, population=population, metric=metric):
                drawn = (
                    draw(chance, np.random.default_rng(seed).random(POPULATION), rows) for seed in range(trials // 20)
                )
                rates = (population.rate(population.rates(population.labels, *each), metric) for each in drawn)
                return float(np.median([rate.high(0.05) - rate.low(0.05) for rate in rates]))

            sizes = [100, 200, 400, 1_000, 2_000, 4_000, 10_000, 20_000, 50_000]
            chosen, widths = width(population.chances([metric]), LABELS), [width(even, rows) for rows in sizes]
            equal = np.exp(np.interp(-np.log(chosen), -np.log(widths), np.log(sizes)))
            line(population.name, metric, float(share), chosen, widths[2], widths[5], f"{equal:,.0f}")


def alarms(sets, trials):
    """A baseline on 2,000 rows, then 400 labels of 10,000 like them, under two rules that hold with room to spare."""
    head("data", "design", "fail", "warn", "inconclusive", "checks that fired")
    for name, splits in sets.items():
        label, accuracy = splits.classes[np.bincount(splits.labels).argmax()], 1 - splits.wrong.mean()
        predicted = splits.pool.scored.logits[: len(splits.labels)].argmax(axis=1)
        precision = 1 - splits.wrong[predicted == splits.classes.index(label)].mean()
        rules = [
            parse_rule(f"accuracy>={accuracy - 0.12:.2f}"),
            parse_rule(f"precision[{label}]>={precision - 0.2:.2f}"),
        ]
        for design in ("chosen", "escalated"):
            audits = [_sampled(splits, np.random.default_rng(seed), design, rules) for seed in range(trials // 3)]
            line(name, design, *verdicts(audits))


def _sampled(splits, rng, design, rules, rows=10_000):
    auditor, file = Auditor(splits.pool, splits.stream(rng, 2_000)), splits.stream(rng, rows)
    probabilities = softmax(splits.pool.scored.logits[file.places], axis=1)
    if design == "chosen":
        questions = [Question(rule, rule.labels(splits.classes), np.zeros(rows, np.int64)) for rule in rules]
        chance = chances(
            questions, lambda: [Guesses(0, probabilities, probabilities.argmax(axis=1), None)], np.ones(rows, bool)
        )
        drawn, own = draw(chance, rng.random(rows), LABELS)
    else:  # the least confident 2%, and 2% of the rest. So few decide no rule on one class
        order, rules = np.argsort(probabilities.max(axis=1)), rules[:1]
        drawn, own = np.append(order[:200], rng.choice(order[200:], 200, replace=False)), np.repeat([1.0, 49.0], 200)
    labels, weights = np.full(rows, UNLABELLED), np.full(rows, np.nan)
    labels[drawn], weights[drawn] = file.labels[drawn], own
    return auditor.audit(file._replace(labels=labels, weights=weights), [rule.text for rule in rules])


class LoggedSplits(Splits):
    """A third of a file of logged probabilities serves as the reference."""

    def __init__(self, path):
        rows = pl.read_parquet(path)
        probabilities = np.array(rows["probabilities"].to_list(), np.float32)
        logits, labels = np.log(np.maximum(probabilities, 1e-30)), rows["label"].cast(pl.Int64).to_numpy()
        third, self.classes = len(labels) // 3, [str(each) for each in range(logits.shape[1])]
        self.labels, self.wrong = labels[third:], (logits.argmax(axis=1) != labels)[third:]
        self.pool = Pool(
            Encoded(logits[:third]), labels[:third], Encoded(logits[third:]), np.arange(len(self.labels)), self.classes
        )


def main():
    parser = arguments(__doc__)
    parser.add_argument("--trials", type=int, default=600)
    parser.add_argument("--tables", nargs="+", default=["bounds", "gain", "alarms"])
    args = parser.parse_args()
    sets = {name: Splits(args, name) for name in ("banking77", "nber")}
    sets |= {name: LoggedSplits(args.data / "logged" / f"{name}.parquet") for name in ("20news", "imdb")}
    populations = [Population(name, each.pool.scored.logits, each.labels) for name, each in sets.items()]
    for name in args.tables:
        {"bounds": bounds, "gain": gain, "alarms": alarms}[name](sets if name == "alarms" else populations, args.trials)


if __name__ == "__main__":
    main()
