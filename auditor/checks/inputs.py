"""Checks whether the rows are like those that the model knows. These checks need no labels.

Rows are compared with calibration rows of the same label or, where they have no known label, of the same predicted
class. A file with both kinds makes two tests, which share the level.
"""

from collections.abc import Callable

from auditor.checks import measurements
from auditor.checks.check import SMALL_SHARE, FindingKind, Findings, RawFinding, TrainingAction, check
from auditor.checks.context import BASELINE, CheckContext, Need
from auditor.core.phrases import (
    class_name,
    count,
    expected_count_text,
    names,
    part_of,
    percent,
    topic_name,
    topic_words,
)
from auditor.core.records.estimates import CredibilityTest, Measurement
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
        "Find the source of the out-of-distribution rows. Retrain the model on those that belong to a class. Off-topic "
        "ones need a person, or an out-of-scope class."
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
    "",
    "topic",
    "topic",
    why="People write about something new, and nothing shows that the model does badly on it.",
)


def _clearest_stratum(
    context: CheckContext, test: Callable[[CountsPair, Stratum], tuple[float, float]], least_effect: float, level: float
) -> tuple[bool, float, float]:
    """Return whether a stratum has a significant and large enough effect, with its adjusted p-value and that effect.

    `test` returns a p-value and an effect. Of those with repeats and without, the weaker counts. If no stratum
    qualifies, the figures are those of the one with the smallest p-value.
    """
    labelling = context.counts.labelling
    if labelling.missing or labelling.refuted:  # the rows without a label are the hard ones
        strata = [Stratum.ALL]
    else:
        strata = [by for by in (Stratum.LABEL, Stratum.PREDICTION) if context.audited.strata[by].any()]
    outcomes = []
    for by in strata:
        p_values, effects = zip(*(test(pair, by) for pair in context.counts.comparisons), strict=True)
        p_value, effect = min(len(strata) * max(p_values), 1), min(effects)
        outcomes.append((p_value <= level and effect >= least_effect, p_value, effect))
    return max(outcomes, key=lambda outcome: (outcome[0], -outcome[1]))


@check("Are more rows out-of-distribution?", "warn", BASELINE, shares={"warn": 1})
def unfamiliar_inputs(context: CheckContext) -> Findings:
    def test(pair: CountsPair, by: Stratum) -> tuple[float, float]:
        rise = increase_test(pair, lambda tally: tally.out_of_distribution[by], lambda tally: tally.strata[by])
        return rise.p_value, rise.events / max(rise.rows, 1)

    now, before = context.audited, context.calibration
    found, p_value, _ = _clearest_stratum(context, test, UNFAMILIAR_SHARE, context.level("unfamiliar_inputs"))
    rows, approved = now.flagged("unfamiliar"), before.flagged("unfamiliar") / before.total
    expected = approved * now.total
    if not found or rows <= expected:
        return []
    message = f"{part_of(rows, now.total)} are out-of-distribution, far from every reference row. "
    message += expected_count_text(expected)
    figure = measurements.of_counts("Out-of-distribution rows", rows, now.total, approved, p_value=p_value)
    return [RawFinding(OUT_OF_DISTRIBUTION, message, [figure], p_value=p_value, excess=float(rows - expected))]


def credibility_test(context: CheckContext) -> tuple[bool, CredibilityTest]:
    """Return whether the rows are less credible than the calibration rows, and the rank test that decides it."""

    def test(pair: CountsPair, by: Stratum) -> tuple[float, float]:
        p_value, auc = rank_test(pair.audited.least_score_u[by], pair.audited.strata[by], pair.calibration.strata[by])
        return float(p_value), float(auc)

    level = context.level("credibility_shift")
    found, p_value, auc = _clearest_stratum(context, test, CREDIBILITY_AUC, level)
    return found, CredibilityTest(auc=auc, p_value=p_value, level=level)


@check("Do the rows fit the classes less clearly?", "warn", BASELINE, shares={"warn": 1})
def credibility_shift(context: CheckContext) -> Findings:
    now, before, (found, test) = context.audited, context.calibration, credibility_test(context)
    if not found:
        return []
    rows, rows_before = lowest_bin_counts(now.credibility, before.credibility, 0.25)
    name, approved = "Low credibility (rank test of all rows)", rows_before / before.total
    message = (
        f"{part_of(rows, now.total)} fit none of the model's classes clearly. "
        f"At approval, by the same measure, it was {percent(approved)}."
    )
    figure = measurements.of_counts(name, rows, now.total, approved, p_value=test.p_value)
    return [RawFinding(LOWER_CREDIBILITY, message, [figure], p_value=test.p_value)]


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
                _topic_figures(found.topic, index, context.audited.total),
                p_value=found.topic.p_value,
                severity=None if found.harmful else "info",
                excess=found.excess,
                topic=index,
            )


def _topic_figures(topic: Topic, index: int, total: int) -> list[Measurement]:
    name = topic_name(topic, index)
    figures = [
        measurements.of_counts(f"Rows about {name} (word frequency test)", topic.rows, total, p_value=topic.p_value)
    ]
    if topic.accuracy is not None:
        figures.append(Measurement(name=f"Accuracy on {name}", estimate=topic.accuracy, rows=topic.labelled))
    return figures


def _topic_message(topic: Topic) -> str:
    commonest = [f"{class_name(label)} ({rows:,})" for label, rows in topic.classes.items()]
    other_rows = topic.rows - sum(topic.classes.values())
    predictions = names([*commonest, f"other classes ({other_rows:,})"] if other_rows else commonest)
    about = f"are about {topic_words(topic.words)}" if topic.words else "share words that are new"
    message = f"{count(topic.rows, 'row')} ({percent(topic.share)}) {about}. The model predicts {predictions}."
    if topic.accuracy is None:
        return message
    return f"{message} Its accuracy on the {topic.labelled:,} with a label is {percent(topic.accuracy)}."
