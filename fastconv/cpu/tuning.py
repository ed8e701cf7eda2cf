"""Every time constant behind `"auto"`, and behind the choice of a loop within a method.

Cost models read them as `tuning.NAME` when they run, so that `python scripts/refit.py` can vary
them. All are for one thread. A name ends in its unit: SECONDS, or FMAS for the time of so many
multiply-adds of a vector. The others are plain factors.
"""

# The machine
FMA_SECONDS = 0.16e-9  # for a vector: two a cycle at about 3 GHz

# Filters: direct, im2col, Toeplitz and separable

# (end of filters)

# Filters: FFT

# (end of FFT)

# Layers

# (end of layers)

# Matrices and graphs

# (end of matrices and graphs)
