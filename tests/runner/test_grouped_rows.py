"""The rows of one conversation, or of one cluster of near duplicates, do not vouch for each other."""

import numpy as np
import polars as pl
import pytest

import auditor
from auditor.core.settings import Method
from auditor.runner.folds import load_folds
from support.worlds import CLASSES, LOGGED, command, draw, sentences, table


def folds_of(here, rows):
    rows.write_parquet("data.parquet")
    auditor.audit("data.parquet", out="audit", no_pdf=True, **LOGGED)
    folds = load_folds(here / "audit", CLASSES, Method())
    return rows[folds.rows.frame["row"]].with_columns(fold=folds.fold)


def test_a_conversation_stays_in_one_fold(here):
    rows = table(*draw(400, 1), "s").with_columns(conversation_id=np.arange(400) // 4)
    found = folds_of(here, rows)
    assert found.n_unique(["conversation_id", "fold"]) == 100 and found["fold"].n_unique() == 5
    assert command("verify", "audit").status == command("explain", "audit", "s-3").status == 0


def test_equal_texts_share_a_fold_across_conversations(here):
    rows = table(*draw(400, 1), "s").with_columns(thread=np.arange(400) // 4)
    rows = rows.with_columns(text=pl.when(pl.int_range(400) % 40 == 0).then(pl.lit("Thanks")).otherwise("text"))
    assert folds_of(here, rows).filter(text="Thanks")["fold"].n_unique() == 1


def test_a_few_large_groups_do_not_make_the_folds(here):
    found = folds_of(here, table(*draw(400, 1), "s").with_columns(group="label"))
    assert found.n_unique(["group", "fold"]) == 5 * len(CLASSES)


@pytest.mark.slow
def test_near_duplicates_share_a_fold_and_join_their_conversations(here):
    texts = [f"{greeting} {text}" for text in sentences(200, 1) for greeting in ("Hi.", "Hello.")]
    rows = table(*draw(400, 1), "s").with_columns(text=pl.Series(texts), cluster=np.arange(400) // 4)
    rows = rows.with_columns(thread=pl.col("cluster") * 2 + np.resize([0, 1, 1, 0], 400))
    found = folds_of(here, rows)
    assert found.n_unique(["cluster", "fold"]) == 100 and found["fold"].n_unique() == 5
    assert command("verify", "audit").status == command("explain", "audit", "s-3").status == 0


def test_a_few_clusters_do_not_make_a_file_unauditable(here):
    texts = [f"{text} {number}" for text in sentences(2, 1) for number in range(8)]
    labels, vectors = draw(16, 1, mix=[1, 0, 0, 0, 0, 0])
    rows = table(labels, vectors, "s").with_columns(text=pl.Series(texts))
    assert folds_of(here, rows)["fold"].n_unique() >= 3
