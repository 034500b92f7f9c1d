"""A GPU's results beside the CPU's: whole audits, and the outputs of every supported model family.

python -m benchmarks.speed.gpu_parity DATA WORK [--banking77-model MODEL] [--goemotions-model GOEMOTIONS_MODEL]

Each audit runs `calibrate`, `run` and `verify` on one device, and is compared with the fp32 audit on the CPU.
The families are the tests' tiny random checkpoints, here with 64 numbers a head, as most real models have.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl

from auditor.core.messages import InputError
from auditor.core.records.model import HiddenStateSpec
from auditor.core.settings import RunPlan
from auditor.exporter.reduce import write_reduced
from auditor.runner.encoder.model import OnnxEncoder
from auditor.runner.encoder.opening import open_model
from tests.support.tiny_models import DECODERS, FAMILIES, TEXTS, WORDS, tiny_checkpoint

MEAN = HiddenStateSpec("last", "mean")
AUDITED = {"banking77": "bad_month.parquet", "goemotions": "test.parquet"}
VERDICT_STATUSES = (0, 1, 4)


def command(*arguments, statuses=(0,)):
    done = subprocess.run([sys.executable, "-m", "auditor", *map(str, arguments)], capture_output=True, text=True)
    if done.returncode not in statuses:
        sys.exit(f"{arguments[0]} exited with {done.returncode}:\n{done.stdout}{done.stderr}")


def audit(data, model, folder, device, precision):
    """Return the rows and the result of an audit that verifies."""
    baseline, out = folder / "baseline", folder / "audit"
    trusted = ["--reference", data / "reference.parquet", "--calibration", data / "calibration.parquet"]
    command("calibrate", "--model", model, *trusted, "--precision", precision, "--device", device, "--out", baseline)
    options = ["--baseline", baseline, "--device", device, "--no-pdf", "--out", out]
    command("run", data / AUDITED[data.name], *options, statuses=VERDICT_STATUSES)
    command("verify", out)
    return pl.read_parquet(out / "rows.parquet"), json.loads((out / "result.json").read_text())


def findings(result):
    return sorted((finding["check"], finding["severity"], finding["classes"]) for finding in result["findings"])


def compare_audits(data, model, work, device):
    cpu_rows, cpu_result = audit(data, model, work / "cpu", "cpu", "fp32")
    columns = ["predicted", *(name for name in cpu_rows.columns if name.startswith("set:")), "flags"]
    print(f"{data.name}: {len(cpu_rows):,} rows, and the CPU's verdict is {cpu_result['verdict']}")
    for precision in ("fp32", "fp16"):
        rows, result = audit(data, model, work / precision, device, precision)
        changed = {name: rows[name].ne_missing(cpu_rows[name]).sum() for name in columns}
        same = "the same" if findings(result) == findings(cpu_result) else "other"
        print(f"  {precision} on {result['provider']}: {result['verdict']}, {same} findings; rows changed: {changed}")


def relative_gap(actual, expected):
    return np.abs(actual - expected).max() / np.abs(expected).max()


def compare_family(family, work, device, head_width):
    """Print the largest differences from the CPU's fp32 outputs, as shares of those outputs' largest values."""
    draw = np.random.default_rng(0)
    texts = [*TEXTS, *(" ".join(draw.choice(WORDS, words)) for words in [*range(1, 70), 126, 254, 400] * 4)]
    sizes = {"hidden_size": 2 * head_width, "initializer_range": 0.8 / head_width**0.5}
    sizes |= {"deberta-v2": {"pooler_hidden_size": 2 * head_width}, "qwen3": {"head_dim": head_width}}.get(family, {})
    checkpoint = tiny_checkpoint(work / "checkpoint", family, **sizes)
    on_cpu = open_model(RunPlan(model=str(checkpoint), device="cpu"), [MEAN])
    write_reduced(on_cpu.folder, on_cpu.info, "fp16", work / "fp16")
    expected, cells = on_cpu.encode(texts, None, [MEAN]), []
    for folder in (on_cpu.folder, work / "fp16"):
        try:
            actual = OnnxEncoder(folder, device).encode(texts, None, [MEAN])
        except InputError as refusal:
            cells += [str(refusal), ""]
            continue
        cells.append(f"{relative_gap(actual.logits, expected.logits):.1e}")
        cells.append(f"{relative_gap(actual.vectors[MEAN], expected.vectors[MEAN]):.1e}")
    print(f"| {family} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    for name in AUDITED:
        parser.add_argument(f"--{name}-model", type=Path)
    parser.add_argument("--families", nargs="*", default=[*FAMILIES, *DECODERS])
    parser.add_argument("--head-width", type=int, default=64)
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, or cpu to try the script itself")
    args = parser.parse_args()
    os.environ["CONFIDE_AUDIT_CACHE"] = str(args.work / "cache")
    for name in AUDITED:
        if model := getattr(args, f"{name}_model"):
            compare_audits(args.data / name, model, args.work / name, args.device)
    if args.families:
        print("| family | fp32 logits | fp32 vectors | fp16 logits | fp16 vectors |")
    for family in args.families:
        compare_family(family, args.work / family, args.device, args.head_width)


if __name__ == "__main__":
    main()
