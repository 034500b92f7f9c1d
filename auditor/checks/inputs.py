"""Are the rows like those that the model knows? These checks need no labels.

Rows are compared with calibration rows of the same label or, where they have no known label, of the same predicted
class. A file with both kinds makes two tests, which share the level.
"""

from auditor.checks.check import BASELINE, RARE, Check, FindingText, Need, RawFinding
from auditor.checks.context import CheckContext
from auditor.core.phrases import class_name, count, names, normally, part_of, percent, topic_words
from auditor.core.records.topics import Topic
from auditor.stats.rise import Rise, rise
from auditor.stats.significance import at_the_low_end, rank_test
from auditor.stats.tally import Stratum, TallyPair

UNFAMILIAR_SHARE = 0.03
CREDIBILITY_AUC = 0.53


def _strata(context: CheckContext) -> list[Stratum]:
    if (
        context.counts.labelling.missing or context.counts.labelling.refuted
    ):  # the rows without a label are the hard ones
        return [Stratum.ALL]
    return [by for by in (Stratum.LABEL, Stratum.PREDICTION) if context.counts.every.audited.strata[by].any()]


def _unfamiliar_rise(view: TallyPair, by: Stratum) -> Rise:
    return rise(view, lambda tally: tally.unfamiliar[by], lambda tally: tally.strata[by])


def _credibility_fall(view: TallyPair, by: Stratum) -> tuple[float, float]:
    """The p-value and the AUC of rows that fit every class less well than before."""
    now, before = view.audited, view.calibration
    p, auc = rank_test(now.least_rank[by], now.strata[by], before.strata[by])
    return float(p), float(auc)


def unfamiliar_inputs(context: CheckContext) -> list[RawFinding]:
    now, before, strata = context.counts.every.audited, context.counts.every.calibration, _strata(context)
    tails = []
    for by in strata:
        rises = [_unfamiliar_rise(view, by) for view in context.counts.comparisons]
        if all(each.events >= UNFAMILIAR_SHARE * each.rows for each in rises):
            tails.append(len(strata) * max(each.p_value for each in rises))
    rows, usual = now.flagged("unfamiliar"), before.flagged("unfamiliar") / before.total * now.total
    if not tails or min(tails) > context.level("unfamiliar_inputs") or rows <= usual:
        return []
    message = f"{part_of(rows, now.total)} are out-of-distribution, far from every reference row. {normally(usual)}"
    return [RawFinding(message, (), min(tails), float(rows - usual))]


def credibility_shift(context: CheckContext) -> list[RawFinding]:
    now, before, strata = context.counts.every.audited, context.counts.every.calibration, _strata(context)
    tails = []
    for by in strata:
        tests = [_credibility_fall(view, by) for view in context.counts.comparisons]
        if all(auc >= CREDIBILITY_AUC for _, auc in tests):
            tails.append(len(strata) * max(p for p, _ in tests))
    if not tails or min(tails) > context.level("credibility_shift"):
        return []
    rows, rows_before = at_the_low_end(now.credibility, before.credibility, 0.25)
    message = (
        f"{part_of(rows, now.total)} fit none of the model's classes clearly. "
        f"At approval, by the same measure, it was {percent(rows_before / before.total)}."
    )
    return [RawFinding(message, (), min(tails))]


def new_topic(context: CheckContext) -> list[RawFinding]:
    """The search has made the test, at this check's level."""
    return [
        RawFinding(
            _topic_message(each.topic),
            p_value=each.topic.p_value,
            excess=each.excess,
            severity=None if each.worrying else "info",
            topic=place,
            text=None if each.worrying else HARMLESS_TOPIC,
        )
        for place, each in enumerate(context.topics)
        if each.topic.kind == "new"
    ]


def _topic_message(topic: Topic) -> str:
    answers = names([f"{class_name(label)} ({rows:,})" for label, rows in topic.classes.items()])
    about = f"are about {topic_words(topic.words)}" if topic.words else "share words that are new"
    message = f"{count(topic.rows, 'row')} ({percent(topic.share)}) {about}. The model predicts {answers}."
    if topic.accuracy is None:
        return message
    return f"{message} Its accuracy on the {topic.labelled:,} with a label is {percent(topic.accuracy)}."


HARMLESS_TOPIC = FindingText(
    "New topic",
    "Nothing for now. Add rows like these when the model is next trained.",
    "topic",
    "topic",
    why="People write about something new, and nothing shows that the model does badly on it.",
)
NEW_TOPIC = Check(
    name="new_topic",
    question="Do people write about a topic that the training rows lack?",
    severity="warn",
    needs=(
        BASELINE,
        Need(lambda context: context.counts.has_words, "The file or the baseline has no texts.", optional=True),
    ),
    run=new_topic,
    text=FindingText(
        "New topic",
        "Read these rows. Give the topic a class or send it to people, and retrain the model on rows like them.",
        "topic",
        "topic",
        cause="model",
        why="The rows have changed: the reference rows hardly contain this topic, and the model may do badly on it.",
    ),
    shares={"warn": RARE},
)
UNFAMILIAR_INPUTS = Check(
    name="unfamiliar_inputs",
    question="Are more rows out-of-distribution?",
    severity="warn",
    needs=(BASELINE,),
    run=unfamiliar_inputs,
    text=FindingText(
        "More rows are out-of-distribution",
        "Read the out-of-distribution rows and find their source. Send such rows to people, or retrain the model on "
        "rows like them.",
        "unfamiliar",
        "explains",
    ),
    shares={"warn": 1},
)
CREDIBILITY_SHIFT = Check(
    name="credibility_shift",
    question="Do the rows fit the classes less clearly?",
    severity="warn",
    needs=(BASELINE,),
    run=credibility_shift,
    text=FindingText(
        "The rows fit the model less well",
        "Look for a new source, language or format. If it is here to stay, retrain and make a new baseline.",
        role="sign",
    ),
    shares={"warn": 1},
)
