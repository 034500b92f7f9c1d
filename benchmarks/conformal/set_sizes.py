"""Mean set size and worst-class coverage beside MAPIE, crepes and TorchCP, over repeated splits.

pip install --no-deps torchcp
python -m benchmarks.conformal.set_sizes DATA WORK --banking77-model MODEL

Each split draws as many calibration rows as the data set's own calibration file has, in proportion by class, from
that file and the test file together. Every predictor sees the same logits and splits. WORK keeps the encoded rows
and the BERT-tiny that is fine-tuned for clinc150.
"""

import logging
import sys
import warnings
from collections import defaultdict
from unittest.mock import MagicMock

import numpy as np
import polars as pl
import torch
from crepes import ConformalClassifier
from crepes.extras import hinge
from mapie.classification import SplitConformalClassifier
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import StratifiedShuffleSplit

from auditor.conformal.predictors import calibrate_predictors
from auditor.conformal.scorer import fit_scorer
from auditor.core.settings import Method
from benchmarks.support.encoded_data import arguments, as_encoded, encoded

TEST_FILES = {"banking77": "clean_month", "clinc150": "test", "sst2": "test"}
OURS = ("knn", "entmax", "lac", "joint", "consensus", "knn/clustered", "joint/clustered")


class Logged(ClassifierMixin, BaseEstimator):
    def fit(self, probabilities, labels=None):
        self.classes_, self.n_features_in_ = np.arange(probabilities.shape[1]), probabilities.shape[1]
        return self

    def predict_proba(self, probabilities):
        return probabilities

    def predict(self, probabilities):
        return probabilities.argmax(axis=1)


def mapie_sets(logits, labels, audited, alpha):
    """MAPIE has no classwise calibration, and for two classes only lac."""
    known, new = softmax(logits, axis=1), softmax(audited, axis=1)
    for score in ["lac", "aps"] if logits.shape[1] > 2 else ["lac"]:
        peer = SplitConformalClassifier(Logged().fit(known), 1 - alpha, score, prefit=True, random_state=0)
        options = {"include_last_label": "randomized"} if score == "aps" else None
        yield f"MAPIE {score}/pooled", peer.conformalize(known, labels).predict_set(new, options)[1][:, :, 0]


def crepes_sets(logits, labels, audited, alpha):
    """crepes takes one cell at a time, so it is not asked where the p-value cannot pass 1 / (n + 1) <= alpha."""
    classes = np.arange(logits.shape[1])
    known, new = hinge(softmax(logits, axis=1), classes, labels), hinge(softmax(audited, axis=1))
    peer = ConformalClassifier().fit(known, bins=labels)
    for smoothing in (False, True):
        sets = np.zeros(new.shape, bool)
        for c in classes:
            own = known[labels == c]
            asked = (new[:, c] <= own.max()) | (1 / (len(own) + 1) > alpha)
            p = peer.predict_p(new[asked, c, None], np.full(asked.sum(), c), smoothing=smoothing)
            sets[asked, c] = p[:, 0] > alpha
        yield "crepes lac smoothed/classwise" if smoothing else "crepes lac/classwise", sets


def torchcp_sets(logits, labels, audited, alpha):
    for unused in ("torchsort", "torchcp.regression", "torchcp.graph", "torchcp.llm"):  # they need more packages
        sys.modules.setdefault(unused, MagicMock())
    from torchcp.classification import predictor, score

    scores = {"lac": score.LAC(), "raps": score.RAPS(penalty=0.01, kreg=5), "saps": score.SAPS()}
    kinds = [("classwise", predictor.ClassConditionalPredictor, name) for name in scores]
    kinds += [("rc3p", predictor.RC3PPredictor, "lac"), ("clustered", predictor.ClusteredPredictor, "lac")]
    for kind, build, name in kinds:
        peer = build(scores[name], alpha=alpha, device="cpu")
        peer.num_classes = logits.shape[1]  # RC3P learns this only from a data loader
        peer.calculate_threshold(torch.from_numpy(logits), torch.from_numpy(labels), alpha)
        sets = [peer.predict_with_logits(part) for part in torch.from_numpy(audited).split(500)]
        yield f"TorchCP {name}/{kind}", torch.cat(sets).bool().numpy()


def compare(args, name):
    reference, *parts = (encoded(args, name, part)[0] for part in ("reference", "calibration", TEST_FILES[name]))
    rows, labels = as_encoded(pl.concat(parts)), pl.concat(parts)["class"].to_numpy()
    scored = fit_scorer(as_encoded(reference), reference["class"].to_numpy(), Method(predictors=OURS), "auto").score(
        rows
    )
    logits, splits = (
        rows.logits.astype(float),
        StratifiedShuffleSplit(args.splits, train_size=parts[0].height, random_state=1),
    )
    for alpha in (0.1, 0.05):
        sizes, coverages = defaultdict(list), defaultdict(list)
        for known, new in splits.split(labels, labels):
            predictors = calibrate_predictors(scored.take(known), labels[known], Method(predictors=OURS, alpha=alpha))
            found = {f"ours {p.name}/{p.calibration}": p.sets(scored.of(p.name, p.gamma)[new]) for p in predictors}
            for peer in (mapie_sets, crepes_sets, torchcp_sets):
                found |= peer(logits[known], labels[known], logits[new], alpha)
            for who, sets in found.items():
                sizes[who].append(sets.sum(axis=1).mean())
                hits = sets[np.arange(len(new)), labels[new]]
                coverages[who].append([hits.mean(), *np.bincount(labels[new], hits) / np.bincount(labels[new])])
        show(f"{name}, alpha {alpha}, {args.splits} splits", sizes, {who: np.array(c) for who, c in coverages.items()})


def show(title, sizes, coverages):
    print(f"\n{title}\n  {'':34}mean size  coverage  worst class: over all splits  within a split")
    worst = {who: each[:, 1:].mean(axis=0).min() for who, each in coverages.items()}
    within = {who: each[:, 1:].min(axis=1).mean() for who, each in coverages.items()}
    for who in sorted(sizes, key=lambda who: (who.endswith("pooled"), who.endswith("clustered"), np.mean(sizes[who]))):
        figures = np.mean(sizes[who]), coverages[who][:, 0].mean(), worst[who], within[who]
        print("  {:34}{:9.3f}{:10.3f}{:30.3f}{:16.3f}".format(who, *figures))
    rivals = [who for who in sizes if who.endswith(("classwise", "rc3p")) and not who.startswith("ours")]
    for peer in sorted(rivals, key=lambda who: np.mean(sizes[who]))[:3]:
        gaps = (np.array(sizes["ours consensus/classwise"]) - sizes[peer]) / np.mean(sizes[peer])
        error = gaps.std(ddof=1) / len(gaps) ** 0.5
        print(f"  consensus/classwise against {peer}: {gaps.mean():+.1%} (standard error {error:.1%})", flush=True)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--sets", nargs="+", default=list(TEST_FILES), choices=TEST_FILES)
    parser.add_argument("--splits", type=int, default=20)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.manual_seed(0)
    np.random.seed(0)
    for name in args.sets:
        compare(args, name)


if __name__ == "__main__":
    main()
