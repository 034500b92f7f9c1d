"""Label resolution from tables to labels and weights, against a plain-Python oracle and under its invariants."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from auditor.core.configuration import make_settings
from auditor.core.records.rows import UNLABELLED
from auditor.core.records.sample import SAMPLE_FORMAT, SampleMark
from auditor.core.settings import RunPlan
from auditor.data.keys import text_keys, texts_hash
from auditor.data.labelled import match_labels
from auditor.data.labels.records import BLANK, REMOVED, LabelRecords, LabelSource, Meaning, single_label
from auditor.data.labels.resolve import ConflictingSources, Matching, resolve_labels, weigh
from auditor.data.opening import open_audited
from auditor.runner.encoder.encoding import Encoding

CLASSES, ROWS = ["cat", "dog", "fox"], 8
TEXTS = [f"text {row}" for row in range(ROWS)]
KEYS = text_keys(TEXTS)
SKIP = "skip"
"""A judgement is None for a blank, SKIP, or a tuple of labels. A source has a list of them for each of its rows."""

seeded = settings(
    derandomize=True, database=None, max_examples=30, deadline=None, suppress_health_check=list(HealthCheck)
)
both_tasks = pytest.mark.parametrize("multi_label", [False, True])
rows = st.integers(0, ROWS - 1)


@st.composite
def tables(draw, multi_label, max_files=2):
    """Draw the data's own judgements and some files'. Most of a row's agree."""
    labels = st.sampled_from([(), ("cat",), ("dog",), ("cat", "fox")] if multi_label else [(name,) for name in CLASSES])
    usual = [draw(labels) for _ in range(ROWS)]

    def judgements(favourite):
        one = st.one_of(st.just(favourite), st.sampled_from([favourite, favourite, None, SKIP]), labels)
        return draw(st.lists(one, min_size=1, max_size=3))

    inline = {row: judgements(draw(labels)) for row in range(ROWS)}
    files = draw(st.lists(st.lists(rows, min_size=1, max_size=5, unique=True), max_size=max_files))
    return [inline, *({row: judgements(usual[row]) for row in file} for file in files)]


def as_frame(source, team=0):
    """Return a tool's export, with a line for each annotator of each row."""
    lines = [
        (
            str(row),
            TEXTS[row],
            None if each in (None, SKIP) else list(each),
            "ignore" if each == SKIP else "accept",
            who,
        )
        for row, judgements in source.items()
        for each, who in zip(judgements, (f"{team}a", f"{team}b", f"{team}c"), strict=False)
    ]
    schema = {"id": str, "text": str, "accept": pl.List(str), "answer": str, "annotator": str}
    return pl.DataFrame(lines, schema, orient="row")


def read(data, files, multi_label=False):
    options = RunPlan.of(make_settings({"classes": CLASSES, "multi_label": multi_label, "labels": files}))
    return match_labels(open_audited(data, options), CLASSES, options, Encoding(options, None))


def outcome(frames, multi_label):
    """Return each row's labels and open labels, the number of disputed rows, and the rows that were replaced."""
    data = read(frames[0], frames[1:], multi_label)
    meanings = [data.resolved.meanings[code] for code in data.resolved.codes]
    labels = [None if each.names is None else (each.names, each.unanswered) for each in meanings]
    return labels, data.disputed, data.replaced.tolist()


def oracle(table, multi_label):
    """Return what `outcome` should, worked out one row at a time."""

    def voted(judgements):
        if not (votes := [each for each in judgements if isinstance(each, tuple)]):
            return None
        if not multi_label:
            (winner, most), *others = Counter(votes).most_common()
            return "tied" if others and others[0][1] == most else (winner, ())
        shares = {name: np.mean([name in each for each in votes]) for name in CLASSES}
        tied = tuple(name for name in CLASSES if shares[name] == 0.5)
        return "tied" if len(tied) == len(CLASSES) else (tuple(name for name in CLASSES if shares[name] > 0.5), tied)

    labels, disputed, replaced = [], 0, []
    for row in range(ROWS):
        own = voted(table[0][row])
        final = voted([each for file in table[1:] for each in file.get(row, [])]) or own
        labels.append(None if final == "tied" else final)
        disputed += final == "tied"
        if isinstance(own, tuple) and own != final:
            replaced.append(row)
    return labels, disputed, replaced


@both_tasks
@seeded
@given(data=st.data())
def test_labels_are_those_of_the_oracle(multi_label, data):
    table = data.draw(tables(multi_label))
    assert outcome(list(map(as_frame, table, range(3))), multi_label) == oracle(table, multi_label)


@both_tasks
@seeded
@given(data=st.data(), seed=st.integers(0, 99))
def test_neither_the_order_of_a_files_lines_nor_a_copy_of_it_changes_anything(multi_label, data, seed):
    table = data.draw(tables(multi_label, max_files=1))
    inline, *files = map(as_frame, table)
    shuffled = [file.sample(fraction=1, shuffle=True, seed=seed) for file in files]
    assert outcome([inline, *shuffled, *files], multi_label) == oracle(table, multi_label)


