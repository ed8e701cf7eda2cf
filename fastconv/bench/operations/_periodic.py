"""Inputs too large to check on the host: a small picture, repeated.

The result then repeats too, away from its borders. Folding it by the period, into the least and
the greatest of the outputs that should be equal, checks every output against a small reference.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..accuracy import Accuracy, Check

PERIOD = 61, 67  # primes, so that no tile or warp lines up with them


@dataclass(frozen=True, kw_only=True)
class Periodic:
    tile: np.ndarray
    shape: tuple[int, ...]
    margins: tuple[int, ...]  # the outputs at each end that a border can reach

    @property
    def dropped(self) -> list[int]:
        """The periods that folding takes out of each axis."""
        axes = zip(self.shape, self.margins, PERIOD, strict=True)
        return [max(0, (size - 3 * margin) // period - 1) for size, margin, period in axes]

    def expand(self, library: Any) -> Any:
        """The whole input, as an array of NumPy or CuPy."""
        rows, columns = (library.arange(n) % p for n, p in zip(self.shape, PERIOD, strict=True))
        return library.asarray(self.tile)[:, columns][rows]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.expand(np), dtype)

    def shortened(self) -> np.ndarray:
        """The input whose result has the shape of the folded one."""
        shape = tuple(np.subtract(self.shape, np.multiply(self.dropped, PERIOD)))
        return Periodic(tile=self.tile, shape=shape, margins=self.margins).expand(np)

    def fold(self, result: Any) -> tuple[Any, Any]:
        """The least and the greatest outputs. NumPy's functions hand CuPy's arrays to CuPy."""

        def folded(array: Any, reduce: Any) -> Any:
            for margin, period, dropped in zip(self.margins, PERIOD, self.dropped, strict=True):
                if dropped:
                    head, stop = array[:margin], margin + (dropped + 1) * period
                    body = array[margin:stop].reshape(-1, period, *array.shape[1:])
                    array = np.concatenate([head, reduce(body, axis=0), array[stop:]])
                array = array.swapaxes(0, 1)
            return array

        return folded(result, np.min), folded(result, np.max)


@dataclass(frozen=True, kw_only=True)
class FoldedCheck:
    """Takes what `Periodic.fold` gave, or a whole result of `shape`."""

    source: Periodic
    shape: tuple[int, ...]
    short: Check

    def __call__(self, result: Any) -> Accuracy:
        if not isinstance(result, tuple):
            if np.size(result) != np.prod(self.shape):
                return Accuracy.faulty(f"the result has shape {np.shape(result)}")
            result = self.source.fold(np.reshape(result, self.shape))
        flat = (r.reshape(-1, r.shape[-1]) if r.ndim > 2 else r for r in result)
        # Folding loses an output's place.
        return Accuracy.worst(*map(self.short, flat)).placed(lambda *_: ())
