"""Tokenises each distinct word only once, which is exact for BERT's tokenizer since it reads words separately."""

from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import normalizers

from auditor.runner.encoder.packed import Tokens

_ONE_TOKEN = "a"
_MOST_KNOWN, _LONGEST_KNOWN = 50_000, 40  # in a script without spaces, a whole text is one word


class WordReader:
    """Tokenises for a WordPiece model behind BERT's pre-tokenizer, which ends a word at every space."""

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
        pieces = self._pieces(words.dictionary.to_pylist())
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

    def _pieces(self, words: list[str]) -> list[tuple[int, ...]]:
        """Return each word's ids. A full cache is replaced and not emptied, since another thread may be reading it."""
        known = self._known = self._known if len(self._known) < _MOST_KNOWN else {}
        new = [word for word in words if word not in known]
        encodings = self._tokenizer.encode_batch_fast(new, add_special_tokens=False)
        fresh = {word: tuple(encoding.ids) for word, encoding in zip(new, encodings, strict=True)}
        known.update({word: ids for word, ids in fresh.items() if len(word) <= _LONGEST_KNOWN})
        return [fresh[word] if word in fresh else known[word] for word in words]
