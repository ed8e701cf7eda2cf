from typing import NamedTuple

import numpy as np
import pytest

from fastconv.cpu.products import dense
from fastconv.cpu.runtime import Operand, Pointer, Real, routine
from fastconv.cpu.runtime.job import Job

FLOAT32 = np.dtype(np.float32)


class Task(NamedTuple):
    product: Pointer[dense.Product]
    source: Pointer[Real]
    packed: Pointer[Real]
    target: Pointer[Real]
    rows: int
    columns: int


@routine
def run_product(task: Pointer[Task], _: int) -> int:
    t = task[0]
    return dense.multiply(t.product, t.source, t.packed, t.target, t.rows, t.columns)


def packed(w):
    widths = dense.panel_widths(w.shape[1], FLOAT32)
    padded = np.pad(w, [(0, 0), (0, sum(widths) - w.shape[1])])
    return np.concatenate([panel.ravel() for panel in np.split(padded, np.cumsum(widths), axis=1)])


def product_with_a_spare_column(x, w):
    (rows, depth), columns = x.shape, w.shape[1]
    y = np.full((rows, columns + 1), 7, FLOAT32)
    product = dense.describe_matrices(FLOAT32, w.shape, depth, columns + 1, rows)
    operands = map(Operand, range(3))
    task = Task(product, *operands, rows, columns)
    Job(run_product.compile(Real=FLOAT32), task, 1, 0)(1, x, packed(w), y)
    return y


@pytest.mark.parametrize("depth", [0, 1, 7, 2 * dense.USUAL_SUMS.terms + 1])
def test_every_remainder_of_rows_and_columns(depth):
    rng = np.random.default_rng(depth)
    for rows in range(1, 21):
        for columns in (1, 8, 13, 16, 24, 41, 67):
            x = rng.integers(-9, 9, (rows, depth)).astype(FLOAT32)
            w = rng.integers(-9, 9, (depth, columns)).astype(FLOAT32)
            y = product_with_a_spare_column(x, w)
            np.testing.assert_array_equal(y, np.column_stack([x @ w, np.full(rows, 7)]))


def test_millions_of_equal_terms_keep_the_bound():
    depth = 3_000_000
    y = product_with_a_spare_column(np.full((1, depth), 0.1, FLOAT32), np.ones((depth, 1), FLOAT32))
    assert y[0, 0] == pytest.approx(depth * float(np.float32(0.1)), rel=200 * 2.0**-23)
