"""Refuses texts in a script that the tokenizer lacks. They all become the same unknown token, and so say nothing."""

from pathlib import Path

import numpy as np
from pydantic_core import from_json

from auditor.core.errors import AmbiguousInput, InputError, Options
from auditor.core.phrases import percent
from auditor.core.records.model import TOKENIZER_FILE
from auditor.core.settings import RunPlan
from auditor.data.survey import DataFile
from auditor.data.texts import joined_texts
from auditor.runner.encoder.model import OnnxEncoder
from auditor.runner.task import task_of

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
UNKNOWN_TOKENS = 1 / 3
"""A text is illegible if more of its tokens than this are unknown."""
MOST_ROWS, SOME_ROWS = 0.5, 0.1
"""The shares of illegible texts that are refused: for any model, and for the default encoder, which nobody chose."""


def require_legible(model: OnnxEncoder, file: DataFile, plan: RunPlan) -> None:
    """Refuse a model or sentence encoder that cannot read the file's texts."""
    share, is_classifier = _illegible_share(model, file), plan.source.kind == "model"
    is_chosen = is_classifier or "encoder" in plan.given
    if share <= (MOST_ROWS if is_chosen else SOME_ROWS):
        return
    fault = (
        f"{file.name}: the tokenizer of the {'model' if is_classifier else 'encoder'} {model.info.name} reads "
        f"{percent(share)} of the texts largely as unknown tokens, so it lacks their script or language."
    )
    readings: dict[str, Options] = {}
    if is_classifier:
        fault += " Check that the model and its tokenizer are those of production, and that --text-column is right."
        needs_model = plan.calibration is not None or plan.reference is not None or plan.rules
        if not needs_model and "none" in task_of(plan).sources:
            readings["To audit only the labels, without that model:"] = {"--model": "", "--encoder": MULTILINGUAL}
    elif plan.encoder == MULTILINGUAL:
        fault += " Give --encoder a sentence encoder for that language."
    else:
        fault += f" {MULTILINGUAL} reads more languages."
        readings["With a multilingual encoder:"] = {"--encoder": MULTILINGUAL}
        if share <= MOST_ROWS:
            readings["With this encoder anyway:"] = {"--encoder": plan.encoder}
    raise AmbiguousInput("illegible_texts", fault, readings) if readings else InputError("illegible_texts", fault)


def _illegible_share(model: OnnxEncoder, file: DataFile) -> float:
    """Return the share of illegible texts in an even sample of the rows."""
    unknown = _unknown_id(model.folder / TOKENIZER_FILE)
    texts = [] if unknown is None else joined_texts(file.sample().frame).drop_nulls().to_list()
    if not texts:
        return 0
    tokenised = model.tokenise(["", *texts], None)
    tokens, (empty, *rows) = tokenised.tokens, tokenised.source
    cumulative = np.concatenate([[0], np.cumsum(tokens.ids == unknown)])
    unknown_tokens = cumulative[tokens.starts + tokens.lengths] - cumulative[tokens.starts]
    text_tokens = tokens.lengths - tokens.lengths[empty]  # without the special ones
    return float((unknown_tokens > UNKNOWN_TOKENS * text_tokens)[rows].mean())


def _unknown_id(tokenizer: Path) -> int | None:
    """Return the id of the unknown token. A tokenizer of bytes has none."""
    model = from_json(tokenizer.read_bytes())["model"]
    token_id = model.get("unk_id") if isinstance(model["vocab"], list) else model["vocab"].get(model.get("unk_token"))
    return None if token_id is None else int(token_id)
