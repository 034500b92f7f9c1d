"""Votes from annotators, tools and copies of a sheet: the majority, ties, and how well the annotators agree."""

import json
from itertools import permutations

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from auditor.commands.verify.differences import Verification
from auditor.commands.verify.recompute import MovedInputs, recompute
from auditor.core.configuration import make_settings
from auditor.core.messages import InputError
from auditor.core.records.label_quality import LabelQuality
from auditor.core.records.sample import NO_CLASS_FITS, SAMPLE_FORMAT, SampleMark
from auditor.core.records.upgrades import TAKES_MAJORITY
from auditor.core.settings import RunPlan
from auditor.data.keys import text_keys, texts_hash
from auditor.data.labelled import match_labels
from auditor.data.labels.earlier_votes import differs_from_unanimity
from auditor.data.labels.resolve import weigh
from auditor.data.opening import open_audited
from auditor.runner.encoder.encoding import Encoding
from support.tool_exports import prodigy_row, saved, studio_task
from support.worlds import clean, command

CLASSES = ["cat", "dog", "fox"]
NAMES = {"c": "cat", "d": "dog", "f": "fox", ".": None}


def read(data, files=(), classes=CLASSES, **options):
    plan = RunPlan.of(make_settings({"classes": classes, "labels": list(files), **options}))
    return match_labels(open_audited(data, plan), classes, plan, Encoding(plan, None))


def texts(rows):
    return pl.DataFrame({"id": range(rows), "text": [f"text {row}" for row in range(rows)]})


def sheet(labels):
    """Return a file with a label for each letter, and a blank for each full stop."""
    return texts(len(labels)).with_columns(label=pl.Series([NAMES.get(each, each) for each in labels], dtype=str))


def by_annotator(**labels):
    return pl.concat(sheet(each).with_columns(annotator=pl.lit(name)) for name, each in labels.items())


def letters(data):
    labels = data.label_columns(np.arange(len(data.labels)))["label"]
    return "".join(label[0] if label else "." for label in labels)


def kinds(data):
    return {note.kind for note in data.notes}


def agreements(data):
    return {each.name: (each.rows, each.agreement) for each in data.vote_quality.votes.annotators}


def test_alpha_of_krippendorffs_example_with_missing_values():
    """The nominal example with four observers in "Computing Krippendorff's Alpha-Reliability" (2011)."""
    votes = by_annotator(A="123321412...", B="1233224125.3", C=".3332342251.", D="12332441251.")
    assert read(votes, classes=list("12345")).vote_quality.agreement == pytest.approx(0.743, abs=5e-4)


@settings(derandomize=True, database=None, max_examples=25, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.text("ccdf.", min_size=6, max_size=6), min_size=2, max_size=4))
def test_agreement_is_that_of_all_pairs_of_votes(sheets):
    data = read(by_annotator(**{f"p{index}": each for index, each in enumerate(sheets)}))
    units = [[(f"p{index}", each[row]) for index, each in enumerate(sheets) if each[row] != "."] for row in range(6)]
    if not (units := [unit for unit in units if len(unit) > 1]):
        assert data.vote_quality == LabelQuality()
        return
    votes = [label for unit in units for _, label in unit]
    observed = sum((a != b) / (len(unit) - 1) for unit in units for (_, a), (_, b) in permutations(unit, 2))
    expected = np.mean([a != b for a, b in permutations(votes, 2)])
    quality = data.vote_quality
    assert quality.agreement == (pytest.approx(1 - observed / len(votes) / expected) if expected else None)
    assert (quality.votes.rows, quality.votes.split) == (len(units), sum(len({*dict(u).values()}) > 1 for u in units))
    for name, (rows, share) in agreements(data).items():
        pairs = [a == b for unit in units for (who, a), (_, b) in permutations(unit, 2) if who == name]
        assert (rows, share) == (sum(name in dict(unit) for unit in units), pytest.approx(np.mean(pairs)))


VOTES = {"ann": "cccd.", "bob": "ccdff", "eve": "cdfd."}
"""The majority is cc.df. Ann agrees with 4 of the others' 8 votes, and Bob and Eve with 3 each."""


