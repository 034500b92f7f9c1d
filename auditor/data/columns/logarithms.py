"""Refuses log-probabilities that would be taken for logits, and so would never reach a threshold."""

from auditor.core.errors import AmbiguousInput, InputError
from auditor.data.columns.score_scale import ENOUGH_ROWS, LOG_PROBABILITY, ROUNDING
from auditor.data.files.dataset import Dataset
from auditor.data.files.values import quoted


def refuse_logarithms(dataset: Dataset, highest: float) -> None:
    """Ask what the scores of labels, or one class's single scores, are if the `highest` of the file is not positive."""
    scores = dataset.scores
    if scores is None or not scores.scale.is_absolute:
        return
    where = {"file": dataset.name, "column": quoted(scores.name)}
    if scores.has_token_key and scores.are_tokens:
        template = (
            "$file: column $column holds the log-probabilities of tokens, which are alternatives to each other, but "
            "the data is multi-label. Log a probability for each label."
        )
        raise InputError("tokens_for_multi_label", template, **where)
    is_assumed_logit = scores.scale.kind == "logit" and not scores.scale.is_stated
    if is_assumed_logit and highest <= ROUNDING and dataset.rows >= ENOUGH_ROWS:
        readings = {
            "If they are log-probabilities:": {"--single-score": LOG_PROBABILITY},
            "If they are logits, and no probability is above 0.5:": {"--single-score": "logit"},
        }
        template = "$file: column $column has no score above 0, so it may hold log-probabilities."
        raise AmbiguousInput("may_be_log_probabilities", template, readings, **where)
