"""Where logits and vectors come from: a model's graph, logged columns, or a sentence encoder without logits."""

from dataclasses import dataclass

from auditor.dataset.table import Dataset
from auditor.encoder.model import OnnxEncoder
from auditor.errors import InputError
from auditor.progress import Advance, unwatched
from auditor.records.model import INPUT_PROBE, Probe
from auditor.records.rows import Encoded, Rows
from auditor.settings import Method

SHARD_CELLS = 2**20
TEXT_SHARD_ROWS = 4_096
LOGGED_SHARD_ROWS = 65_536


def probes(method: Method) -> dict[str, Probe]:
    """The vectors that the method reads, by their names in `Encoded`."""
    wanted = {} if method.layer == "softmax" else {"vectors": Probe(method.layer, method.pooling)}
    return wanted | ({"inputs": INPUT_PROBE} if any(score == "1nn" for score, _ in method.pairs) else {})


def shard_rows(dataset: Dataset) -> int:
    """Rows in a shard: few enough that a shard's texts, logits and embeddings are small."""
    first = next(dataset.shards(1))
    if first.logits is None:
        return TEXT_SHARD_ROWS
    width = first.logits.shape[1] + (0 if first.embeddings is None else first.embeddings.shape[1] // 8)
    most = TEXT_SHARD_ROWS * 4 if "text" in dataset.columns else LOGGED_SHARD_ROWS
    return max(256, min(most, SHARD_CELLS // int(width)))


@dataclass(frozen=True)
class Encoding:
    method: Method
    model: OnnxEncoder | None  # None for logged columns

    @property
    def precision(self) -> str:
        return self.model.info.precision if self.model else "as logged"

    def __call__(self, rows: Rows, advance: Advance = unwatched) -> Encoded:
        if self.model is None:
            assert rows.logits is not None
            advance(len(rows))
            return Encoded(rows.logits, None if self.method.layer == "softmax" else rows.embeddings)
        wanted = probes(self.method)
        pairs = rows.frame["text_pair"].to_list() if "text_pair" in rows.frame else None
        outputs = self.model.encode(rows.frame["text"].to_list(), pairs, list(dict.fromkeys(wanted.values())), advance)
        vectors = {name: outputs.vectors[probe] for name, probe in wanted.items()}
        return Encoded(outputs.logits, truncated=outputs.truncated, **vectors)


@dataclass(frozen=True)
class Shape:
    """What must agree among all the files of one audit."""

    classes: int
    pairs: bool
    width: int | None  # of the vectors that the k-NN reads, where that is known; 0 if it reads the softmax

    def require(self, dataset: Dataset, like: str) -> None:
        first, file = next(dataset.shards(1)), dataset.source.name
        if first.logits is None:
            if self.pairs != ("text_pair" in first.frame):
                has, lacks = (like, file) if self.pairs else (file, like)
                raise InputError(
                    f"{has} has pairs of texts, but {lacks} has single texts. "
                    "Name the columns with --text-column and --text-pair-column."
                )
            return
        if first.logits.shape[1] != self.classes:
            raise InputError(
                f'{file}: column "{dataset.columns["logits"]}" has {first.logits.shape[1]} values a row, but there '
                f"are {self.classes} classes. Check --logits-column and --classes."
            )
        width = 0 if first.embeddings is None else first.embeddings.shape[1]
        if self.width and width != self.width:
            raise InputError(
                f"{file} has embeddings of {width} values, but {like} has {self.width}. "
                "Name the column that holds the same embeddings with --embedding-column."
            )
