"""Fast, exact convolution."""
