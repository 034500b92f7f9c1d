"""Measures the time and memory of whole commands, and generates large files for them to read."""

import shutil
import subprocess
import sys
import time

import polars as pl
import pyarrow.parquet as pq

from auditor.core.files import cache_folder

PART_ROWS = 20_000
# A child's peak memory starts from its parent's, so a small process stands between this one and the command.
WATCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call([sys.executable, "-m", "auditor", *sys.argv[1:]], stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(status, time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss / 2**10)
"""


def time_command(title, *arguments):
    """Run a command with an empty row cache, and print its seconds, CPU seconds and peak memory."""
    shutil.rmtree(cache_folder() / "rows", ignore_errors=True)
    done = subprocess.run([sys.executable, "-c", WATCH, *map(str, arguments)], capture_output=True, text=True)
    status, seconds, cpu, megabytes = map(float, done.stdout.split())
    if status not in (0, 1, 4):
        sys.exit(done.stderr)
    print(f"| {title} | {seconds:.1f} | {cpu:.1f} | {megabytes:,.0f} |", flush=True)


def time_call(title, function, *arguments, **options):
    """Call a function in this process, print its seconds and CPU seconds, and return its result."""
    start, cpu = time.perf_counter(), time.process_time()
    result = function(*arguments, **options)
    print(f"| {title} | {time.perf_counter() - start:.2f} | {time.process_time() - cpu:.2f} | |", flush=True)
    return result


def write_in_parts(path, rows, part):
    """Write a parquet file from calls of `part(first row, rows)`, unless it exists, and return its path."""
    if not path.exists():
        with pq.ParquetWriter(path, part(0, 1).to_arrow().schema) as writer:
            for start in range(0, rows, PART_ROWS):
                writer.write_table(part(start, min(PART_ROWS, rows - start)).to_arrow())
    return path


def many_texts(banking, work, rows):
    """Return a file of rows drawn from Banking77's clean month, with a number that makes each text differ."""
    month = pl.read_parquet(banking / "clean_month.parquet")

    def numbered(start, count):
        drawn = month.sample(count, with_replacement=True, seed=start).with_columns(id=pl.int_range(count) + start)
        return drawn.with_columns(text=pl.format("{} #{}", "text", "id"))

    return write_in_parts(work / f"texts-{rows}.parquet", rows, numbered)
