"""The search for near duplicates, against brute force with Python's sets."""

import re

import numpy as np
import polars as pl
import pytest

from auditor.data.keys import text_keys
from auditor.data.near_duplicates.clusters import cluster_keys, row_links
from auditor.data.near_duplicates.shingles import ShingleSets
from auditor.data.near_duplicates.twins import Inputs, twins_among, twins_within
from support.worlds import sentences

TEMPLATE = "Your parcel has left our depot and will be with you before the end of the week, "


def shingles(text):
    plain = re.sub(r"[\W_]+", " ", re.sub(r"\d+", "0", text.casefold())).strip()
    return {plain[start : start + 5] for start in range(max(1, len(plain) - 4))}


def brute_force(texts, others):
    others = list(map(shingles, others))
    return np.array([[len(own & other) / len(own | other) for other in others] for own in map(shingles, texts)])


def inputs(texts, labels=None, **columns):
    labels = pl.Series([None] * len(texts), dtype=pl.String) if labels is None else labels
    return Inputs(pl.DataFrame({"text": texts, "label": labels, **columns}))


def twins(texts, labels=None, **columns):
    return dict(twins_within(inputs(texts, labels, **columns)).select("position", "twin").rows())


def edited(texts, seed):
    """Replace from none to three words of each text, which puts it on either side of the threshold."""
    rng, words = np.random.default_rng(seed), sentences(len(texts), seed)
    counts = rng.integers(4, size=len(texts))
    return [" ".join(new.split()[:n] + old.split()[n:]) for old, new, n in zip(texts, words, counts, strict=True)]


def test_twins_are_those_of_brute_force():
    texts = sentences(150, 1)
    others = edited(texts, 2)
    across = brute_force(texts, others)
    assert 50 < (across.max(axis=1) >= 0.7).sum() < 130
    found = twins_among(inputs(texts), inputs(others)).sort("position")
    assert found["position"].to_list() == np.flatnonzero(across.max(axis=1) >= 0.7).tolist()
    assert found["similarity"].to_list() == across[found["position"], found["twin"]].tolist()
    pairs = {row: 150 + twin for row, twin in found.select("position", "twin").rows()}
    assert twins(texts + others) == pairs | {twin: row for row, twin in pairs.items()}


@pytest.mark.parametrize(
    ("first", "second", "is_near"),
    [
        ("Order #1234 is LATE!", "order 7 is late", True),
        ("ok", "OK!", True),
        ("ok", "no", False),
        ("12345", "12345", True),
        ("12345", "99", False),
        ("?!", "?!", False),
        ("❤️", "❤️", False),
        (None, None, False),
        ("Straße gesperrt", "STRASSE GESPERRT", True),
        ("cafe\u0301 closed", "café closed", True),
        ("我的银行卡还没有寄到请问什么时候可以收到", "我的银行卡还没有寄到请问什么时候可以收到呢", True),
        ("किताब", "कातिब", False),  # they differ only in their vowel signs
        ("abcdefghijk", "abcdefghijklmn", True),  # 7 shingles of 10
        ("abcdefghijk", "abcdefghijklmno", False),
    ],
)
def test_what_is_near(first, second, is_near):
    assert twins(pl.Series([first, second], dtype=pl.String)) == ({0: 1, 1: 0} if is_near else {})


def test_long_texts_are_compared_whole():
    header, first, second = (" ".join(sentences(1_500, seed)) for seed in range(3))
    assert twins([header + first, header + second, "Hello. " + header + first]) == {0: 2, 2: 0}


def test_pairs_are_near_only_if_both_texts_are():
    passage, questions = " ".join(sentences(30, 0)), sentences(100, 1)
    found = twins([passage] * 101, text_pair=[*questions, questions[7] + " now"])
    assert found == {7: 100, 100: 7}


