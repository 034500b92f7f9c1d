"""Mean set size and worst-class coverage beside MAPIE, crepes and TorchCP, over repeated splits.

pip install --no-deps torchcp
python benchmarks/set_sizes.py DATA --banking-model MODEL --work WORK

Each split draws as many calibration rows as the data set's own calibration file has, in proportion by class, from
that file and the test file together. Every predictor sees the same logits and splits. WORK keeps the encoded rows
and the BERT-tiny that is fine-tuned for clinc150.
"""

import argparse
import logging
import sys
import warnings
from collections import defaultdict
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import polars as pl
import torch
from crepes import ConformalClassifier
from crepes.extras import hinge
from finetune import finetune
from mapie.classification import SplitConformalClassifier
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import StratifiedShuffleSplit

from auditor.inputs.model import open_model
from auditor.records.model import Probe
from auditor.records.rows import Encoded
from auditor.scores.predictors import calibrate_predictors
from auditor.scores.scorer import fit_scorer
from auditor.settings import Method, Settings

TESTS = {"banking77": "clean_month", "clinc150": "test", "sst2": "test"}
OURS = ("knn", "entmax", "lac", "joint", "knn/clustered", "joint/clustered")


def encoded(args, name, part):
    path = args.work / f"{name}.{part}.npz"
    if not path.exists():
        model = {"banking77": args.banking_model, "clinc150": args.work / "clinc150-tiny", "sst2": args.sst2_model}[
            name
        ]
        if name == "clinc150" and not model.exists():
            finetune(pl.read_parquet(args.data / name / "reference.parquet"), model)
        rows, probe = pl.read_parquet(args.data / name / f"{part}.parquet"), Probe("last", "mean")
        encoder = open_model(Settings(model=model), [probe])
        outputs = encoder.encode(rows["text"].to_list(), None, [probe])
        classes = [each.lower() for each in encoder.info.classes]
        labels = [classes.index(label.lower()) for label in rows["label"]]
        np.savez(path, logits=outputs.logits, vectors=outputs.vectors[probe], labels=labels)
    arrays = np.load(path)
    return Encoded(arrays["logits"], arrays["vectors"]), arrays["labels"]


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
        yield f"crepes lac{' smoothed' * smoothing}/classwise", sets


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
    parts = [encoded(args, name, part) for part in ("calibration", TESTS[name])]
    rows, labels = Encoded.join([each for each, _ in parts]), np.concatenate([each for _, each in parts])
    scored = fit_scorer(*encoded(args, name, "reference"), Method(predictors=OURS), "auto").score(rows)
    logits, splits = (
        rows.logits.astype(float),
        StratifiedShuffleSplit(args.splits, train_size=len(parts[0][1]), random_state=1),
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
        gaps = (np.array(sizes["ours joint/classwise"]) - sizes[peer]) / np.mean(sizes[peer])
        error = gaps.std(ddof=1) / len(gaps) ** 0.5
        print(f"  joint/classwise against {peer}: {gaps.mean():+.1%} (standard error {error:.1%})", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--banking-model", required=True)
    parser.add_argument("--sst2-model", default="distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", default=list(TESTS), choices=TESTS)
    parser.add_argument("--splits", type=int, default=20)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.manual_seed(0)
    np.random.seed(0)
    for name in args.sets:
        compare(args, name)


if __name__ == "__main__":
    main()
