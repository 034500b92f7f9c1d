"""What the marked rows of rows.parquet say of each subject."""

from pathlib import Path

import polars as pl

from auditor.findings.statistics import ratio
from auditor.records.tally import AuditCounts, TopicEffect
from auditor.records.topics import Topic
from auditor.topics.new import NewSubject
from auditor.topics.search import FoundSubject

CLASSES_SHOWN, EXAMPLES, LEAST_ERRORS, CLASS_SHARE = 3, 3, 5, 0.2


def describe_topics(
    found: list[FoundSubject], rows_file: Path, counts: AuditCounts, *, redact: bool
) -> list[tuple[Topic, TopicEffect]]:
    if not found:
        return []
    usable = pl.col("label").is_not_null() & bool(counts.rates.total("rows"))
    weight = usable * (pl.lit(1.0) if counts.labelling.worth is None else pl.col("weight").fill_null(0))
    wrong = (pl.col("label") != pl.col("predicted")).fill_null(False)
    cells = (
        pl.scan_parquet(rows_file, glob=False)
        .group_by("topic", "label", predicted=pl.when(pl.col("topic").is_not_null()).then("predicted"))
        .agg(
            rows=pl.len(),
            labelled=usable.sum(),
            errors=(usable & wrong).sum(),
            weight=weight.sum(),
            right=(weight * ~wrong).sum(),
            unfamiliar=pl.col("flags").list.contains("unfamiliar").sum(),
        )
        .collect(engine="streaming")
    )
    return [_describe(each, cells, place, counts, redact) for place, each in enumerate(found)]


def _describe(
    found: FoundSubject, cells: pl.DataFrame, place: int, counts: AuditCounts, redact: bool
) -> tuple[Topic, TopicEffect]:
    subject, inside = found.subject, pl.col("topic").eq_missing(place)
    own, others = cells.filter(inside), cells.filter(~inside)
    by_answer = own.group_by("predicted").agg(pl.col("rows").sum()).sort("rows", "predicted", descending=[True, False])
    accuracy, elsewhere = (ratio(each["right"].sum(), each["weight"].sum()) for each in (own, others))
    new = subject if isinstance(subject, NewSubject) else None
    topic = Topic(
        kind="new" if new else "weak",
        words=[] if redact else subject.words,
        rows=int(own["rows"].sum()),
        share=int(own["rows"].sum()) / int(cells["rows"].sum()),
        labelled=int(own["labelled"].sum()),
        accuracy=accuracy,
        accuracy_elsewhere=elsewhere,
        classes=dict(by_answer.head(CLASSES_SHOWN).rows()),
        examples=[] if redact else found.typical["text"].head(EXAMPLES).to_list(),
        at_approval=new.reference_rows if new else None,
        p_value=new.p_value if new else None,
    )
    by_label = (
        cells.drop_nulls("label").group_by("label").agg(pl.col("errors").filter(inside).sum(), pl.col("labelled").sum())
    )
    heavy = by_label.filter(
        pl.col("errors") >= pl.max_horizontal(LEAST_ERRORS, CLASS_SHARE * pl.col("labelled")),
        pl.col("label").is_in(counts.classes),
    )
    tested = counts.every.audited.labelled * (ratio(own["weight"].sum(), cells["weight"].sum()) or 0)
    excess = tested * ((counts.every.calibration.accuracy or 0) - (accuracy or 0))
    return topic, TopicEffect(
        excess, int(own["unfamiliar"].sum()), heavy.sort("errors", "label", descending=[True, False])["label"].to_list()
    )
