"""The kernels of `im2col`, `col2im` and `toeplitz`."""
