"""The scores for several labels a row, each of which is a question with two answers."""
