"""Finds the outputs that a transform may have put outside their bound, and mends them."""
