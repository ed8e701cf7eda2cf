"""The CPU device: vectors, threads, and one module per method."""
