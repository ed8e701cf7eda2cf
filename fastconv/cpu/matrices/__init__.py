"""The loops that write whole matrices: im2col, its adjoint, and the Toeplitz matrix."""
