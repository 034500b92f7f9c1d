"""Every count of rows that the report states, and the rows behind its link, come from one query on the row table.

A selection has a key, such as `flag:ambiguous` or `label=3`. The result keeps each key's count over the whole table,
and each row that is shown lists the keys that select it.
"""

from collections import Counter
from dataclasses import dataclass

import polars as pl

from auditor.auditing.evidence.candidates import IS_UNKNOWN, UNANSWERED
from auditor.checks.verdict.judgement import Judgement
from auditor.core.records.rows import SLICE
from auditor.stats.queries import LABEL, RowQueries
from auditor.stats.rates import Rates
from auditor.stats.table import FLAGS, RowTable, flagged, in_parts


def story_query(table: RowTable, judgement: Judgement, place: int) -> tuple[str, pl.Expr] | None:
    """Returns what the rows behind a story are, in words and as a query."""
    story, review, queries = judgement.stories[place], judgement.reviews[place], RowQueries(table)
    findings = [judgement.findings[at] for at in story.findings]
    counts, classes, answer = pl.col("design_weight") > 0, story.classes, queries.answer
    if review == "topic":
        return "on this topic", pl.col("topic").is_in([each.topic for each in findings if each.topic is not None])
    if review == "swapped":
        return "that are predicted as the other class", counts & queries.passed_over(classes) & answer.is_in(classes)
    if review == "disputed" and story.classes:
        return "of this kind with a wrong prediction", counts & queries.wrong(classes)
    if review == "missed" and findings[0].check != "recall_dropped":
        return "whose label is not in the prediction set", queries.uncovered(classes)
    if findings[0].check == "predictions_differ":
        return "that production predicted differently", answer != pl.col("predicted")
    if review in ("missed", "disputed", "suspect"):
        return "with a wrong prediction", counts & (queries.passed_over(classes) if classes else queries.wrong())
    return {
        "unfamiliar": ("that are out-of-distribution", flagged("unfamiliar")),
        "unknown": ("whose label is not a class", IS_UNKNOWN),
        "unanswered": ("whose answer matches no class", UNANSWERED),
    }.get(review or "")


@dataclass(frozen=True)
class Selections:
    table: RowTable
    queries: dict[str, pl.Expr]  # each is true for its rows
    facets: dict[str, pl.Expr]  # each gives a row's value, or a list of them, which makes the key name=value

    @staticmethod
    def of(table: RowTable, rates: Rates, stories: dict[int, pl.Expr]) -> "Selections":
        queries = {f"flag:{name}": flagged(name) for name in FLAGS}
        queries |= {f"story:{place}": query for place, query in stories.items()}
        names = pl.element() if table.multi_label else LABEL
        places = names.replace_strict(table.classes, range(len(table.classes)), default=None, return_dtype=pl.Int32)
        facets = {"label": LABEL.list.eval(places) if table.multi_label else places, "topic": pl.col("topic")}
        for name in table.slices:
            groups = {value: rates.group_name(name, value) for value in rates.sums.whole_rows(name)["value"].unique()}
            facets[SLICE + name] = pl.col(SLICE + name).cast(pl.String).fill_null("").replace(groups)
        return Selections(table, queries, facets)

    def counts(self) -> dict[str, int]:
        counted = Counter[str]()
        for part in in_parts(self.table.scan()):
            rows = part.select(**self.queries, **self.facets).collect(engine="in-memory")
            counted.update({key: int(rows[key].sum()) for key in self.queries})
            for name in self.facets:
                values = rows[name].explode() if rows.schema[name] == pl.List else rows[name]
                counted.update(
                    {f"{name}={value}": size for value, size in values.drop_nulls().value_counts(name="\0").rows()}
                )
        return dict(sorted(counted.items()))

    def of_rows(self, rows: pl.DataFrame) -> pl.Series:
        """Returns the keys that select each of these rows of the table."""
        keys: list[pl.Expr] = [pl.when(query).then(pl.lit(key)) for key, query in self.queries.items()]
        for name, value in self.facets.items():
            keys.append(
                pl.concat_list(value).list.eval(pl.lit(f"{name}=") + pl.element().cast(pl.String)).fill_null([])
            )
        return rows.select(pl.concat_list(keys).list.drop_nulls()).to_series()
