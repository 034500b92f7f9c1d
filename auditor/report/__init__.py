"""Presents results: as HTML, PDF, Markdown and JUnit XML, in the terminal, and as spreadsheets."""