def lists(row):
    return [(name, NAMES[labels[row]]) for name, labels in VOTES.items() if labels[row] != "."]


def studio(row):
    task = studio_task(row, texts(5).row(row, named=True), "fox", *(label for _, label in lists(row)))
    task["annotations"][0]["was_cancelled"] = True
    for annotation, (name, _) in zip(task["annotations"][1:], lists(row), strict=True):
        annotation["completed_by"] = {"id": 7, "email": name}
    return task


def argilla(row):
    responses = [{"value": label, "user_id": name} for name, label in lists(row)]
    return {"id": row, "fields": {"text": f"text {row}"}, "responses": {"topic": responses}, "status": "completed"}


def flat_argilla(row):
    users, labels = zip(("zed", "fox"), *lists(row), strict=True)
    statuses = ["discarded"] + ["submitted"] * len(lists(row))
    columns = {"topic.responses": labels, "topic.responses.users": users, "topic.responses.status": statuses}
    return texts(5).row(row, named=True) | columns


def records(row):
    return texts(5).row(row, named=True) | {"label": [{"label": label, "user": name} for name, label in lists(row)]}


@pytest.mark.parametrize("is_joined", [False, True])
@pytest.mark.parametrize("form", [studio, argilla, flat_argilla, records, None])
def test_every_form_gives_the_majority_and_the_names(form, is_joined, tmp_path):
    source = str(saved(tmp_path / "a.json", list(map(form, range(5))))) if form else by_annotator(**VOTES)
    data = read(texts(5), [source]) if is_joined else read(source)
    assert (letters(data), data.disputed, data.vote_quality.votes.annotator_count) == ("cc.df", 1, 3)
    assert list(agreements(data).items()) == [("bob", (4, 3 / 8)), ("eve", (4, 3 / 8)), ("ann", (4, 4 / 8))]


def written(folder, **sheets):
    for name, labels in sheets.items():
        sheet(labels).write_csv(folder / f"{name}.csv")
    return [str(folder / f"{name}.csv") for name in sheets]


def test_copies_vote_under_their_files_names_and_redaction_numbers_them(tmp_path):
    files = written(tmp_path, **VOTES)
    data, redacted = read(texts(5), files), read(texts(5), files, redact=True)
    assert letters(data) == "cc.df" and agreements(data)[files[0]] == (4, 0.5) and "files_vote" in kinds(data)
    assert list(agreements(redacted)) == ["annotator 1", "annotator 2", "annotator 3"]


def test_a_bare_list_names_nobody_and_a_crowd_is_cut_short():
    bare = read(
        texts(2).with_columns(annotations=pl.Series([["cat", "dog", "cat"], ["dog", "dog"]])),
        label_column="annotations",
    )
    assert letters(bare) == "cd" and (bare.vote_quality.votes.annotator_count, agreements(bare)) == (None, {})
    crowd = read(by_annotator(**{f"w{n}": "cd" for n in range(60)}, zealot="ff")).vote_quality.votes
    assert (crowd.annotator_count, len(crowd.annotators), crowd.annotators[0].name) == (61, 50, "zealot")


def test_votes_are_compared_by_their_class():
    assert letters(read(by_annotator(a=["Cat "], b=["kitten"], c="d"), label_map={"kitten": "cat"})) == "c"
    assert letters(read(texts(2), [sheet("01"), sheet("cf"), sheet("dd")])) == "cd"
    assert read(by_annotator(a="01" * 5, b="cd" * 5)).vote_quality.agreement == 1


def test_answers_that_are_no_vote_and_votes_for_no_class():
    other = NO_CLASS_FITS
    data = read(by_annotator(a=["?", other, "yak", "c", "c"], b=["d", other.upper(), "c", "c", "c"], c=".cccc"))
    assert letters(data) == "d(ccc" and "unknown_votes" in kinds(data)
    assert "yak" not in str([*map(str, read(by_annotator(a=["yak"], b="c", c="c"), redact=True).notes)])


