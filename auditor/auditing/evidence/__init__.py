"""Chooses the rows that a report and a review sheet show, and gives each its reason and its neighbours."""
