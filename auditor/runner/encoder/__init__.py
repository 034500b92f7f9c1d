"""Turns rows into logits and vectors, with an exported model or from logged columns."""
