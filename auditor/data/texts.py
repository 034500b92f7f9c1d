"""The forms of row texts: truncated, joined with their pairs, or split into terms."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import csc_array

from auditor.conformal.naive_bayes import CHARACTERS_READ
from auditor.core.records.evidence import TEXT_SHOWN
from auditor.core.records.rows import Array
from auditor.data.keys import text_keys

MAX_TEXTS = 20_000
"""Terms are counted in a sample of so many texts of a file."""
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
_WORD = rf"[[{UNSPACED}]&&\p{{L}}]\p{{M}}*|[\p{{L}}\p{{N}}--[{UNSPACED}]][\p{{L}}\p{{M}}\p{{N}}--[{UNSPACED}]]*"
_NO_TOPIC = (
    r"</?[a-z][^<>]{0,200}>|&#?[a-z0-9]+;"
    r"|\d+[a-z]?,? (?:[a-z]+ ){1,3}(?:street|st|road|rd|avenue|ave|lane|drive|boulevard)\b"
    r"|[!-~]*(?:@|://|[a-z0-9]\.(?:com|org|net|io|gov|edu|co)\b|[a-z0-9]/[!-~]+/|\d[!-~]*\d[!-~]*\d)[!-~]*"
)
"""Markup, a street address, or a run of ASCII that is a mail or web address, a path, or an id of three digits."""
STOP_WORDS = """
    an the this that these those some any each every either neither no none all both few many much more most less
    least other others another such own same several me my mine myself we us our ours ourselves you your yours
    yourself he him his himself she her hers herself it its itself they them their theirs themselves who whom whose
    which what when where why how whether something anything nothing everything someone anyone everyone am is are was
    were be been being has have had having do does did doing done will would shall should can could may might must im
    ive id youre youve hes shes theyre weve isnt arent wasnt werent hasnt havent hadnt dont doesnt didnt wont wouldnt
    cant cannot couldnt shouldnt thats whats theres lets about above across after against along among around as at
    before behind below beside between beyond by down during except for from in inside into near of off on onto out
    outside over per since than through throughout to toward towards under until up upon via with within without and
    or nor but so yet if because although though while unless then also too very just only even still already again
    ever never always often not now here there however thus therefore else rather quite almost please yes one two
    three four five six seven eight nine ten eleven twelve first second third
""".split()  # noqa: SIM905
"""English words that say nothing of a text's topic. They are spelt without apostrophes, as terms are."""


def with_truncated_texts(frame: pl.DataFrame) -> pl.DataFrame:
    """Truncate long texts to what a report can show, and end them with an ellipsis."""
    texts = [pl.col(name) for name in ("text", "text_pair", "answer") if name in frame]
    return frame.with_columns(
        pl.when(text.str.len_chars() > TEXT_SHOWN).then(text.str.head(TEXT_SHOWN - 1) + "…").otherwise(text)
        for text in texts
    )


def joined_texts(frame: pl.DataFrame) -> pl.Series:
    """Return each row's text, or its pair as one text. It is null where the row has none."""
    texts = pl.col("^text(_pair)?$").replace("", None)
    return frame.select(pl.concat_str(texts, separator=" | ", ignore_nulls=True).replace("", None)).to_series()


def text_starts(frame: pl.DataFrame) -> Array:
    """Return the part of each row's text or pair that naive Bayes reads."""
    texts = joined_texts(frame) if "text_pair" in frame else frame["text"]
    return np.array(texts.str.head(CHARACTERS_READ).to_list(), object)


def unshared(frame: pl.DataFrame) -> pl.DataFrame:
    """Return a copy that shares no buffer. A picked text would otherwise keep all its shard's texts in memory."""
    return pl.DataFrame(frame.to_arrow(compat_level=pl.CompatLevel.oldest()))


