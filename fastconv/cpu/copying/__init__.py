"""Copies samples into the buffers that loops read, and their sums out into results."""
