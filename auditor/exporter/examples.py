"""The token batches that a graph is traced with and checked on."""

from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from auditor.exporter.graph import Feed

_SHORT = "Thanks!"
_MIDDLE = "The parcel came two days late, and the box was open."
_LONG = "I asked for a refund on 3 March because the card was charged twice, but nobody has answered my message yet. "


def example_feeds(tokenizer_file: Path, max_length: int, pad_id: int) -> list[Feed]:
    """Return the batch to trace with, and then batches of other sizes and lengths, up to `max_length` tokens."""
    tokenizer: Any = Tokenizer.from_file(str(tokenizer_file))
    tokenizer.enable_padding(pad_id=pad_id)
    batches: list[tuple[list[Any], int]] = [
        ([_MIDDLE, _SHORT], max_length - 1),
        ([_SHORT, (_MIDDLE, _LONG), _MIDDLE], max_length),
        ([_SHORT], max_length),
        ([_LONG * (max_length // 16 + 1)], max_length),
    ]
    feeds = []
    for texts, length in batches:
        tokenizer.enable_truncation(length)
        rows = tokenizer.encode_batch(texts)
        fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
        feeds.append({name: np.array([getattr(row, key) for row in rows], np.int64) for name, key in fields.items()})
    return feeds