def resolve(*sources):
    table = [LabelRecords.of(LabelSource(role="review" if n else "inline"), each) for n, each in enumerate(sources)]
    meanings = {single_label(name): Meaning(index) for index, name in enumerate(CLASSES)}
    return resolve_labels(table, lambda index, counts: Matching(meanings, []))


values = st.sampled_from([BLANK, *map(single_label, CLASSES)])


@seeded
@given(st.lists(values, min_size=ROWS, max_size=ROWS), st.dictionaries(rows, values | st.just(REMOVED), min_size=1))
def test_a_later_source_overrides_or_removes_and_its_blanks_do_not(inline, review):
    resolved = resolve(dict(enumerate(inline)), review)
    final = [review[row] if review.get(row, BLANK) != BLANK else value for row, value in enumerate(inline)]
    assert resolved.labels.tolist() == [
        CLASSES.index(each.present[0]) if each.present else UNLABELLED for each in final
    ]
    assert resolved.changes.row.tolist() == [row for row, own in enumerate(inline) if own not in (BLANK, final[row])]
    assert set(resolved.changes.source) <= {1}


@pytest.mark.parametrize("second", [single_label("fox"), REMOVED])
def test_two_reviews_must_agree(second):
    with pytest.raises(ConflictingSources) as conflict:
        resolve({0: BLANK, 1: single_label("cat")}, {1: single_label("dog")}, {0: single_label("dog"), 1: second})
    assert (conflict.value.source, conflict.value.rows.tolist()) == (2, [1])


@seeded
@given(order=st.permutations(range(ROWS)), before=st.integers(0, 2), data=st.data())
def test_a_sheet_stands_for_the_rows_that_had_no_label(order, before, data):
    """Three or four rows are drawn after `before` had a label, and one more gets a label later by another route."""
    earlier, drawn, late = order[:before], order[before : before + data.draw(st.integers(3, 4))], order[-1]
    stated = data.draw(st.lists(st.sampled_from([1.0, 2.0, 4.5]), min_size=len(drawn), max_size=len(drawn)))
    filled = data.draw(st.lists(st.booleans(), min_size=len(drawn), max_size=len(drawn)).filter(any))
    mark = SampleMark(SAMPLE_FORMAT, texts_hash(KEYS), "0" * 8, before, len(drawn), texts_hash(KEYS[earlier]))
    marks = [mark.of_row(position, int(KEYS[row])) for position, row in enumerate(drawn)]
    labels = ["cat" if is_filled else None for is_filled in filled]
    sheet = pl.DataFrame({"id": drawn, "label": labels, "weight": stated, "sample": marks})
    own = pl.Series(["dog" if row in earlier else None for row in range(ROWS)], dtype=pl.String)
    files = [sheet[data.draw(st.permutations(range(len(drawn))))], pl.DataFrame({"id": [late], "label": "fox"})]
    labelled = read(pl.DataFrame({"id": range(ROWS), "text": TEXTS, "label": own}), files)
    design = weigh(labelled.resolved, labelled.file)

    reached = max(position for position, is_filled in enumerate(filled) if is_filled) + 1
    expected = np.full(ROWS, np.nan)
    expected[earlier], expected[late] = 1, 0
    expected[drawn[:reached]] = np.array(stated[:reached]) * len(drawn) / reached
    np.testing.assert_allclose(design.weights, expected)
    assert set(np.flatnonzero(design.missing)) == {drawn[index] for index in range(reached) if not filled[index]}
    assert (design.sheet_progress, design.later_round) == (reached / len(drawn), before > 0)


@pytest.mark.parametrize("marks", [["1", "?"], ["?", "1"]])
def test_an_annotator_who_leaves_a_label_open_has_no_vote_on_it(marks):
    data = read(pl.DataFrame({"id": "a", "text": "x", "cat": "1", "dog": marks, "fox": "0", "rater": [1, 2]}), [], True)
    assert (
        data.label_columns(np.arange(1))["label"].to_list() == [["cat", "dog"]] and data.vote_quality.votes.split == 0
    )


@pytest.mark.parametrize("late", [["dog"], ["cat", "dog"], []])
def test_a_list_after_the_first_rows_of_a_plain_column_is_read_too(late, tmp_path):
    pl.DataFrame({"text": "x", "label": ["cat"] * 20_000}).write_parquet(tmp_path / "a.parquet")
    pl.DataFrame({"text": ["y"], "label": pl.Series([late], dtype=pl.List(str))}).write_parquet(tmp_path / "b.parquet")
    pl.DataFrame({"text": "x", "label": ["cat"] * 20_000 + [repr(late)]}).write_csv(tmp_path / "rows.csv")
    for source in ("*.parquet", "rows.csv"):
        assert read(str(tmp_path / source), []).labels[-2:].tolist() == [0, 1 if late == ["dog"] else UNLABELLED]
