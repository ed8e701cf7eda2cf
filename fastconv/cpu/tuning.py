"""Every time constant behind `"auto"`, and behind the choice of a loop within a method.

Cost models read them as `tuning.NAME` when they run, so that `python scripts/refit.py` can vary
them. All are for one thread. A name ends in its unit: SECONDS, or FMAS for the time of so many
multiply-adds of a vector. The others are plain factors.
"""

# The machine
FMA_SECONDS = 0.16e-9  # for a vector: two a cycle at about 3 GHz

# Filters: direct, im2col, Toeplitz and separable

FILTER_CALL_SECONDS = 2e-6
BOX_SECONDS = 1.5e-6  # one more box, in halo and bookkeeping
SUM_BYTE_SECONDS = 0.02e-9  # to read or write through the caches
ROW_COPY_SECONDS = 11e-9  # to start copying a row, or its two ends
STRIDED_COPY_SECONDS = 0.9e-9  # for a sample whose neighbours in the row lie elsewhere
PHASE_COPY_SECONDS = 0.3e-6  # for each phase of a tile, once they outgrow the buffer
RESUM_SECONDS = 0.02e-9  # for one product of a nearly flat window that is summed again
INT64_SLOWDOWN = 4.0  # few processors multiply int64 vectors
# For one vector of outputs.
SHARED_TAP_FMAS = 1.07  # where rows of outputs share their loads
UNSHARED_TAP_FMAS = 1.8
PAIRED_SAVING_FMAS = 1.4  # where two taps a vector apart share one load
TILE_FMAS = 4.25  # to start and store it
SHEET_FMAS = 9.0  # to keep the sums so far, for each plane of a kernel after the first
TALL_TAP_FMAS, TURNED_TAP_FMAS = 1.1, 1.35  # in a tall tile, for a tap or two that share a weight
TALL_LOAD_FMAS, TALL_TILE_FMAS = 3.5, 2.0
IM2COL_TAP_FMAS = 4.5  # a load and a store to build each entry, a load and an FMA to use it
TOEPLITZ_TAP_FMAS = 2.5
PASS_HANDOVER_FMAS = 4.0  # a loop starts twice for every few rows
PASS_SLOWDOWN = 1.15  # beside the direct loop
SQUARE_TAP_FMAS, SQUARE_FMAS = 1.7, 1.0  # for both passes in registers
SQUARE_SEARCH_FMAS = 70.0  # to find the flat windows of a photograph, times their taps
PLANE_PASS_SLOWDOWN = 1.9  # where passes through the planes leave L1
INTEGER_MOVING_SUM_FMAS = 10.0  # less the widening of the samples that other loops need
MOVING_SUM_DOWN_FMAS = 12.0
MOVING_SUM_LOAD_FMAS = 1.6
MOVING_SUM_STORE_FMAS = 3.0
MOVING_SUM_SCAN_FMAS = 26.0
MOVING_SUM_BLOCK_FMAS = 30.0  # each block starts two loops, and ends in part of a vector
# One dot product for each output.
DOT_OUTPUT_SECONDS = 0.3e-6
DOT_ROW_SECONDS = 15e-9
DOT_BYTE_SECONDS = 0.08e-9  # to copy and multiply
# To find a kernel's factors.
FLOAT_FACTORING_SECONDS = 5e-6
INTEGER_FACTORING_SECONDS = 40e-6
FACTORING_TAP_SECONDS = 1.5e-9
GRADIENT_SAMPLE_SECONDS = 0.3e-9

# Resampling
RESAMPLING_STRIP_TERM_FMAS = 1.3  # a load for each
RESAMPLING_MOVE_FMAS = 8.0  # to copy and transpose a vector of samples or of sums
RESAMPLING_DOT_FMAS, RESAMPLING_DOT_TERM_FMAS = 6.0, 2.5  # for an output, and a vector of its taps
RESAMPLING_BOX_FMAS = 700.0  # to find a box, and to start its copies
RESAMPLING_TAP_BYTE_SECONDS = 0.003e-9  # by either loop, roughly: for a byte of the result
RESAMPLING_UNCACHED_SLOWDOWN = 16  # at worst, for windows that outgrow the L2 cache
RESAMPLING_TASK_SECONDS = 1e-3  # the longest task
RESAMPLING_OUTPUT_TAPS = 20  # take as long as all else that an output needs

