"""Compiles kernels, launches them, and handles the arrays on a GPU."""
