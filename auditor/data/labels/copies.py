"""Tells whose votes the joined files hold. A file that names nobody is one annotator's, unless it repeats another."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import polars as pl

from auditor.core.messages import Message, listing
from auditor.core.phrases import count
from auditor.core.records.rows import Array
from auditor.data.labels.records import Annotator, MatchedRecords
from auditor.data.labels.votes import Choice, choice_codes


def with_identities(files: Sequence[MatchedRecords]) -> tuple[list[MatchedRecords], list[Message]]:
    """Return the files with annotators that can be told apart across them, and notes on the files that overlap."""
    if len(files) < 2:
        return list(files), []
    annotators, overlap = _annotators_of(files), _Overlap(files)
    unnamed = [index for index, each in enumerate(annotators) if not any(annotator.name for annotator in each)]
    originals = overlap.originals(unnamed) if overlap.shared_rows else {}
    identified = []
    for index, file in enumerate(files):
        original = originals.get(index, index)
        name = overlap.names[original] if len(annotators[original]) == 1 else ""
        known = [each if each.name else Annotator(name, each.position, original + 1) for each in annotators[index]]
        identified.append(replace(file, records=replace(file.records, annotators=known)))
    return identified, list(overlap.notes(unnamed, originals))


def _annotators_of(files: Sequence[MatchedRecords]) -> list[list[Annotator]]:
    """Return each file's annotators. Separate installations of a tool all give their only user the same number."""
    annotators = [file.records.all_annotators for file in files]
    if any(len(each) > 1 for each in annotators):
        return annotators
    n_files = Counter(only.name for (only,) in annotators)
    return [[Annotator() if only.name.isdigit() and n_files[only.name] > 1 else only] for (only,) in annotators]


class _Overlap:
    """Compares the votes of several files. Each vote is one number, made of its row, its annotator and its choice."""

    def __init__(self, files: Sequence[MatchedRecords]) -> None:
        self._files, sources = files, [file.records.source for file in files]
        self.names = [each.name if each.path else f"{each.name} ({n})" for n, each in enumerate(sources, 1)]
        codes: dict[Choice, int] = {}
        choices = [choice_codes(file, codes) for file in files]
        columns = (
            {"row": file.records.row, "annotator": file.records.annotator.astype(np.int64), "choice": choice}
            for file, choice in zip(files, choices, strict=True)
        )
        votes = pl.concat(pl.DataFrame(each).with_columns(file=index) for index, each in enumerate(columns))
        self._votes = votes = votes.filter(pl.col("choice") >= 0)
        shared = votes.filter(pl.col("file").min().over("row") < pl.col("file").max().over("row"))
        self.shared_rows, self._sharing = shared["row"].n_unique(), set(shared["file"].unique())
        hashes, of_file = votes.drop("file").hash_rows().to_numpy(), votes["file"].to_numpy()
        ends = np.searchsorted(of_file, np.arange(1, len(files)))
        self._keys = [np.sort(each) for each in np.split(hashes, ends)]

    def originals(self, indices: list[int]) -> dict[int, int]:
        """Return, for each of these files that only repeats the votes of another, the index of that one."""
        distinct, originals = list[int](), {}
        for index in sorted(self._sharing.intersection(indices), key=lambda index: (-len(self._keys[index]), index)):
            original = next((other for other in distinct if self._repeats(index, other)), None)
            if original is None:
                distinct.append(index)
            else:
                originals[index] = original
        return originals

    def _repeats(self, index: int, other: int) -> bool:
        """Return whether a file is the other one again, or an earlier save of it.

        Two people may agree on a whole sheet. And a third, who labels only the rows on which two others differ, may
        side with one of them each time.
        """
        if not _is_subset(self._keys[index], self._keys[other]):
            return False
        records, other_records = self._files[index].records, self._files[other].records
        if records.has_votes or (records.source.path and records.source.path == other_records.source.path):
            return True
        if len(self._keys[index]) == len(self._keys[other]):
            return False
        is_own = pl.col("file") == index
        is_split = pl.col("choice").filter(~is_own).n_unique() > 1
        rows = self._votes.group_by("row").agg(is_own=is_own.any(), is_split=is_split)
        return not rows.filter("is_own")["is_split"].all()

    def notes(self, unnamed: list[int], originals: dict[int, int]) -> Iterator[Message]:
        for index, original in originals.items():
            text = (
                "All the labels of $file are also in $original. So it counts as the same file, or as an earlier save "
                'of it, and adds no vote. If it is somebody else\'s, say whose in a column "annotator".'
            )
            yield Message("file_repeated", text, file=self.names[index], original=self.names[original])
        voters = [index for index in unnamed if index in self._sharing and index not in originals]
        is_voter = ~pl.col("file").is_in(list(originals))
        files = self._votes.filter(is_voter).group_by("row").agg(pl.col("file").unique())["file"]
        files = files.filter(files.list.len() > 1)
        if len(files):
            text = (
                f"The files $files overlap in {count(len(files), 'labelled row')}, so they vote. A file that names no "
                "annotator counts as one. If one is an older save of another, leave it out."
            )
            voting = listing((self.names[index] for index in files.explode().unique().sort()), most=4)
            yield Message("files_vote", text, files=voting, rows=len(files))
        for first, second in combinations(voters, 2):
            if np.array_equal(self._keys[first], self._keys[second]):
                text = (
                    "$first and $second agree on every row, and count as two annotators. If one is a duplicate of "
                    "the other, leave it out, since it doubles a vote and overstates the agreement."
                )
                yield Message("files_identical", text, first=self.names[first], second=self.names[second])
                return


def _is_subset(part: Array, whole: Array) -> bool:
    """Return whether a sorted array holds all of another. Most do not hold even its first few values."""

    def holds(values: Array) -> bool:
        return bool((whole[np.searchsorted(whole, values) % len(whole)] == values).all())

    return holds(part[:32]) and holds(part)
