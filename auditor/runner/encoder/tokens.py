"""Turns texts into the token ids that transformers would give, at a cost that does not grow with a text's length."""

import json
import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers

from auditor.core.errors import InputError
from auditor.core.messages import RowText
from auditor.core.records.model import ModelInfo
from auditor.runner.encoder.packed import Tokens
from auditor.runner.encoder.words import WordReader

Texts = tuple[str, ...]
"""One row: a text, or a pair of them."""

_CHARACTERS_PER_TOKEN = 8  # a first guess; a prefix with too few tokens is tried again, longer
_MARGIN = 128  # tokens this near to the end of a prefix may differ from those of the whole text
_ROWS_AT_ONCE = 512
_ROWS_FOR_WORDS = 32  # fewer rows repeat too few of their words
_LONG_RUN = re.compile(r"\b([A-Za-z0-9]{1000})[A-Za-z0-9]+|([ \t\r\n])[ \t\r\n]+")


class RowTokens(NamedTuple):
    ids: list[int]
    types: list[int]
    truncated: bool


class TextTokenizer:
    def __init__(self, file: Path, info: ModelInfo) -> None:
        self._tokenizer: Any = Tokenizer.from_file(str(file))
        self._tokenizer.no_padding()
        # Its own truncation builds every combination of the pieces that a pair leaves over.
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = info.split_special_tokens
        self._limit, self._name = info.max_length, info.name
        config = file.with_name("config.json")
        self._embedded: int = json.loads(config.read_bytes()).get("vocab_size", 0) if config.is_file() else 0
        self._keep_end = info.truncation_side == "left"
        self._first_prefix = _CHARACTERS_PER_TOKEN * (self._limit + _MARGIN)
        self._has_unembedded = 0 < self._embedded < self._tokenizer.get_vocab_size()
        # To BERT's tokenizer, a very long word is one unknown token and a run of spaces is none.
        splits_words = isinstance(self._tokenizer.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
        self._skips_runs = splits_words and isinstance(self._tokenizer.model, models.WordPiece)
        self._words = WordReader.if_exact(self._tokenizer) if self._skips_runs else None

    def read(self, rows: Sequence[Texts]) -> Tokens:
        quick = self._words and len(rows) >= _ROWS_FOR_WORDS and len(rows[0]) == 1
        tokens = self._read_words([text for (text,) in rows]) if quick else self._read_whole(rows)
        if self._has_unembedded:
            self._require_embedded(int(tokens.ids.max(initial=0)))
        return tokens

    def _read_words(self, texts: list[str]) -> Tokens:
        """Tokenise each distinct word once. Texts that have to be truncated are tokenised whole."""
        assert self._words
        long = np.array([len(text) > self._first_prefix for text in texts])
        tokens = self._words.read(["" if too_long else text for text, too_long in zip(texts, long, strict=True)])
        truncated = np.flatnonzero(long | (tokens.lengths > self._limit))
        return tokens.replacing(truncated, self._read_whole([(texts[row],) for row in truncated]))

    def _read_whole(self, rows: Sequence[Texts]) -> Tokens:
        encoded: list[RowTokens] = []
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            short = map(self._shorten, rows[start : start + _ROWS_AT_ONCE])
            inputs = [row if len(row) == 2 else row[0] for row in short]
            encoded += map(self._truncate, self._tokenizer.encode_batch_fast(inputs))
        lengths = np.array([len(row.ids) for row in encoded], np.intp)
        return Tokens(
            ids=np.fromiter(chain.from_iterable(row.ids for row in encoded), np.int32),
            types=np.fromiter(chain.from_iterable(row.types for row in encoded), np.int8),
            starts=lengths.cumsum() - lengths,
            lengths=lengths,
            truncated=np.array([row.truncated for row in encoded], bool),
        )

    def _require_embedded(self, largest: int) -> None:
        """Refuse a token without an embedding, which a GPU would silently look up as zeros."""
        if largest >= self._embedded:
            raise InputError(
                "token_without_embedding",
                f"{self._name}: a text has the token $token, which was added to the tokenizer and has no embedding: "
                f"the model has only {self._embedded:,}. Call resize_token_embeddings and train again, or save the "
                "tokenizer that the model was trained with.",
                token=RowText(self._tokenizer.id_to_token(largest)),
            )

    def _shorten(self, row: Texts) -> Texts:
        """Drop characters that cannot change the result. The longer text of a pair stays so: it gets the odd token."""
        size = self._first_prefix
        while max(map(len, row)) > size:
            parts = tuple(text[-size:] if self._keep_end else text[:size] for text in row)
            counts = map(len, self._tokenizer.encode_batch_fast(list(parts), add_special_tokens=False))
            whole: list[int] = []
            shortened: list[int] = []
            for text, count in zip(row, counts, strict=True):
                (shortened if len(text) > size else whole).append(count)
            if len(shortened) == 1 and shortened[0] > max([self._limit, *whole]) + _MARGIN:
                return parts
            if size == self._first_prefix and self._skips_runs:
                row = tuple(_LONG_RUN.sub(r"\1\2", text) for text in row)
            size *= 4
        return row

    def _truncate(self, encoding: Any) -> RowTokens:
        """Return the tokens within the limit. The longer text loses its tokens first, and special tokens stay."""
        ids, types = encoding.ids, encoding.type_ids
        if len(ids) <= self._limit:
            return RowTokens(ids, types, False)
        positions: dict[int | None, list[int]] = {0: [], 1: [], None: []}
        for position, sequence in enumerate(encoding.sequence_ids):
            positions[sequence].append(position)
        kept = positions[None]
        budget = self._limit - len(kept)
        shorter, longer = sorted((positions[0], positions[1]), key=len)
        share = min(len(shorter), budget // 2)
        for text, count in ((shorter, share), (longer, budget - share)):
            kept += text[len(text) - count :] if self._keep_end else text[:count]
        kept.sort()
        return RowTokens([ids[position] for position in kept], [types[position] for position in kept], True)
