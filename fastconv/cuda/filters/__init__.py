"""Correlation on a GPU: one tile kernel, and an inner loop for each method."""
