"""How often `compare` approves a candidate when a rule is about a rare class.

python -m benchmarks.error_rates.rare_comparisons DATA WORK [--trials 300]

Each trial draws rows with replacement from a real model's scores for one label. Two models are that score with
independent noise, so they are equally good. A stricter threshold loses a quarter of the recall, on the same model or on
the other one. The rule lies 10% under the approved model's recall, so the stricter candidates break it.
"""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy.special import logit

import auditor
from auditor.commands.compare.command import open_audit
from auditor.commands.compare.judge import judge_models
from auditor.commands.compare.pairing import pair_rows
from auditor.core.rules import parse_rule
from auditor.stats.rates import Rates
from auditor.stats.requirements import SIGNIFICANCE_LEVEL, MeasuredRules
from auditor.stats.sums import RateSums
from auditor.stats.table import RowTable
from benchmarks.support.designs import DESIGNS, MARGIN
from benchmarks.support.encoded_data import arguments
from benchmarks.support.problems import RareClass
from benchmarks.support.tables import print_header, print_row

THRESHOLD, NOISE = logit(0.2), 0.5
CANDIDATES = {"equally good": (True, False), "stricter": (False, True), "retrained and stricter": (True, True)}
"""Whether each has noise of its own, and the stricter threshold."""


class Problem:
    def __init__(self, args, name):
        splits = RareClass(args.data, name)
        self.classes, self.labels, self.scores = splits.classes, splits.labels, splits.pool.logits[:, 1]
        positives = np.tile(self.scores[self.labels == 1], 1_000)
        positives = positives + np.random.default_rng(0).normal(0, NOISE, len(positives))
        self.recall = np.mean(positives >= THRESHOLD)
        self.stricter_threshold = np.quantile(positives, 1 - 0.75 * self.recall)
        self.rule = parse_rule(f"recall[{self.classes[1]}]>={0.9 * self.recall:.2f}")
        rows = splits.pool.table(splits.stream(np.random.default_rng(0), 2_000))
        options = {"logits_column": "logits", "classes": self.classes, "out": args.work / "rare-audit", "no_pdf": True}
        self.audit = open_audit(auditor.audit(rows, **options).folder)

    def audited(self, rows, scores, threshold):
        """Return the real audit with these rows, predictions and requirements in the place of its own."""
        predicted = pl.Series(self.classes).gather((scores >= threshold).astype(int))
        rows = rows.with_columns(predicted=predicted, credibility=1 / (1 + np.exp(scores)))
        rates = Rates(RateSums.of(RowTable(rows, self.classes, [])), 2)
        judged = MeasuredRules.of([self.rule], rates, self.classes, automates=False).judged(
            SIGNIFICANCE_LEVEL, SIGNIFICANCE_LEVEL
        )
        result = self.audit.result.model_copy(
            update={"requirements": judged, "thresholds": {self.classes[1]: threshold}}
        )
        return replace(self.audit, rows=rows, result=result)

    def verdict(self, rng, design, retrained, stricter):
        drawn = rng.integers(len(self.labels), size=design.rows)
        old_scores, other_scores = self.scores[drawn] + rng.normal(0, NOISE, (2, design.rows))
        likely = old_scores > np.quantile(old_scores, 0.8)
        probabilities = np.where(likely & design.weighted, 4.0, 1.0)
        probabilities = np.minimum(probabilities * design.labels / probabilities.sum(), 1)
        sampled = rng.random(design.rows) < probabilities
        kept, is_sampled = sampled | (not design.alone), pl.lit(pl.Series(sampled))
        rows = pl.DataFrame({"truth": pl.Series(self.classes).gather(self.labels[drawn])}).with_columns(
            label=pl.when(is_sampled).then("truth"), weight=pl.when(is_sampled).then(pl.Series(1 / probabilities))
        )
        rows = rows.filter(kept).with_row_index("row")
        rows = rows.with_columns(id=pl.col("row").cast(pl.String), novelty_score=0.0, duplicate=False)

        def compared(rows):
            old = self.audited(rows, old_scores[kept], THRESHOLD)
            new_scores = other_scores if retrained else old_scores
            new = self.audited(rows, new_scores[kept], self.stricter_threshold if stricter else THRESHOLD)
            return judge_models(old, new, pair_rows(old, new), MARGIN)

        comparison, to_label = compared(rows)
        if design.sheet:
            late = pl.col("row").is_in(to_label["row"].head(design.sheet).implode())
            label, weight = pl.when(late).then("truth").otherwise("label"), pl.when(late).then(0.0).otherwise("weight")
            comparison, _ = compared(rows.with_columns(label=label, weight=weight))
        return comparison.verdict


def main():
    parser = arguments(__doc__)
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--problems", nargs="+", default=["goemotions/fear", "goemotions/love"])
    args = parser.parse_args()
    print_header("class", "rule", "labels", *CANDIDATES)
    for name in args.problems:
        problem = Problem(args, name)
        for title, design in DESIGNS.items():
            rng = np.random.default_rng(0)
            verdicts = [
                [problem.verdict(rng, design, *each) for _ in range(args.trials)] for each in CANDIDATES.values()
            ]
            print_row(name, problem.rule.text, title, *np.isin(verdicts, ("better", "no_worse")).mean(axis=1).tolist())


if __name__ == "__main__":
    main()
