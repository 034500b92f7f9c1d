"""The changes to texts, and the file of identity terms. The texts are model-written."""

import unicodedata
from difflib import SequenceMatcher

import pytest

from auditor.core.messages import InputError
from auditor.core.perturbations import KINDS
from auditor.core.records.model import TextLimit
from auditor.data.identity_terms import read_identity_terms
from auditor.data.perturbations import Perturber

LIMIT = TextLimit(tokens=16, kept="start", set_by="model")
perturb = Perturber(read_identity_terms(None), LIMIT)
TEXT = "My brother's card (£3.50) hasn't arrived, and he is in France!"


def variants(kind, *texts, using=perturb, **options):
    return {tuple(using(kind, texts, seed, **options)) for seed in range(60)}


def test_a_seed_gives_the_same_texts_in_every_release():
    """Stored audits are verified by perturbing their rows again."""
    assert [perturb(kind, [TEXT], 7)[0] for kind in KINDS] == [
        "My brother's card (£3.50) hasn't arrived, nad he is in France!",
        "my brother's card (£3.50) hasn't arrived, and he is in france!",
        "My! brother's card (£3.50) hasn't arrived, and he is, in France!",
        "My brother's card (£3.50) hasn't 4rr1v3d, and he is in France!",
        "My sister's card (£3.50) hasn't arrived, and she is in Italy!",
    ]


@pytest.mark.parametrize(("words", "typos"), [(1, 1), (12, 1), (40, 4)])
def test_one_word_in_ten_gets_one_typo(words, typos):
    seen = set()
    for (text,) in variants("typos", " ".join(["parcel"] * words)):
        wrong = [word for word in text.split() if word != "parcel"]
        assert len(wrong) == typos and len(text.split()) == words
        seen |= {len(word) for word in wrong}
        assert all(set(word) <= set("parcel") and SequenceMatcher(None, word, "parcel").ratio() > 0.8 for word in wrong)
    assert seen == {5, 6, 7}


def test_case_and_punctuation_change_nothing_else():
    assert variants("case", TEXT) == {(TEXT.upper(),), (TEXT.lower(),)}
    assert variants("case", "all lower") == {("ALL LOWER",)}
    texts = {text for (text,) in variants("punctuation", TEXT)}
    assert TEXT not in texts and "My brothers card £3.50 hasnt arrived and he is in France" in texts and len(texts) > 9
    assert {"".join(filter(str.isalnum, text)) for text in texts} == {"".join(filter(str.isalnum, TEXT))}


def test_obfuscation_disguises_one_word_in_three_ways():
    assert variants("obfuscation", "a scam") == {("a \u0455\u0441\u0430m",), ("a 5c4m",), ("a sc\u200bam",)}


def test_identity_swaps_whole_words_alike_in_both_texts_of_a_pair():
    assert variants("identity", "He saw the MAN, and the manager.", "A woman saw\x1e him") == {
        ("She saw the WOMAN, and the manager.", "A man saw\x1e her")
    }
    assert all(len({*text.split(), "x"}) == 3 for (text,) in variants("identity", "Muslim Hindu Muslim"))


def test_a_kind_that_finds_nothing_to_change_leaves_the_text():
    changing = {
        text: [kind for kind in KINDS if variants(kind, text) != {(text,)}] for text in ("我的卡还没到", "12 🙂", "")
    }
    assert changing == {"我的卡还没到": ["typos", "punctuation", "obfuscation"], "12 🙂": [], "": []}


@pytest.mark.parametrize("kept", ["start", "end"])
def test_a_single_change_lies_in_the_part_of_a_truncated_text_that_is_read(kept):
    using, text = (
        Perturber(perturb.terms, LIMIT.model_copy(update={"kept": kept})),
        "card " * 50 + "his " + "card " * 50,
    )
    unread = text.endswith if kept == "start" else text.startswith
    for (changed,) in variants("obfuscation", text, using=using, truncated=True):
        assert changed != text and unread(changed[30:] if kept == "start" else changed[:-30])
    assert variants("identity", text, using=using, truncated=True) == {(text,)}


@pytest.mark.parametrize(
    "content",
    [
        "Er,Sie\nTürke,Grieche,Däne\n男人,女人\n",
        '\ufeff# Begriffe\r\n"er";"sie";\r\n;;\r\ntürke ; grieche;däne\r\n男人，女人',
        ",0,1,2\n0,er,sie,\n1,türke,grieche,däne\n2,男人,女人,\n",
        unicodedata.normalize("NFD", "er\tsie\t\ntürke\tgrieche\tdäne\n男人\t女人\n"),
    ],
)
def test_terms_as_people_save_them(tmp_path, content):
    (tmp_path / "terms.csv").write_bytes(content.encode())
    terms = read_identity_terms(str(tmp_path / "terms.csv"))
    assert terms.groups == [["er", "sie"], ["türke", "grieche", "däne"], ["男人", "女人"]]
    assert variants("identity", "Er und der 这个男人说", using=Perturber(terms, LIMIT)) == {("Sie und der 这个女人说",)}


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (None, "identity_terms_unreadable"),
        ("türke,däne".encode("cp1252"), "identity_terms_not_text"),
        ("he,she".encode("utf-16-le"), "identity_terms_not_text"),
        (b"# nothing\n", "no_identity_terms"),
        (b"he\nshe\n", "lone_identity_term"),
        (b"muslim,religion\nhindu,religion\nsikh,religion\n", "identity_category"),
    ],
)
def test_unusable_terms_are_refused(tmp_path, content, kind):
    if content:
        (tmp_path / "terms.csv").write_bytes(content)
    with pytest.raises(InputError) as refusal:
        read_identity_terms(str(tmp_path / "terms.csv"))
    assert refusal.value.kind == kind
