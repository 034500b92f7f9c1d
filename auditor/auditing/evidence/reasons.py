"""Says why a row is shown, with a sentence for each of its flags, and which classes its neighbours must be from.

Only a row with the flag `suspect_label` has its label doubted, and only the column `predicted` is called a prediction.
"""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from polars import selectors
from scipy.special import expit

from auditor.conformal.multilabel.scorer import LabelScores
from auditor.conformal.predictors import Predictor
from auditor.conformal.scorer import Scored
from auditor.core.phrases import class_name, class_names, names, percent
from auditor.core.records.evidence import EvidenceKind, significant
from auditor.core.records.rows import Array
from auditor.data.labelled import truth_table
from auditor.runner.baseline.multi_label import AnyBaseline, MultiLabelBaseline
from auditor.runner.baseline.predict import scores_of
from auditor.runner.baseline.single_label import FLAG_PREDICTOR, SingleLabelBaseline
from auditor.stats.table import LOGGED, as_label_text

LABEL_LISTS = ("label", "trusted_label", "predicted", "suggested_label", LOGGED)
MOST_NAMED = 3
Row = dict[str, Any]


class Wording(NamedTuple):
    """What the sentences call the source of the predictions, and the rows that neighbours come from."""

    predictor: str
    reference: str


WITH_MODEL, LABEL_AUDIT = Wording("the model", "the reference rows"), Wording("cross-validation", "the other rows")


class RowReason(NamedTuple):
    kind: EvidenceKind
    sentences: list[str]
    about: int  # the class of the neighbours for
    rivals: list[int]  # the classes of the neighbours against, if the sentences name any
    doubt_is_for: bool | None = None  # for a suspect row: whether it is the neighbours for that support the doubt
    neighbours_are: str = ""  # a sentence, where they are not simply the rows of its label and of the others


class PValues(NamedTuple):
    """The p-values that explain rows: those of knn/pooled, which the flags use, or else the first predictor's."""

    predictor: Predictor
    values: Array  # rows x classes
    ranking: Array  # rows x classes: the classes, best first

    @staticmethod
    def of(baseline: AnyBaseline, scored: Scored | LabelScores) -> "PValues":
        predictor = next((each for each in baseline.predictors if each.key == FLAG_PREDICTOR), baseline.predictors[0])
        scores = scores_of(predictor, scored)
        values = predictor.p_values(scores)
        return PValues(predictor, values, np.lexsort((scores, -values)))


def _distance_sentence(row: Row, usual: float, wording: Wording) -> str:
    distance = significant(row["novelty_score"])
    return (
        f"It is far from {wording.reference}: its k-NN distance is {distance}, and the median is {significant(usual)}."
    )


def _score_text(row: Row, baseline: AnyBaseline) -> str:
    return f"label error score {row['label_error_score']:.2f}, flagged above {baseline.suspect_score:.2f}"


def _kind(row: Row, differs: bool) -> EvidenceKind:
    """Return the first reason to show a row. `differs` says that its label is not its prediction, or not in its set."""
    if row["label"] is not None and row["label_error_score"] is None:
        return "unknown_label"
    flags: tuple[EvidenceKind, ...] = ("unfamiliar", "suspect_label", "ambiguous")
    if flag := next((flag for flag in flags if flag in row["flags"]), None):
        return flag
    if differs or row["unanswered"] or None not in (row["label"], row["suggested_label"]):
        return "missed"
    return "plain" if row.get("topic") is None else "topic"


def _closing_sentences(kind: EvidenceKind, prediction: str, wording: Wording) -> list[str]:
    topic = ["It is about one of the report's topics."] if kind == "topic" else []
    return [*topic, f"{wording.predictor.capitalize()} predicts {prediction}."]


def single_label_reasons(
    rows: pl.DataFrame, scored: Scored, p_values: PValues, baseline: SingleLabelBaseline, wording: Wording
) -> list[RowReason]:
    classes, usual = baseline.classes, baseline.usual_novelty
    indices, reasons = {name: index for index, name in enumerate(classes)}, []
    predictions = baseline.decision.applied(scored).predicted
    for index, row in enumerate(rows.iter_rows(named=True)):
        closest = {classes[label]: p_values.values[index, label] for label in p_values.ranking[index, :2]}
        kind, sentences, named = _single_label_reason(row, closest, baseline, usual, wording)
        about = indices.get(row["label"], int(predictions[index]))
        rivals = [indices[name] for name in dict.fromkeys(named) if indices[name] != about]
        reasons.append(RowReason(kind, sentences, about, rivals, False if "suspect_label" in row["flags"] else None))
    return reasons


def _single_label_reason(
    row: Row, closest: dict[str, float], baseline: SingleLabelBaseline, usual_distance: float, wording: Wording
) -> tuple[EvidenceKind, list[str], list[str]]:
    """Return the kind, the sentences, and the classes that they name. `closest` has the two largest p-values."""
    label, predicted, suggested, flags = row["label"], row["predicted"], row["suggested_label"], row["flags"]
    is_wrong, is_uncovered = label not in (None, predicted), label not in (None, *row["prediction_set"])
    kind, sentences, named = _kind(row, is_wrong or is_uncovered), [], []
    if kind == "unknown_label":
        sentences.append(f"The label {label} is not one of the classes.")
    if row["unanswered"]:
        sentences.append(f'The answer "{predicted}" matches no class.')
    if sentences:
        named.append(next(iter(closest)))
        sentences.append(f"The row is most like {named[0]}.")
    if "unfamiliar" in flags:
        sentences += [_distance_sentence(row, usual_distance, wording), "It may belong to no class."]
    if "suspect_label" in flags:
        score = _score_text(row, baseline)
        sentences.append(f"The label {label} is suspect, and {suggested} fits better ({score}).")
        named.append(suggested)
    if "ambiguous" in flags:
        sentences += _between_two_classes(row, closest, baseline)
        named += closest
    if row["unanswered"]:
        return kind, sentences, named
    if kind == "missed" and is_wrong:
        return kind, [f"Labelled {label}, but {wording.predictor} predicts {predicted}."], [predicted]
    if kind == "missed" and is_uncovered:
        sentences.append(f"Its prediction set leaves out its label, {label}.")
    elif kind == "missed":
        sentences.append(f"Labelled {label}. It also resembles {suggested}.")
        named.append(suggested)
    return kind, sentences + _closing_sentences(kind, predicted, wording), named