# Filters: FFT
FFT_CYCLE_SECONDS = 0.285e-9
FFT_OWN_PLAN_SECONDS = 8e-3  # a longer call gains more from tiles cut for it than planning costs
FFT_CALL_SECONDS = 9e-6
FFT_BYTE_SECONDS = 0.19e-9  # of the kernel and of the result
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
FFT_DIGIT_PRODUCT_COST = 0.1  # what each further digit adds to the cost of every digit
FFT_DIGIT_BYTE_CYCLES = 0.3  # to touch the fresh memory of a digit
FFT_SURVEY_TILES = 0.15  # one more pass over the samples
FFT_PROBE_CYCLES = 15  # for a term, when estimating a window's sum
FFT_PROBING_TILES, FFT_PRECISE_PROBING_TILES = 0.05, 0.2  # the most that such estimates may cost
FFT_PRUNED_SUM_COST = 0.5  # of direct sums on several axes, which leave out their faintest terms
FFT_ASSESSING_TILES = 2.5  # what a round spends on hard data beside its repairs, in plain rounds
FFT_TILT_COST = 1.3  # of a tile with its own kernel, beside one that shares the kernel's spectra
FFT_REPAIR_COST = 0.012  # for each √(samples / taps) of a tile, with which its error grows
FFT_MAP_CYCLES = 12  # for a vector of the tile, to map its windows of zeros
# Direct sums of a group of outputs: to start, for each line, for each sample, and to skip zeros.
FFT_GROUP_CYCLES, FFT_RUN_CYCLES, FFT_SAMPLE_CYCLES, FFT_BLANK_CYCLES = 250, 18, 5, 2
# To add one outlier: for each plane, row and vector of the kernel.
FFT_OUTLIER_PLANE_CYCLES, FFT_OUTLIER_ROW_CYCLES, FFT_OUTLIER_VECTOR_CYCLES = 40, 3, 1.6
FFT_OUTLIER_TILES = 1.5  # the most that outliers may cost, in the time of the tile's transforms
FFT_EDGE_CYCLES = 50  # for each axis with thin overlaps, and each vector of outputs at its edge
FFT_CORNER_COST = 60  # of the corners of two such axes, in edges as long as the kernel

# (end of FFT)

# Layers

# To move a vector's worth of bytes
LAYER_READ_FMAS = 3.8  # from the input to a buffer
STRADDLING_LOAD_FMAS = 3.2  # across two cache lines, which wider vectors are more often
SLIDING_LOAD_FMAS = 2  # from rows or pixels that start on a line, as a rule

# For a byte, where wider vectors gain nothing: they need more shuffles, or wait for the L2 cache
LAYER_REARRANGE_SECONDS = 0.031e-9  # to transpose it
FLATTENED_BYTE_SECONDS = 0.03e-9  # to copy it along a row of a plane
FLATTENED_GAP_SECONDS = 0.0055e-9  # to pass over it between the elements of such a row
LAYER_WRITE_SECONDS = 0.015e-9  # from a tile to the result
WINOGRAD_SAMPLES_SECONDS, WINOGRAD_SUMS_SECONDS = 0.048e-9, 0.027e-9  # to transform it

# For a byte of packed weights
WEIGHT_PACK_SECONDS = 0.079e-9
WINOGRAD_WEIGHTS_SECONDS = 0.12e-9
WINOGRAD_BLOCK_SECONDS = 0.015e-9  # to transform it just before its use, within the cache
WEIGHT_STREAM_SECONDS = 0.0057e-9  # in the last cache, beyond what arithmetic hides
WEIGHT_CACHE_SECONDS = 0.016e-9  # in the last cache, with no arithmetic to hide it
WEIGHT_MEMORY_SECONDS = 0.035e-9  # that the caches cannot hold
WEIGHT_SCATTERED_SECONDS = 0.08e-9  # read in place, in runs too short for the hardware to foresee

# For one of each
LAYER_STEP_SECONDS = 4.5e-6  # a job, in the interpreter
LAYER_PACKING_SECONDS = 3.9e-6  # likewise, while the other threads wait
WINOGRAD_PACKING_SECONDS = 5e-6  # more, for its own weights
LAYER_TASK_SECONDS = 240e-9
LAYER_PLANE_SECONDS = 27e-9  # to start copying a plane of a box
LAYER_ROW_SECONDS = 2.5e-9  # and a row of it, with its channels
FLATTENED_ROW_SECONDS = 0.42e-9  # or a row of one channel
LAYER_ELEMENT_SECONDS = 0.16e-9  # to move an element that is no part of a vector
LAYER_SCATTER_SECONDS = 0.13e-9  # more, to write it
FLATTENED_ELEMENT_SECONDS = 0.21e-9
LAYER_RUN_SECONDS = 0.48e-9  # to start on a run of adjacent elements
LAYER_GAP_SECONDS = 0.13e-9  # to give an output its bias beforehand
LAYER_ENTRY_SECONDS = 2e-9  # of the Toeplitz matrix
PER_CHANNEL_PLANE_SECONDS = 0.2e-6  # to start on one more plane of a correlation
WINOGRAD_CHECK_SECONDS = 0.58e-9  # to estimate the error from one pixel of a tile, for one group
WINOGRAD_SPILL_SECONDS = 0.05e-9  # a byte of points, each time that they double beyond the L2 cache
FLATTENED_SHORTEST_TASK_SECONDS, FLATTENED_LONGEST_TASK_SECONDS = 4e-6, 1e-3

