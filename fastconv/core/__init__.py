"""Geometry, boundaries and dtype rules. Imports nothing else of fastconv."""
