"""Checks whether the rows are like those that the model knows. These checks need no labels.

Rows are compared with calibration rows of the same label or, where they have no known label, of the same predicted
class. A file with both kinds makes two tests, which share the level.
"""

from collections.abc import Callable

from auditor.checks.check import SMALL_SHARE, FindingKind, Findings, RawFinding, TrainingAction, check
from auditor.checks.context import BASELINE, CheckContext, Need
from auditor.core.phrases import class_name, count, expected_count_text, names, part_of, percent, topic_words
from auditor.core.records.figures import Topic
from auditor.stats.row_counts import CountsPair, Stratum, increase_test
from auditor.stats.significance import lowest_bin_counts, rank_test

UNFAMILIAR_SHARE = 0.03
CREDIBILITY_AUC = 0.53
TEXTS = Need(lambda context: context.counts.has_texts, "The file or the baseline has no texts.", optional=True)

OUT_OF_DISTRIBUTION = FindingKind(
    "out_of_distribution",
    "More rows are out-of-distribution",
    TrainingAction(
        "Read the out-of-distribution rows and find their source. Send such rows to people, or retrain the model on "
        "rows like them."
    ),
    "unfamiliar",
    "explains",
)
LOWER_CREDIBILITY = FindingKind(
    "lower_credibility",
    "The rows fit the model less well",
    TrainingAction(
        "Look for a new source, language or format. If it is here to stay, retrain and make a new baseline."
    ),
    role="symptom",
)
NEW_TOPIC = FindingKind(
    "new_topic",
    "New topic",
    TrainingAction(
        "Read these rows. Give the topic a class or send it to people, and retrain the model on rows like them."
    ),
    "topic",
    "topic",
    cause="model",
    why="The rows have changed: the reference rows hardly contain this topic, and the model may do badly on it.",
)
HARMLESS_TOPIC = FindingKind(
    "harmless_topic",
    "New topic",
    TrainingAction("Nothing for now. Add rows like these when the model is next trained."),
    "topic",
    "topic",
    why="People write about something new, and nothing shows that the model does badly on it.",
)


def _smallest_p_value(context: CheckContext, test: Callable[[CountsPair, Stratum], tuple[float, bool]]) -> float | None:
    """Return the adjusted p-value of the clearest stratum whose effect is large enough, with repeats and without.

    `test` returns a p-value, and whether the effect is large enough.
    """
    labelling = context.counts.labelling
    if labelling.missing or labelling.refuted:  # the rows without a label are the hard ones
        strata = [Stratum.ALL]
    else:
        strata = [by for by in (Stratum.LABEL, Stratum.PREDICTION) if context.audited.strata[by].any()]
    adjusted = []
    for by in strata:
        p_values, large_enough = zip(*(test(pair, by) for pair in context.counts.comparisons), strict=True)
        if all(large_enough):
            adjusted.append(len(strata) * max(p_values))
    return min(adjusted, default=None)


@check("Are more rows out-of-distribution?", "warn", BASELINE, shares={"warn": 1})
def unfamiliar_inputs(context: CheckContext) -> Findings:
    def test(pair: CountsPair, by: Stratum) -> tuple[float, bool]:
        rise = increase_test(pair, lambda tally: tally.out_of_distribution[by], lambda tally: tally.strata[by])
        return rise.p_value, rise.events >= UNFAMILIAR_SHARE * rise.rows

    now, before, p_value = context.audited, context.calibration, _smallest_p_value(context, test)
    rows, expected = now.flagged("unfamiliar"), before.flagged("unfamiliar") / before.total * now.total
    if p_value is None or p_value > context.level("unfamiliar_inputs") or rows <= expected:
        return []
    message = f"{part_of(rows, now.total)} are out-of-distribution, far from every reference row. "
    message += expected_count_text(expected)
    values = {"now": rows, "expected": expected}
    return [RawFinding(OUT_OF_DISTRIBUTION, message, values, p_value=p_value, excess=float(rows - expected))]


@check("Do the rows fit the classes less clearly?", "warn", BASELINE, shares={"warn": 1})
def credibility_shift(context: CheckContext) -> Findings:
    def test(pair: CountsPair, by: Stratum) -> tuple[float, bool]:
        p_value, auc = rank_test(pair.audited.least_score_u[by], pair.audited.strata[by], pair.calibration.strata[by])
        return float(p_value), float(auc) >= CREDIBILITY_AUC

    now, before, p_value = context.audited, context.calibration, _smallest_p_value(context, test)
    if p_value is None or p_value > context.level("credibility_shift"):
        return []
    rows, rows_before = lowest_bin_counts(now.credibility, before.credibility, 0.25)
    values = {"now": rows / now.total, "before": rows_before / before.total}
    message = (
        f"{part_of(rows, now.total)} fit none of the model's classes clearly. "
        f"At approval, by the same measure, it was {percent(values['before'])}."
    )
    return [RawFinding(LOWER_CREDIBILITY, message, values, p_value=p_value)]


@check(
    "Do people write about a topic that the training rows lack?", "warn", BASELINE, TEXTS, shares={"warn": SMALL_SHARE}
)
def new_topic(context: CheckContext) -> Findings:
    """Report each new topic. The topic search has already made the test, at this check's level."""
    for index, found in enumerate(context.topics):
        if found.topic.kind == "new":
            yield RawFinding(
                NEW_TOPIC if found.harmful else HARMLESS_TOPIC,
                _topic_message(found.topic),
                {"rows": found.topic.rows, "accuracy": found.topic.accuracy},
                p_value=found.topic.p_value,
                severity=None if found.harmful else "info",
                excess=found.excess,
                topic=index,
            )


def _topic_message(topic: Topic) -> str:
    predictions = names([f"{class_name(label)} ({rows:,})" for label, rows in topic.classes.items()])
    about = f"are about {topic_words(topic.words)}" if topic.words else "share words that are new"
    message = f"{count(topic.rows, 'row')} ({percent(topic.share)}) {about}. The model predicts {predictions}."
    if topic.accuracy is None:
        return message
    return f"{message} Its accuracy on the {topic.labelled:,} with a label is {percent(topic.accuracy)}."
