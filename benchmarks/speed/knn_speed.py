"""Exact k-NN beside faiss's flat index, on random vectors.

python -m benchmarks.speed.knn_speed                                    # 2,000 x 50,000 x 384, with 2 and 77 classes
python -m benchmarks.speed.knn_speed --reference 1000000 --classes 1000 --repeats 1 --no-peer
python -m benchmarks.speed.knn_speed --softmax --rows 100000 --reference 7000 --classes 2 10 77

faiss finds the k nearest rows overall. We find the k nearest of every class, and make the scores from them.
"""

import argparse
import resource
import time

import numpy as np

from auditor.conformal.scorer import fit_scorer
from auditor.core.records.rows import Encoded
from auditor.core.runtime import usable_cores
from auditor.core.settings import Method

CELLS_A_CALL = 2_000_000


def draw(rng, rows, classes, args):
    labels = rng.integers(classes, size=rows)
    logits = rng.standard_normal((rows, classes), np.float32)
    logits[np.arange(rows), labels] += 6
    return Encoded(logits, None if args.softmax else rng.standard_normal((rows, args.width), np.float32)), labels


def timed(job):
    wall, cpu = time.perf_counter(), time.process_time()
    result = job()
    return result, time.perf_counter() - wall, time.process_time() - cpu


def compare(classes, args):
    rng = np.random.default_rng(0)
    scorer = fit_scorer(*draw(rng, args.reference, classes, args), Method(correct_only=False), args.device)
    rows, _ = draw(rng, args.rows, classes, args)
    calls = np.array_split(np.arange(args.rows), -(-args.rows * classes // CELLS_A_CALL))
    jobs = {"ours": lambda: np.concatenate([scorer.score(rows.take(call)).novelty for call in calls])}
    if not args.no_peer:
        import faiss

        faiss.omp_set_num_threads(usable_cores())
        index = faiss.IndexFlatIP(scorer.arrays["vectors"].shape[1])
        index.add(scorer.arrays["vectors"])
        queries = scorer.project(rows).astype(np.float32)
        jobs["faiss"] = lambda: 1 - index.search(queries, 10)[0].mean(axis=1)
    runs = [{name: timed(job) for name, job in jobs.items()} for _ in range(args.repeats)]
    wall, cpu = ({name: min(run[name][clock] for run in runs) for name in jobs} for clock in (1, 2))
    print(f"{args.rows:,} x {args.reference:,} x {scorer.arrays['vectors'].shape[1]}, {classes} classes")
    for name in jobs:
        print(f"  {name:6}{wall[name]:7.2f} s ({cpu[name]:.2f} s of CPU) {args.rows / wall[name]:10,.0f} rows/s")
    if "faiss" in jobs:
        np.testing.assert_allclose(runs[0]["ours"][0], runs[0]["faiss"][0], atol=1e-5)
        ratios = wall["faiss"] / wall["ours"], cpu["faiss"] / cpu["ours"]
        print("  faiss / ours: {:.2f} ({:.2f} by CPU time); the distances agree".format(*ratios))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=2_000)
    parser.add_argument("--reference", type=int, default=50_000)
    parser.add_argument("--width", type=int, default=384)
    parser.add_argument("--classes", type=int, nargs="+", default=[2, 77])
    parser.add_argument("--softmax", action="store_true", help="search the softmax, as with logged logits")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--no-peer", action="store_true")
    args = parser.parse_args()
    for classes in args.classes:
        compare(classes, args)
    print(f"{usable_cores()} threads; peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")


if __name__ == "__main__":
    main()
