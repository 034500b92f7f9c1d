"""Keeps the earlier runs against a baseline, and derives trends from them."""