def test_an_annotator_has_one_vote_on_a_row():
    data = read(pl.concat([by_annotator(**{"A B": "ccc"}, bob="df."), by_annotator(**{"A\xa0B": "cdd"})]))
    assert (letters(data), data.disputed) == (".f.", 2) and "annotator_repeated" in kinds(data)


@pytest.mark.parametrize(
    ("answers", "label", "rejected"), [("aar", "c", -1), ("ar", ".", -1), ("arr", ".", 0), ("ai", "c", -1)]
)
def test_a_rejection_cancels_a_vote(answers, label, rejected, tmp_path):
    verdicts = [{"a": "accept", "r": "reject", "i": "ignore"}[each] for each in answers]
    rows = [prodigy_row(0, {"text": "t"}, "cat", each) | {"_annotator_id": n} for n, each in enumerate(verdicts)]
    data = read(str(saved(tmp_path / "a.jsonl", rows)))
    assert (letters(data), data.resolved.rejected.tolist(), data.disputed) == (label, [rejected], answers == "ar")


@pytest.mark.parametrize("again", ["ann", "earlier"])
def test_the_same_file_or_an_earlier_save_adds_no_vote(again, tmp_path):
    ann, bob, earlier = written(tmp_path, ann="ccdd", bob="dcdf", earlier="cc..")
    data = read(texts(4), [earlier if again == "earlier" else ann, ann, bob])
    assert letters(data) == ".cd." and kinds(data) & {"file_repeated", "annotator_repeated"} == {"file_repeated"}
    assert data.vote_quality == read(texts(4), [ann, bob]).vote_quality
    assert read(texts(4), [earlier, ann]).vote_quality == LabelQuality()


def test_those_who_agree_throughout_or_only_break_ties_have_their_vote(tmp_path):
    ann, twin, bob, judge = written(tmp_path, ann="ccdd", twin="ccdd", bob="dcdf", judge="c..d")
    assert letters(twins := read(texts(4), [ann, twin, bob])) == "ccdd" and "files_identical" in kinds(twins)
    assert letters(read(texts(4), [ann, bob, judge])) == "ccdd"


def test_exports_of_separate_installations_are_different_annotators():
    files = [sheet(labels).with_columns(annotator=1) for labels in ("cd", "cf")]
    assert read(texts(2), files).vote_quality.votes.annotator_count == 2


def test_the_parts_of_a_sheet_are_no_votes():
    data = read(texts(4), [sheet("cd.."), sheet("..fc")])
    assert (letters(data), data.vote_quality, kinds(data)) == ("cdfc", LabelQuality(), {"labels_joined"})


def test_a_tie_among_joined_labels_sets_the_own_label_aside_as_missing():
    data = read(sheet("ccc"), [sheet("cd."), sheet("ddf")])
    assert (letters(data), data.disputed) == (".df", 1)
    assert weigh(data.resolved, data.file).missing.tolist() == [True, False, False]


def test_a_label_that_never_wins_is_no_class_of_a_label_audit():
    plan = RunPlan.of(make_settings({}))
    assert open_audited(by_annotator(a="cd", b="cd", c=["c", "dgo"]), plan).labels_as_classes({}) == ["cat", "dog"]


def test_multi_label_votes_are_counted_for_each_label():
    votes = [[["cat", "dog"], ["cat"], ["fox"]], [["cat", "dog"], ["cat"]], [["dog"], ["dog"]]]
    data = read(texts(3).with_columns(annotations=pl.Series(votes)), multi_label=True, label_column="annotations")
    assert data.label_columns(np.arange(3)).rows() == [(["cat"], []), (["cat"], ["dog"]), (["dog"], [])]
    # Five of the 7 votes agree with no other on their row, and 6 of the 42 ordered pairs of votes are alike.
    assert (data.disputed, data.vote_quality.disputed) == (0, 1)
    assert data.vote_quality.agreement == pytest.approx(1 - (5 / 7) / (36 / 42))


def test_files_that_answer_different_labels_add_up_and_show_no_agreement():
    files = [texts(1).with_columns(cat=1, dog=0), texts(1).with_columns(cat=pl.lit("?"), fox=1)]
    data = read(texts(1), files, multi_label=True)
    assert data.label_columns(np.arange(1))["label"].to_list() == [["cat", "fox"]]
    assert data.vote_quality == LabelQuality()


