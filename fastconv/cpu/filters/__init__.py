"""Correlation on the CPU: a module or package for each method, over shared boxes of outputs."""
