"""Turns texts into the token ids that transformers would give, at a cost that does not grow with a text's length."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from auditor.core.messages import InputError, RowText
from auditor.core.records.model import ModelInfo
from auditor.core.records.rows import Array

Texts = tuple[str, ...]
"""One row: a text, or a pair of them."""

_CHARACTERS_PER_TOKEN = 8  # a first guess; a prefix with too few tokens is tried again, longer
_MARGIN = 128  # tokens this near to the end of a prefix may differ from those of the whole text
_ROWS_AT_ONCE = 512
_ROWS_FOR_WORDS = 32  # fewer rows repeat too few of their words
_LONG_RUN = re.compile(r"\b([A-Za-z0-9]{1000})[A-Za-z0-9]+|([ \t\r\n])[ \t\r\n]+")
_ONE_TOKEN = "a"
_MOST_KNOWN, _LONGEST_KNOWN = 50_000, 40  # in a script without spaces, a whole text is one word


@dataclass(frozen=True)
class Tokens:
    """Many rows' tokens, in flat arrays."""

    ids: Array
    types: Array
    starts: Array  # this and the rest by row
    lengths: Array
    truncated: Array

    def replacing(self, rows: Array, others: "Tokens") -> "Tokens":
        """Return the tokens with `others` in place of these rows."""
        starts, lengths, truncated = self.starts.copy(), self.lengths.copy(), self.truncated.copy()
        starts[rows], lengths[rows], truncated[rows] = len(self.ids) + others.starts, others.lengths, others.truncated
        return Tokens(np.append(self.ids, others.ids), np.append(self.types, others.types), starts, lengths, truncated)

    def feed(self, rows: Array, pad_id: int) -> dict[str, Array]:
        """Return a graph's inputs for rows of one length. A text that has no token at all gets `pad_id`."""
        positions = self.starts[rows, None] + np.arange(self.lengths[rows[0]])
        ids, types = self.ids[positions], self.types[positions]
        if not positions.size:
            ids, types = np.full((len(rows), 1), pad_id), np.zeros((len(rows), 1), int)
        return {"input_ids": ids, "token_type_ids": types, "attention_mask": np.ones_like(ids)}


def split_into_batches(lengths: Array, budget: int) -> Iterator[Array]:
    """Yield row numbers, longest first, in even batches of one length and at most `budget` tokens (or one row).

    Nothing is padded. So attention needs no mask, which the flash kernel cannot take, and no row of it is wholly
    masked, which gives NaN on a GPU in a graph whose bias has no cap.

    >>> [batch.tolist() for batch in split_into_batches(np.array([3, 4, 3, 3, 9]), 8)]
    [[4], [1], [0, 2], [3]]
    """
    order = np.argsort(-lengths, kind="stable")
    for same_length in np.split(order, np.unique(-lengths[order], return_index=True)[1])[1:]:
        batch_rows = max(budget // max(lengths[same_length[0]], 1), 1)
        yield from np.array_split(same_length, math.ceil(len(same_length) / batch_rows))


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


class WordReader:
    """Tokenises each distinct word only once.

    That is exact for a WordPiece model behind BERT's pre-tokenizer, which ends a word at every space.
    """

    def __init__(self, tokenizer: Any, example: Any) -> None:
        self._tokenizer, position = tokenizer, example.special_tokens_mask.index(0)
        self._opening, self._closing = example.ids[:position], example.ids[position + 1 :]
        self._known: dict[str, tuple[int, ...]] = {}

    @staticmethod
    def if_exact(tokenizer: Any) -> "WordReader | None":
        """Return a reader, unless a normaliser or an added token could span a space, or a text has two token types."""
        added = tokenizer.get_added_tokens_decoder().values()
        example = tokenizer.encode(_ONE_TOKEN)
        exact = (
            isinstance(tokenizer.normalizer, normalizers.BertNormalizer)
            and all(" " not in tokenizer.normalizer.normalize_str(token.content) for token in added)
            and example.special_tokens_mask.count(0) == 1
            and not any(example.type_ids)
        )
        return WordReader(tokenizer, example) if exact else None

    def read(self, texts: list[str]) -> Tokens:
        """Return the texts' tokens, without truncation."""
        split = pc.split_pattern(pa.array(texts, pa.large_string()), " ")
        words = split.flatten().dictionary_encode()
        pieces = self._ids_of_words(words.dictionary.to_pylist())
        opening, closing = len(pieces), len(pieces) + 1  # the special tokens are taken as two more words
        pieces += [self._opening, self._closing]

        word_counts = split.value_lengths().to_numpy() + 2
        last_words = word_counts.cumsum() - 1
        first_words = last_words - word_counts + 1
        word_indices = np.zeros(word_counts.sum(), np.intp)
        word_indices[first_words], word_indices[last_words] = opening, closing
        word_indices[word_indices == 0] = words.indices.to_numpy()

        piece_counts = np.fromiter(map(len, pieces), np.intp, len(pieces))
        counts = piece_counts[word_indices]
        ends = counts.cumsum()
        positions = np.arange(ends[-1]) + np.repeat(piece_counts.cumsum()[word_indices] - ends, counts)
        ids = np.fromiter(chain.from_iterable(pieces), np.int32)[positions]
        starts = (ends - counts)[first_words]
        return Tokens(ids, np.zeros(len(ids), np.int8), starts, ends[last_words] - starts, np.zeros(len(texts), bool))

    def _ids_of_words(self, words: list[str]) -> list[tuple[int, ...]]:
        """Return each word's ids. A full cache is replaced and not emptied, since another thread may be reading it."""
        known = self._known = self._known if len(self._known) < _MOST_KNOWN else {}
        new = [word for word in words if word not in known]
        encodings = self._tokenizer.encode_batch_fast(new, add_special_tokens=False)
        fresh = {word: tuple(encoding.ids) for word, encoding in zip(new, encodings, strict=True)}
        known.update({word: ids for word, ids in fresh.items() if len(word) <= _LONGEST_KNOWN})
        return [fresh[word] if word in fresh else known[word] for word in words]
