import itertools
import math

import numpy as np
import pytest

from fastconv.core import slabs
from fastconv.core.boundary import source_index
from fastconv.core.geometry import Axis, make_geometry


def windows(axis, samples, outputs):
    """The sample under each tap of each output; None for the fill value."""
    indices = (
        source_index(axis.position(output, tap), axis.size, axis.boundary)
        for output in outputs
        for tap in range(axis.taps)
    )
    return [samples[index] if index >= 0 else None for index in indices]


@pytest.mark.parametrize("boundary", range(5))
def test_a_selection_reads_the_same_samples_as_the_whole_axis(boundary):
    options = (1, 2, 7), (1, 2, 4), (-1, 0, 2, 9), (-1, 0, 3, 9), [boundary], (1, 3), (1, 2)
    for axis in itertools.starmap(Axis, itertools.product(*options)):
        whole = list(range(axis.size))
        for first, stop in itertools.combinations(range(axis.outputs + 1), 2):
            part = slabs.select(axis, first, stop)
            samples = [sample for run in part.samples for sample in whole[run]]
            assert (part.axis.size, part.axis.outputs) == (len(samples), stop - first)
            assert windows(part.axis, samples, range(stop - first)) == windows(
                axis, whole, range(first, stop)
            )


@pytest.mark.parametrize("boundary", ["fill", "wrap", "nearest", "symm", "mirror"])
@pytest.mark.parametrize(
    ("shape", "kernel", "stride"),
    [
        ((20_000, 20_000), (5, 5), 1),
        ((2, 2**30 + 8), (1, 2), 1),
        ((500, 500, 500), (9, 9, 9), 1),
        ((10**5, 28, 28), (1, 3, 3), 1),
        ((20_000, 20_000), (3, 3), 8),
    ],
)
def test_slabs_cover_the_outputs_with_few_samples_each(shape, kernel, stride, boundary):
    geometry = make_geometry(shape, kernel, mode="same", boundary=boundary, stride=stride)
    parts = [slab.geometry for slab in slabs.slabs(geometry)]
    samples = [math.prod(part.input_shape) for part in parts]
    assert sum(part.outputs for part in parts) == geometry.outputs
    assert max(samples) <= 2 * slabs.SLAB_SAMPLES
    assert sum(samples) <= 2 * math.prod(shape)


def test_a_region_that_does_not_wrap_is_a_view():
    x = np.arange(20.0).reshape(4, 5)
    geometry = make_geometry(x.shape, (3, 3), mode="same", boundary="symm")
    samples = slabs.Slab.of(
        [slabs.select(geometry[0], 0, 1), slabs.select(geometry[1], 2, 4)]
    ).samples(x)
    assert np.shares_memory(samples, x)
    assert samples.tolist() == x[:2, 1:].tolist()
