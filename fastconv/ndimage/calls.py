"""One call of an ndimage function: finds its design, once for each kind of call, and runs it."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastconv.core import dtypes
from fastconv.core.arrays import checked_dtype
from fastconv.core.caching import Memo
from fastconv.core.first_use import load
from fastconv.core.geometry import flag
from fastconv.core.masks import is_lazy
from fastconv.core.workers import checked_workers
from fastconv.filters.by_class import Shape, finder
from fastconv.filters.containers import are_in_memory, as_input, deliver, filter_eagerly
from fastconv.filters.omit_nan import Omission, omits_nan
from fastconv.ndimage import filters, sigmas
from fastconv.ndimage.arguments import NAMES_OF_DTYPES, checked_output
from fastconv.ndimage.chains import Combination, Design, Request

# For a complex result these refuse a real dtype as `output`, which the others promote.
_STRICT = frozenset(
    {filters.gaussian, filters.gaussian_derivatives, filters.edges, filters.laplace}
)


def _plan(
    shape: Shape,
    design: Callable[..., Design],
    source: np.dtype,
    forms: tuple[Any, tuple],
    cval: Any,
    method: str,
    accuracy: str,
    clip: Any,
    nan: Any,
    *options: Any,
) -> tuple[Any, Any, Memo | None]:
    """The operation, its own weights if it has any, and a memo for their packed form.

    `forms` are `output`, and the shape and dtype of the caller's weights if there are any.
    """
    output, given = forms
    if shared := sigmas.shared_options(design, options):
        common = cval, method, accuracy, clip, nan
        with contextlib.suppress(RuntimeError):  # a refusal must name the caller's own sigma
            operation, lines, _ = _find((shape, design, source, forms), (*common, *shared))
            if own := sigmas.own_weights(design, options, len(shape), lines):
                return operation, own, Memo()
    complex_weights = bool(given) and given[1].kind == "c"
    source = checked_dtype("input", source)
    if output is None:
        result = np.promote_types(source, np.complex64 if complex_weights else source)
        result = result.newbyteorder("=")
    else:
        result, _ = checked_output(output, shape, False, False)
    if np.iscomplexobj(cval) and source.kind != "c":
        raise (ValueError if complex_weights else TypeError)(
            f"Cannot provide a complex-valued cval when the input is real; cval is {cval!r}"
        )
    cval = dtypes.checked_fill(cval, np.dtype(complex), True, "cval")
    if accuracy not in ("window", "double"):
        raise ValueError(f"accuracy must be 'window' or 'double', not {accuracy!r}")
    request = Request(shape, source, result, cval, method, accuracy == "double", flag("clip", clip))
    operation, weights = design(request, *given, *options)
    if omits_nan(nan):
        filters.refuse_derivatives(design, options)
        build = functools.partial(_like, design, request, given, options)
        operation = Omission(operation, given[1] if given else dtypes.FLOAT64, build)
    return operation, weights, None if weights is None else Memo()


def _like(
    design: Callable[..., Design],
    request: Request,
    given: tuple,
    options: tuple,
    source: np.dtype,
    kernel: np.dtype,
    **changes: Any,
) -> Any:
    """The same filter for other dtypes, as `Omission` asks for it."""
    request = request._replace(source=source, cval=changes.pop("fill", request.cval), **changes)
    return design(request, *(given and (given[0], kernel)), *options).operation


def _widen(plan: tuple) -> tuple[tuple, Shape | None]:
    operation, *others = plan
    return (operation.widened, *others), operation.widened.least


_find_by_class, _find = finder(_plan, _widen)


def run(
    design: Callable[..., Design],
    input: Any,
    given: Any,
    output: Any,
    workers: int | None,
    options: tuple,
) -> Any:
    """`given` are the caller's weights, or None. `options` start with those of `_plan`."""
    x, in_memory = input, True
    if type(x) is not np.ndarray or not (given is None or type(given) is np.ndarray):
        x = as_input("input", input, options[4] == "omit")
        in_memory = are_in_memory(x, given)
    out = None
    if output is not None:
        is_complex = x.dtype.kind == "c" or (given is not None and given.dtype.kind == "c")
        if is_complex or not isinstance(output, NAMES_OF_DTYPES):  # `_plan` checks the rest, once
            output, out = checked_output(output, x.shape, is_complex, design not in _STRICT)
            in_memory = in_memory and (out is None or isinstance(out, np.ndarray))
    forms = output, () if given is None else (given.shape, given.dtype)
    if in_memory:
        operation, weights, memo = _find_by_class(x.shape, design, x.dtype, forms, options)
    else:
        operation, weights, memo = _find((x.shape, design, x.dtype, forms), options)
    weights = given if weights is None else weights
    workers = workers if workers is None else checked_workers(workers)
    if not in_memory:
        return _on_containers(operation, input, x, weights, out, workers)
    result = operation(x, weights, out, workers, memo)
    if memo is not None:
        memo.settle()
    return result


def _on_containers(
    operation: Any, source: Any, x: Any, weights: Any, out: Any, workers: int | None
) -> Any:
    lazy, masks = is_lazy(x) or is_lazy(weights), isinstance(operation, Omission)
    if masks and not is_lazy(weights):
        operation.shares(weights)  # refuses them now, if it would later

    def compute(target: Any) -> Any:
        apply = _lazily if lazy else functools.partial(filter_eagerly, out=target)
        return apply(operation, x, weights, workers=workers, masks=masks)

    return deliver(compute, lazy, source, out, x.shape, "output")


def _lazily(operation: Any, x: Any, weights: Any, workers: int | None, masks: bool) -> Any:
    filter_chunks = load("fastconv.filters.dask_arrays").filter_chunks
    if not isinstance(operation, Combination) or operation.shares_geometry:
        return filter_chunks(operation, x, weights, workers, masks)
    first, *others = (
        filter_chunks(term, x, factors, workers)
        for term, factors in zip(operation.terms, weights, strict=True)
    )
    combine = functools.partial(operation.combine_chunks, workers=workers or 1)
    return first.map_blocks(combine, *others, meta=np.empty((0,) * x.ndim, operation.dtype))
