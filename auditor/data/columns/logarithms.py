"""Log-probabilities that stand by themselves. Taken for logits, they would never reach a threshold."""

from auditor.core.errors import AmbiguousInput, InputError
from auditor.data.columns.score_scale import ENOUGH, LOG_PROBABILITY
from auditor.data.files.dataset import Dataset

ROUNDING = 1e-3


def refuse_logarithms(dataset: Dataset, highest: float) -> None:
    """Ask what the scores of labels, or one class's single scores, are if the `highest` of the file is not positive."""
    scores = dataset.scores
    if scores is None or not (dataset.multi_label or scores.scale.single):
        return
    where = f'{dataset.name}: column "{scores.name}"'
    if scores.has_token_key and scores.are_tokens:
        raise InputError(
            f"{where} holds the log-probabilities of tokens, which are alternatives to each other, but the data is "
            "multi-label. Log a probability for each label."
        )
    if scores.scale.kind == "logit" and not scores.scale.is_stated and highest <= ROUNDING and dataset.rows >= ENOUGH:
        raise AmbiguousInput(
            f"{where} has no score above 0, so it may hold log-probabilities.",
            {
                "If they are log-probabilities:": {"--single-score": LOG_PROBABILITY},
                "If they are logits, and no probability is above 0.5:": {"--single-score": "logit"},
            },
        )
