"""Tests an audit's counts, and reports what is wrong as findings."""
