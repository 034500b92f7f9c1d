"""Seeded files of logged logits and embeddings, whose truth is known, and a way to run the command line on them."""

import io
import shlex
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest

from auditor import cli
from auditor.core.messages import InputError

CLASSES = ["billing", "cards", "login", "refunds", "shipping", "other"]
LOGGED = {"logits_column": "logits", "embedding_column": "embedding", "classes": CLASSES}
CENTRES = 3.2 * np.eye(len(CLASSES), 12)


def draw(rows, seed, mix=None):
    """Each class is a Gaussian around its centre, and the model is the best possible one: about 95% right."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(len(CLASSES), rows, p=mix)
    vectors = (CENTRES[labels] + rng.normal(size=(rows, 12))).astype(np.float32)
    return labels, vectors


def table(labels, vectors, tag):
    return pl.DataFrame(
        {
            "id": [f"{tag}-{row}" for row in range(len(labels))],
            "text": [f"secret {tag} {row}" for row in range(len(labels))],
            "label": np.array(CLASSES)[labels],
            "logits": (vectors @ CENTRES.T).astype(np.float32),
            "embedding": vectors,
            "channel": np.resize(["web", "app", "mail"], len(labels)),
        }
    )


def clean(rows, seed, mix=None):
    return table(*draw(rows, seed, mix), tag=f"s{seed}")


def sentences(rows, seed, words=10):
    """Texts of random letters, no two of which are alike."""
    letters = np.random.default_rng(seed).choice(list("abcdefghijklmnopqrstuvwxyz"), (rows, words, 6))
    return [" ".join(map("".join, row)) for row in letters]


def swapped(rows, seed):
    """Half the rows of billing and cards have each other's label."""
    labels, vectors = draw(rows, seed)
    crossed = (labels < 2) & (np.arange(rows) % 2 == 0)
    return table(np.where(crossed, 1 - labels, labels), vectors, f"s{seed}").with_columns(planted=crossed)


def off_topic(rows, seed, share=0.08):
    labels, vectors = draw(rows, seed)
    strange = np.arange(rows) < share * rows
    vectors[strange, :6] *= 0.1
    vectors[strange, 6:] *= 3
    return table(labels, vectors, f"s{seed}").with_columns(planted=strange)


def command(*arguments):
    """Run confide-audit in this process. If it refuses, the outcome has the `error` and its `kind`."""
    out, err = io.TextIOWrapper(io.BytesIO(), encoding="utf-8"), io.StringIO()
    with (
        patch.object(cli, "_refusal", wraps=cli._refusal) as refusal,
        patch.object(sys, "argv", ["confide-audit", *map(str, arguments)]),
        patch.object(signal, "signal"),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        try:
            cli.main()
        except SystemExit as stop:
            status = stop.code or 0
    out.seek(0)
    error = refusal.call_args.args[0] if refusal.called else None
    return SimpleNamespace(
        status=status, out=out.read(), err=err.getvalue(), error=error, kind=getattr(error, "kind", None)
    )


def refused(kind):
    """Expect an InputError of this kind, as `pytest.raises` does."""
    return pytest.raises(InputError, check=lambda error: error.kind == kind)


def offered(refusal):
    """The arguments of each command that a refusal offers, in order."""
    assert refusal.status == 2, refusal.out + refusal.err
    return [shlex.split(line)[1:] for line in refusal.err.splitlines() if line.startswith("  confide-audit ")]


def checks(result, *severities):
    """The (check, *classes) of the findings; by default of those that fail or warn."""
    return {(f.check, *f.classes) for f in result.findings if f.severity in (severities or ("fail", "warn"))}


def read_whole(dataset):
    return next(dataset.shards(10**9))


FRAUD = {"logits_column": "score", "classes": ["legit", "fraud"]}


def payments(rows, seed, share=0.04, evading=0.0):
    """A rare class with a logged probability. A row that evades looks like any other to the model."""
    rng = np.random.default_rng(seed)
    fraud = rng.random(rows) < share
    margins = rng.normal(size=rows) + 3 * (fraud & (rng.random(rows) >= evading))
    return pl.DataFrame(
        {
            "id": [f"p{seed}-{row}" for row in range(rows)],
            "text": [f"secret payment {seed} {row}" for row in range(rows)],
            "label": np.where(fraud, "fraud", "legit"),
            "score": (1 / (1 + np.exp(-3 * (margins - 1.5)) * (1 - share) / share)).round(6),
            "channel": np.resize(["web", "app"], rows),
        }
    )


TAGS = ["hate", "self-harm/intent", "spam", "threat", "C#, or F#"]
TAG_SHARES = np.array([0.15, 0.1, 0.25, 0.08, 0.12])


def as_lists(table, names=TAGS):
    return pl.Series([[name for name, own in zip(names, row, strict=True) if own] for row in table], dtype=pl.List(str))


def tagged(rows, seed, invisible=0.0, names=TAGS, shares=TAG_SHARES, apart=3.0):
    """Several labels a row, with a probability for each. So many rows of the first label look as if they lacked it."""
    rng = np.random.default_rng(seed)
    truth = rng.random((rows, len(names))) < shares
    seen = truth & ((np.arange(len(names)) > 0) | (rng.random((rows, 1)) >= invisible))
    margins = rng.normal(size=truth.shape) + apart * seen
    chances = 1 / (1 + np.exp(-apart * (margins - apart / 2)) * (1 - shares) / shares)
    return pl.DataFrame(
        {
            "id": [f"m{seed}-{row}" for row in range(rows)],
            "text": [f"secret post {seed} {row}" for row in range(rows)],
            "labels": as_lists(truth, names),
            "scores": pl.DataFrame(chances.round(5), list(names)).to_struct(),
            "channel": np.resize(["web", "app"], rows),
        }
    )


def as_table(lists, names=TAGS):
    return np.array([[name in (row or ()) for name in names] for row in lists.to_list()])


def with_a_wrong_favourite(rows, seed):
    """One text, of which the model is very sure and wrong, fills 8% of the rows."""
    frame = clean(rows, seed)
    vector = np.eye(12, dtype=np.float32)[0] * 5
    favourite = frame.head(1).with_columns(
        text=pl.lit("hello"),
        label=pl.lit("cards"),
        logits=pl.Series([vector[:6] * 3.2]),
        embedding=pl.Series([vector]),
    )
    return pl.concat([frame, *[favourite] * (rows * 8 // 92)]).with_columns(id=pl.int_range(pl.len()).cast(pl.String))