# For one vector of sums, and for each of its terms
DENSE_TILE_FMAS, DENSE_TERM_FMAS, DENSE_NARROW_TERM_FMAS = 6.4, 1.03, 1.4
SLIDING_TILE_FMAS, SLIDING_TERM_FMAS = 9.6, 1.3
FLATTENED_TILE_FMAS, FLATTENED_TERM_FMAS = 1.7, 0.93
FLATTENED_PASS_FMAS = 20  # to start a tile
FLATTENED_LINE_FMAS = 5.5  # for a cache line of weights from the L2 cache

IN_PLACE_SHARE = 0.35  # of the time of a copy, for what a layer reads or writes where it lies
FLATTENED_OVERLAP_LOSS = 0.36  # of a tile's loads or its products, what the others do not hide
MASKED_TILE_LOSS = 0.39  # what masking the padding adds to a sliding tile
NUMPY_PACKING_LOSS = 3  # it gathers element by element, and on one thread
LAYER_STRAGGLING_SHARE = 0.1  # of a task, by which one thread ends after the others
WINOGRAD_PRODUCT_LOSS = 1.1  # since the product of one point has few rows
WINOGRAD_SHORT_TILE_LOSS = 0.3  # the rows that the last register tile of a product wastes

# (end of layers)

# Matrices and graphs
MATRIX_BYTE_SECONDS = 0.06e-9  # to write im2col's matrix or a Toeplitz one
MATRIX_TASK_SECONDS = 200e-6  # the longest task
BORDER_TAP_SECONDS = 4e-9  # to count the entries of a Toeplitz row that a boundary folds
COL2IM_ENTRY_SECONDS = 0.5e-9
ADJOINT_PHASE_SECONDS = 3e-6  # in each pass of Aᵀ y over the extended input: for a correlation,
ADJOINT_POSITION_SECONDS = 0.8e-9  # and for a position
ADJOINT_TAP_SECONDS = 0.04e-9
GRAPH_CLAIM_SECONDS = 0.2e-6  # to take a task and find its rows
GRAPH_ROW_SECONDS = 6e-9  # of CSR: the branch that ends a row is mispredicted
GRAPH_ENTRY_SECONDS = 1e-9  # in any pass over the entries that stays in the caches
GRAPH_FETCH_SECONDS = 3e-9  # for a cache line or an entry at a scattered place in memory
GRAPH_SCATTER_SECONDS = 1.5e-9  # to add an entry, or a part's sums, to a row
GRAPH_SOFTMAX_SECONDS = 4e-9  # for an entry and a vector of heads
GRAPH_BYTE_SECONDS = 0.1e-9  # to write to fresh memory
GRAPH_STORING_SECONDS = 2e-6  # to make room for X W, and for one more job
GRAPH_HUB_SECONDS = 300e-6  # ten times what it costs to give a long row a job of its own
GRAPH_LISTING_SECONDS = 40e-6  # to list the non-zeros of a dense matrix: once,
GRAPH_SCANNED_SECONDS = 0.3e-9  # for each element,
GRAPH_FOUND_SECONDS = 25e-9  # and for each that is found
GRAPH_COLUMN_TERM_SECONDS = 0.2e-9  # in X W, for a term of a sum of X's columns
GRAPH_NARROW_TERM_FMAS = 1.5  # in X W, for a term of a tile that is one vector wide
GRAPH_TILE_ROW_FMAS = 6  # to find a row of a tile, and to store it
GRAPH_LANE_SUM_FMAS = 6  # to add up the lanes of a dot product

# (end of matrices and graphs)

# `accelerate()` serves a call where SciPy would take longer than one of these two.
SERVING_SECONDS = 15e-6  # our checks and a small call, with room to earn back its class's plan
PLANNING_SECONDS = 600e-6  # for a call that plans for each new shape or sigma
LEAST_SERVED_SAMPLES = 256
SCIPY_NDIMAGE_PRODUCT_SECONDS = 0.45e-9
SCIPY_PASS_SAMPLE_SECONDS = 5e-9  # for each axis of a filter that it runs in passes
SCIPY_2D_PRODUCT_SECONDS = 2e-9  # in `convolve2d`
SCIPY_ND_PRODUCT_SECONDS = 15e-9  # in `convolve`, beyond one dimension,
NUMPY_PRODUCT_SECONDS = 0.1e-9  # and in one,
NUMPY_OUTPUT_SECONDS = 1e-9  # besides this for each output
SCIPY_FFT_SECONDS = 25e-6
SCIPY_FFT_SAMPLE_SECONDS = 10e-9
