"""Prints the benchmarks' Markdown tables, and summarises many audits for them."""

from collections import Counter


def print_row(*cells):
    """Print one row of a table. Floats are shown as percentages."""
    texts = (f"{cell:.1%}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def verdict_shares(audits):
    """Return the shares of audits that fail, warn and are inconclusive, and the checks that fired most often."""
    seen = Counter(audit.verdict for audit in audits)
    fired = Counter(check for audit in audits for check in {f.check for f in audit.findings if f.severity != "info"})
    shares = [seen[verdict] / len(audits) for verdict in ("fail", "warn", "inconclusive")]
    return *shares, ", ".join(f"{check} {times}" for check, times in fired.most_common(4))