def test_a_rows_own_labels_are_not_taken_for_votes():
    with pytest.raises(InputError) as error:
        read(
            texts(20).with_columns(annotations=pl.lit(json.dumps(CLASSES))),
            multi_label=True,
            label_column="annotations",
        )
    assert error.value.kind == "votes_never_agree"


def drawn_after(labelled, rows, total):
    """Return a filled sheet of these rows, which were drawn when the `labelled` ones had a label."""
    keys = text_keys(texts(total)["text"].to_list())
    mark = SampleMark(SAMPLE_FORMAT, texts_hash(keys), "0" * 8, len(labelled), len(rows), texts_hash(keys[labelled]))
    marks = [mark.of_row(position, int(keys[row])) for position, row in enumerate(rows)]
    return pl.DataFrame({"id": rows, "label": "cat", "weight": 2.0, "sample": marks})


@pytest.mark.parametrize("labelled", [[0, 1, 3, 4], [0, 4]], ids=["majority", "unanimity"])
def test_a_later_sheet_finds_the_rows_that_had_a_label_under_either_rule(labelled):
    data = read(by_annotator(**{name: each + "..." for name, each in VOTES.items()}), [drawn_after(labelled, [6], 8)])
    weights = weigh(data.resolved, data.file).weights
    assert np.flatnonzero(weights == 1).tolist() == labelled and weights[6] == 2


@pytest.mark.parametrize("labelled", [[0, 1, 2], [0, 2], [0]], ids=["one copy", "two", "three"])
def test_a_later_sheet_finds_the_copies_that_had_come_back(labelled):
    files = [sheet("ccc"), sheet("cdc"), sheet("cfd"), sheet("c.f")]
    data = read(texts(8), [*files, drawn_after(labelled, [6], 8)])
    design = weigh(data.resolved, data.file)
    assert np.flatnonzero(design.weights == 1).tolist() == labelled
    assert np.flatnonzero(design.missing).tolist() == [row for row in labelled if letters(data)[row] == "."]


@pytest.mark.parametrize(
    ("own", "joined", "differs"),
    [({"a": "cc", "b": "cd"}, None, False), (VOTES, None, True), ({"a": "c"}, {"a": "c", "b": "d"}, True)],
)
def test_whether_the_earlier_rule_gave_other_labels(own, joined, differs):
    resolved = read(by_annotator(**own), [by_annotator(**joined)] if joined else []).resolved
    assert differs_from_unanimity(resolved.sources, resolved.labels, resolved.rejected) == differs


def test_rows_that_nobody_else_labelled_are_noted_as_set_aside():
    lists = texts(40).with_columns(label=pl.Series([["cat", "dog"]] + [["cat"]] * 39))
    assert [note.values["rows"] for note in read(lists).notes if note.kind == "read_as_unlabelled"] == [1]
    assert "read_as_unlabelled" not in kinds(read(lists, [sheet("f")]))


@pytest.mark.slow
def test_an_audit_of_copies_verifies_unless_it_is_from_before_the_majority(audit, here):
    month = clean(300, 5)
    month.drop("label").write_parquet("month.parquet")
    for name, wrong in (("ann", []), ("twin", []), ("bob", range(40))):
        month.select("id", month["label"].clone().scatter(wrong, "other")).write_csv(f"{name}.csv")
    result = audit("month.parquet", labels=["ann.csv", "twin.csv", "bob.csv"])
    assert (result.counts.labelled, result.label_quality.votes.annotator_count) == (300, 3)
    assert command("verify", result.folder).status == 0

    votes = [[label, label, "other"] for label in month["label"]]
    month.with_columns(label=pl.Series(votes)).write_parquet("votes.parquet")
    result, outcome = audit("votes.parquet", "votes"), Verification()
    earlier = result.model_copy(update={"checks_version": TAKES_MAJORITY - 1, "accuracy": 0.5})
    recompute(earlier, result.folder, MovedInputs(), outcome, changed_files=())
    assert outcome.headline == "INCOMPLETE" and "majority" in outcome.unchecked[0]
