"""Showing results: a table for the terminal, a page with figures, and a spreadsheet."""
