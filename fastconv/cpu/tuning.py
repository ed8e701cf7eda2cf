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
FFT_CYCLE_SECONDS = 0.33e-9
FFT_CALL_SECONDS = 9e-6
FFT_BYTE_SECONDS = 0.22e-9  # of the kernel and of the result
FFT_STRIDED_SECONDS = 0.7e-9  # to read and write a sample whose neighbours in the row lie elsewhere
FFT_TILE_CYCLES, FFT_ROW_CYCLES = 500, 80
FFT_LINE_CYCLES = 1500  # to start on a group of rows
# What a complex vector spends, there and back:
FFT_RADIX_8_CYCLES, FFT_RADIX_5_CYCLES, FFT_RADIX_4_CYCLES, FFT_RADIX_3_CYCLES = 9.5, 8.5, 6.5, 6.0
FFT_COPY_CYCLES = 13  # on the survey, the copies, the transposes and the product
FFT_FOLD_CYCLES = 5  # on the twists of a line that is folded into rows
FFT_L1_MISS_CYCLES, FFT_L2_MISS_CYCLES, FFT_L3_MISS_CYCLES = 3.3, 4, 15  # for each doubling beyond
FFT_KERNEL_TILES = 0.4  # a kernel's transform, as a share of a tile's two
FFT_PRECISE_COST = 2.1  # a precise round, in plain ones
FFT_REPAIR_COST = 0.012  # for each √(samples / taps) of a tile, with which its error grows
FFT_MAP_CYCLES = 12  # for a vector of the tile, to map its windows of zeros
# Direct sums of a group of outputs: to start, for each line, for each sample, and to skip zeros.
FFT_GROUP_CYCLES, FFT_RUN_CYCLES, FFT_SAMPLE_CYCLES, FFT_BLANK_CYCLES = 250, 18, 5, 2
# To add one outlier: for each plane, row and vector of the kernel.
FFT_OUTLIER_PLANE_CYCLES, FFT_OUTLIER_ROW_CYCLES, FFT_OUTLIER_VECTOR_CYCLES = 40, 3, 1.6
FFT_OUTLIER_TILES = 1.5  # the most that outliers may cost, in the time of the tile's transforms
FFT_EDGE_CYCLES = 50  # for each axis with thin overlaps, and each vector of outputs at its edge

# (end of FFT)

# Layers

# (end of layers)

# Matrices and graphs
GRAPH_CLAIM_SECONDS = 0.2e-6  # to take a task and find its rows
GRAPH_ROW_SECONDS = 6e-9  # of CSR: the branch that ends a row is mispredicted
GRAPH_ENTRY_SECONDS = 1e-9  # in any pass over the entries that stays in the caches
GRAPH_FETCH_SECONDS = 3e-9  # for a cache line or an entry at a scattered place in memory
GRAPH_SCATTER_SECONDS = 1.5e-9  # to add an entry, or a part's sums, to a row
GRAPH_SOFTMAX_SECONDS = 4e-9  # for an entry and a vector of heads
GRAPH_BYTE_SECONDS = 0.1e-9  # to write to fresh memory
GRAPH_STORING_SECONDS = 4e-6  # to make room for X W, and for one more job
GRAPH_HUB_SECONDS = 300e-6  # ten times what it costs to give a long row a job of its own
GRAPH_LISTING_SECONDS = 40e-6  # to list the non-zeros of a dense matrix: once,
GRAPH_SCANNED_SECONDS = 0.3e-9  # for each element,
GRAPH_FOUND_SECONDS = 25e-9  # and for each that is found
GRAPH_NARROW_TERM_FMAS = 1.5  # in X W, for a term of a tile that is one vector wide
GRAPH_RAGGED_ROW_FMAS = 16  # for a row that ends inside a vector
GRAPH_LANE_SUM_FMAS = 6  # to add up the lanes of a dot product

# (end of matrices and graphs)