def test_a_twin_with_another_label_comes_first_within_a_file_and_last_in_the_reference():
    texts, labels = [TEMPLATE + "Anna", TEMPLATE + "Anna", TEMPLATE + "Bo", TEMPLATE + "Bo"], ["a", "a", "b", None]
    found = twins_within(inputs(texts, labels)).sort("position")
    assert found.select("twin", "conflicts").rows() == [(2, True), (2, True), (0, True), (2, False)]
    found = twins_among(inputs([texts[0]] * 3, ["b", "c", None]), inputs(texts[1:3], labels[1:3])).sort("position")
    assert found.select("twin", "conflicts").rows() == [(1, False), (0, True), (0, False)]


def test_lists_of_labels_conflict_only_where_both_answer():
    texts = [text for text in sentences(3, 0) for _ in range(2)]
    labels, left_open = [["a"], ["a", "b"], ["a"], ["a", "b"], [], ["a"]], [[], [], ["b"], [], [], []]
    found = twins_within(inputs(texts, labels, open_labels=left_open)).sort("position")
    assert found["conflicts"].to_list() == [True, True, False, False, True, True]


def test_one_odd_label_is_found_in_a_large_template_with_few_comparisons(monkeypatch):
    texts, labels, compared = [TEMPLATE + name for name in sentences(2_000, 0, words=1)], ["a"] * 1_999 + ["b"], []
    exact = ShingleSets.similarities
    monkeypatch.setattr(ShingleSets, "similarities", lambda *args: compared.append(len(args[1])) or exact(*args))
    assert twins_within(inputs(texts, labels))["conflicts"].sum() == 2_000
    found = twins_among(inputs(texts[:100], ["b"] * 100), inputs(texts, labels))
    assert found["twin"].to_list() == [1_999] * 100
    assert sum(compared) < 50 * 2_000
    assert twins_among(inputs(texts[:100]), inputs(texts))["similarity"].to_list() == [1] * 100


def test_the_order_of_the_rows_changes_nothing():
    texts = list(dict.fromkeys(TEMPLATE + name for name in sentences(300, 0, words=2)))
    forwards, backwards = twins(texts), twins(texts[::-1])
    assert {texts[a]: texts[b] for a, b in forwards.items()} == {texts[~a]: texts[~b] for a, b in backwards.items()}


def test_the_hashes_are_those_that_stored_audits_were_folded_by():
    assert ShingleSets(pl.DataFrame({"text": ["where is my card"]})).bands[:3, 0].tolist() == [
        1958359480,
        3300599732,
        1608385313,
    ]


def clusters(texts, classes):
    return cluster_keys(row_links(inputs(texts), np.arange(len(texts))), text_keys(texts), np.array(classes))


def test_a_chain_is_split_but_its_closest_copies_stay_together():
    words = sentences(120, 0, words=1)
    chain = [" ".join(words[start : start + 9]) for start in range(100)]
    keys, (note,) = clusters([*chain, *(text.upper() for text in chain)], [0] * 200)
    assert (keys[:100] == keys[100:]).all() and len(set(keys)) > 50
    assert note.kind == "clusters_split"


def test_a_cluster_is_split_only_if_it_holds_much_of_a_class():
    texts = sentences(200, 0) + [TEMPLATE + name for name in sentences(30, 1, words=1)]
    keys, notes = clusters(texts, [0] * 230)
    assert len(set(keys[200:])) == 1 and not notes
    assert (keys[:200] == text_keys(texts[:200])).all()
    keys, (note,) = clusters(texts, [0] * 200 + [1] * 30)
    assert len(set(keys[200:])) > 10 and note.values["rows"] == 30


def test_texts_without_a_letter_or_digit_form_no_cluster():
    keys, notes = clusters(["?", "!", "😀"], [-1] * 3)
    assert (keys == text_keys(["?", "!", "😀"])).all() and not notes


def test_a_large_cluster_is_connected_although_few_of_its_pairs_are_compared():
    words, rng = sentences(12, 0, words=1), np.random.default_rng(0)
    texts = [TEMPLATE + " ".join(rng.choice(words, 3)) for _ in range(1_000)]
    assert len(set(clusters(texts, [-1] * 1_000)[0])) == 1
