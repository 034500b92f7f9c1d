"""Decides which column has which role, and reads logged scores, predictions and embeddings."""
