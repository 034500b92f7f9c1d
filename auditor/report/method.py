"""Names and describes an audit's method, so that a validator can look it up."""

from typing import NamedTuple

from auditor.core.phrases import exact_percent
from auditor.core.records.result import Result
from auditor.report.tasks import task_wording


class Score(NamedTuple):
    name: str
    description: str


SCORES = {
    "knn": Score(
        "k-NN (CONFIDE)",
        "is the mean distance from a row to its {k} nearest {neighbours} with the label, divided by that to the {k} "
        "nearest without it",
    ),
    "entmax": Score("entmax", "is how far the label's logit lies below the higher ones"),
    "joint": Score("joint", "combines the logits with the k-NN distances"),
    "consensus": Score("consensus", "combines the logits with the k-NN distances and, given texts, naive Bayes"),
}
"""The default scores, and those that the program suggests. docs/predictors.md defines the others."""
SOURCES = (
    "Conformal prediction: Vovk, Gammerman and Shafer, Algorithmic Learning in a Random World (2005).",
    "CONFIDE: Uncertainty-Aware Transformers: Conformal Prediction for Language Models (anonymous, under review).",
    "Entmax: Campos, Calém, Sklaviadis, Figueiredo and Martins, Sparse Activations as Conformal Predictors.",
    "Intervals: Clopper and Pearson (1934) and, for weighted labels, Fay and Feuer (1997).",
    "Multiple tests: Holm (1979).",
)
RECHECK = (
    "The recheck is a second-phase sample of the labelled rows (Tenenbein, 1970), labelled blind. It favours ties, "
    "blanks, rare classes and rows whose label and prediction differ. Each rechecked row weighs its first weight over "
    "its probability of being rechecked, so the figures need no assumption about how the wrong labels arose."
)


def method_line(result: Result) -> str:
    """Return the method in one line, for the header."""
    if result.mode == "labels":
        return "Cross-validated logistic regression and conformal k-NN (CONFIDE) on sentence embeddings"
    scores = [SCORES[name].name if name in SCORES else name for name in _score_names(result)]
    scores = [f"{name} on {_vectors(result)}" if name == SCORES["knn"].name else name for name in scores]
    kind = "Conformal prediction" if result.change_tested else "Cross-validated conformal prediction"
    listed = ", and ".join(filter(None, [", ".join(scores[:-1]), scores[-1]]))
    return f"{kind} at {exact_percent(1 - result.alpha)} coverage: {listed}"


def method_paragraphs(result: Result) -> list[str]:
    """Return how the sets, the tests and the intervals come about."""
    task, target = task_wording(result.multi_label), exact_percent(1 - result.alpha)
    if result.change_tested:
        neighbours, others = "reference rows", f"the {result.counts.calibration_rows:,} calibration rows"
    else:
        neighbours, others = "labelled rows", "rows in other folds of the file"
    values = {"k": result.record.settings.get("k"), "neighbours": neighbours}
    scores = ["knn"] if result.mode == "labels" else [name for name in _score_names(result) if name in SCORES]
    definitions = [f"The {SCORES[name].name} score {SCORES[name].description.format(**values)}." for name in scores]
    sets = (
        f"This audit uses split conformal prediction. Each label of a row gets a nonconformity score, and a p-value "
        f"from that score's rank among the scores of {others}. The prediction set holds the labels whose p-value is "
        f"above {result.alpha:g}. If the rows are exchangeable, it contains the right label with a probability of at "
        f"least {target}: over all rows for a pooled (marginal) predictor, and in each class for a classwise one. "
        f"{' '.join(definitions)} Distances are measured on {_vectors(result)}. Credibility is {task.credibility}. "
        "A row's label error score is the logarithm of the odds against its label."
    )
    tests = (
        "A class's coverage is tested against the target less the tolerance by an exact binomial test or, under a "
        "baseline's classwise predictor, by a beta-binomial test that allows for the calibration sample. Holm's method "
        "corrects for the number of classes and of requirements. Intervals on shares are Clopper-Pearson's, widened "
        "for weights and repeated rows."
    )
    recheck = [RECHECK] if result.label_quality.rechecked else []
    if result.mode != "labels":
        return [sets, tests, *recheck]
    ranking = (
        "The file is split into folds. For each fold, a logistic regression on the sentence embeddings, their nearest "
        "neighbours and the wording of the other folds' rows say how probable each label is. A label is suspect if "
        "that evidence favours another, with odds of over 9 to 1 against it, or less where heavy noise limits all odds."
    )
    return [ranking, sets, *recheck]


def _score_names(result: Result) -> list[str]:
    return list(dict.fromkeys(predictor.name for predictor in result.predictors))


def _vectors(result: Result) -> str:
    """Return what the k-NN measures its distances on."""
    layer = result.record.settings.get("layer")
    if result.mode == "labels" or "answer" in result.record.columns:
        return "sentence embeddings"
    if layer == "softmax":
        return "the class probabilities"
    if result.record.model is None:
        return "the logged embeddings"
    return "the last layer" if layer == "last" else f"layer {layer}"
