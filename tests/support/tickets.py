"""Seeded support tickets on three topics, for tests with a real encoder. The texts are model-written."""

import numpy as np
import polars as pl

REFUSAL = "Sorry, I cannot help with secret things."


TOPICS = {"money": "card money refund price", "post": "parcel late order broken", "film": "film love great awful"}


FILLER = "the a and but is was it this that my we to of in on for with very".split()  # noqa: SIM905


def tickets(rows, seed, wrong=0):
    """The first `wrong` rows have the next class's label."""
    rng, names = np.random.default_rng(seed), list(TOPICS)
    topics = rng.integers(3, size=rows)
    words = [[*rng.choice(TOPICS[names[topic]].split(), 4), *rng.choice(FILLER, 3)] for topic in topics]
    topics[:wrong] += 1
    return pl.DataFrame(
        {"text": [" ".join(rng.permutation(each)) for each in words], "label": np.array(names)[topics % 3]}
    )


def answered(rows, seed, wrong=0.1, refused=0.02):
    """Wrong answers are less sure."""
    frame, rng = tickets(rows, seed), np.random.default_rng(seed)
    names, luck = np.array(list(TOPICS), object), rng.random(rows)
    truth = frame["label"].replace_strict(list(TOPICS), range(3)).to_numpy()
    answers = names[(truth + (luck < wrong) * rng.integers(1, 3, rows)) % 3]
    answers[luck > 1 - refused] = REFUSAL
    sure = np.where(luck < wrong, rng.choice([0.5, 0.7, 0.9], rows), rng.choice([0.7, 0.9, 0.9, 1], rows))
    return frame.with_columns(said=pl.Series(answers.tolist()), sure=sure)