def plain_text(texts: pl.Series) -> pl.Series:
    """Return the start of each text without case, apostrophes, and Arabic's vowel marks and stretching."""
    starts = texts.fill_null("").str.head(CHARACTERS_READ)
    beyond_ascii = (starts.str.len_bytes() > starts.str.len_chars()).arg_true()  # normalising is slow
    starts = starts.scatter(beyond_ascii, starts.gather(beyond_ascii).str.normalize("NFKC"))
    return starts.str.to_lowercase().str.replace_all("['’\u0640\u064b-\u0652]", "")


def words_of(texts: pl.Series) -> pl.Series:
    return plain_text(texts).str.replace_all(_NO_TOPIC, " ").str.extract_all(_WORD)


def singular(word: pl.Expr) -> pl.Expr:
    """Strip a final s, which is near enough for English, French and Spanish, and harmless elsewhere."""
    return pl.when(word.str.len_bytes() > 3).then(word.str.strip_suffix("s")).otherwise(word)


def terms_of(words: pl.Series) -> pl.DataFrame:
    """Return a frame of each `row` and `term`, which may repeat.

    A term is a word or a pair of words or, in a script without spaces, a pair of characters.
    """
    word, lines = pl.col("word"), words.alias("word").to_frame().with_row_index("row").explode("word")
    lines = lines.filter(~word.str.contains(r"^\p{N}|\p{N}{3}")).with_columns(
        unspaced=word.str.contains(f"^[{UNSPACED}]")
    )
    says_nothing = word.is_in(STOP_WORDS) | ((word.str.len_chars() == 1) & ~pl.col("unspaced"))
    lines = lines.with_columns(word=pl.when(~says_nothing).then(singular(word)))
    next_row, unspaced = pl.col("row").shift(-1), pl.col("unspaced")
    gap = pl.when(unspaced).then(pl.lit("")).otherwise(pl.lit(" "))
    pair = pl.when(next_row == pl.col("row"), unspaced == unspaced.shift(-1)).then(word + gap + word.shift(-1))
    singles = lines.filter(~unspaced, word.is_not_null()).select("row", term=word)
    return pl.concat([singles, lines.select("row", term=pair).drop_nulls()])


def first_distinct_mask(words: pl.Series) -> Array:
    """Mark the first of the texts that differ only in numbers, ids and addresses, as a program's messages do."""
    spelt = words.list.join(" ").str.replace_all(r"\S*\p{N}\S* ?", "").str.strip_chars()
    return (spelt.is_first_distinct() & (spelt != "")).to_numpy()


@dataclass(frozen=True)
class TermTable:
    terms: pl.Series  # sorted
    occurrences: Any  # texts x terms, sparse: 1 where the text holds the term

    @staticmethod
    def of(words: pl.Series, min_texts: int = 2) -> "TermTable":
        """Return the table of the terms that at least `min_texts` texts hold."""
        lines = terms_of(words).unique().filter(pl.len().over("term") >= min_texts)
        columns, terms = lines["term"].rank("dense").to_numpy() - 1, lines["term"].unique().sort()
        ones = np.ones(lines.height, np.float32)
        return TermTable(terms, csc_array((ones, (lines["row"].to_numpy(), columns)), shape=(len(words), len(terms))))

    @cached_property
    def keys(self) -> Array:
        return text_keys(self.terms.to_list())

    def counts(self, rows: Array) -> Array:
        """Return, for each term, how many of the texts in this mask hold it."""
        return np.asarray(rows.astype(np.float32) @ self.occurrences, np.int64)

    def texts_with(self, terms: list[int]) -> Array:
        """Mark the texts that hold any of these terms."""
        return np.asarray(self.occurrences[:, terms].sum(axis=1) > 0)


def term_shares(texts: pl.Series) -> dict[str, Array]:
    """Return what a baseline keeps of its texts: the hash of each term that several hold, and their share."""
    words = words_of(texts.gather_every(-(-len(texts) // MAX_TEXTS)))
    words = words.filter(first_distinct_mask(words))
    table = TermTable.of(words)
    order = np.argsort(table.keys)
    return {"keys": table.keys[order], "shares": table.counts(np.ones(len(words)))[order] / max(len(words), 1)}