def _between_two_classes(row: Row, closest: dict[str, float], baseline: SingleLabelBaseline) -> list[str]:
    """Explain why a row is ambiguous, and why its set may still lack one of the two classes."""
    alpha, source = baseline.method.alpha, baseline.predictors[0].key
    between = " and ".join(f"{name} (p = {significant(p_value)})" for name, p_value in closest.items())
    above = [name for name, p_value in closest.items() if p_value > alpha]
    against_alpha = (
        f"Neither is above alpha = {alpha:g}, but the second is unusually high for a second class.",
        f"The second is not above alpha = {alpha:g}, but is unusually high for a second class.",
        f"Both are above alpha = {alpha:g}.",
    )
    sentences = [f"It lies between {between}.", against_alpha[len(above)]]
    if source != FLAG_PREDICTOR and above != [name for name in closest if name in row["prediction_set"]]:
        sentences.append(f"Its prediction set comes from another predictor, {source}.")
    return sentences


def multi_label_reasons(
    rows: pl.DataFrame, scored: LabelScores, p_values: PValues, baseline: MultiLabelBaseline, wording: Wording
) -> list[RowReason]:
    classes, usual, odds = baseline.classes, baseline.usual_novelty, baseline.predict(scored).odds
    error_odds, reasons = baseline.label_error_odds(odds, truth_table(rows, classes)), []
    for index, row in enumerate(rows.iter_rows(named=True)):
        order = np.argsort(-error_odds[index], kind="stable")
        ranked = [classes[label] for label in order if np.isfinite(error_odds[index, label])]
        kind, sentences, about = _multi_label_reason(row, odds[index], p_values.values[index], ranked, baseline)
        if "unfamiliar" in row["flags"]:
            sentences.insert(0, _distance_sentence(row, usual, wording))
        sentences += _closing_sentences(kind, class_names(row["predicted"], 2 * MOST_NAMED) or "no label", wording)
        neighbours_are = f"The neighbours are rows with and without {class_name(about)}."
        doubt_is_for = about not in row["label"] if "suspect_label" in row["flags"] else None
        reasons.append(RowReason(kind, sentences, classes.index(about), [], doubt_is_for, neighbours_are))
    return reasons


def _multi_label_reason(
    row: Row, odds: Array, p_values: Array, ranked: list[str], baseline: MultiLabelBaseline
) -> tuple[EvidenceKind, list[str], str]:
    """Return the kind, the sentences and the label at issue.

    `odds` has the log odds that each label applies, and `ranked` the answered labels, most likely wrong first.
    """
    classes, given, suggested, flags = baseline.classes, row["label"] or [], row["suggested_label"], row["flags"]
    uncovered = [name for name in ranked if name in given and name not in row["prediction_set"]]
    wrong = [name for name in ranked if (name in given) != (name in row["predicted"])]
    kind, sentences, at_issue = _kind(row, bool(uncovered or wrong)), [], []
    if unknown := [name for name in given if name not in classes]:
        sentences.append(f"These are not among the known labels: {names(unknown, MOST_NAMED)}.")
    if "suspect_label" in flags:
        at_issue = [name for name in ranked if (name in given) != (name in suggested)]
        missing, extra = [name for name in at_issue if name not in given], [name for name in at_issue if name in given]
        faults = ("missing", missing), ("extra", extra)
        sentences += [f"Looks {fault}: {class_names(labels, MOST_NAMED)}." for fault, labels in faults if labels]
        sentences.append(f"Its labels are suspect ({_score_text(row, baseline)}).")
    if "ambiguous" in flags:
        least_clear = np.abs(odds).argmin()
        at_issue.append(classes[least_clear])
        name, probability = class_name(classes[least_clear]), percent(expit(odds[least_clear]), 0)
        sentences.append(f"It is unclear whether {name} applies: all the scores together give it {probability}.")
        sentences.append(f"Its p-value is {significant(p_values[least_clear])}, and alpha = {baseline.method.alpha:g}.")
    if kind == "missed":
        at_issue = uncovered or wrong or ranked
        if uncovered:
            sentences.append(f"Its prediction set leaves out {class_names(uncovered, MOST_NAMED)}.")
        elif wrong:
            sentences.append(f"The prediction and the labels differ on {class_names(wrong, MOST_NAMED)}.")
        else:
            sentences.append(f"The closest call is whether {class_name(ranked[0])} applies.")
    return kind, sentences, at_issue[0] if at_issue else classes[odds.argmax()]


def with_label_texts(rows: pl.DataFrame) -> pl.DataFrame:
    """Return rows as people read them, with each list of labels as one text."""
    texts = [as_label_text(pl.col(name)) for name in LABEL_LISTS if rows.schema.get(name) == pl.List]
    return rows.with_columns(*texts, (selectors.matches("^label_p_value$") & selectors.list()).list.min())
