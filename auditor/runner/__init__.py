"""Scores a file shard by shard on a GPU, a CPU or a Ray cluster, and writes the row table."""
