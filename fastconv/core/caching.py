"""Caches for what follows from shapes, dtypes and options, under one budget in bytes.

A hit runs `functools.lru_cache` alone. Whatever is built is charged to one account, and when that
passes the budget all caches are emptied together, since their entries keep each other alive.
There is no lock for a thread to wait on, or for a forked child to inherit.
"""

import contextlib
import functools
import marshal
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from fastconv.core.float_mode import lasting
from fastconv.core.options import are_values, frozen

Built = TypeVar("Built")
BUDGET_BYTES = 64_000_000
ENTRY_BYTES = 4000  # allows for the small Python objects of an entry, which are not measured
_BY_VALUE = 2  # the last format of `marshal` whose bytes do not depend on objects' identities
_CONTAINERS = (np.ndarray, tuple, list, dict)
_FLOATS, _SEVERAL_NUMBERS = (float, np.floating), (tuple, complex, np.complexfloating)

_caches: list[Any] = []
_charged = 0  # bytes, ever
_charged_when_empty = 0


def clear() -> None:
    global _charged_when_empty
    _charged_when_empty = _charged
    for cache in _caches:
        cache.cache_clear()


def charge(nbytes: int) -> None:
    """Count memory that a cache may come to hold."""
    global _charged
    if _charged - _charged_when_empty + nbytes > BUDGET_BYTES:
        clear()
    _charged += nbytes


def held_bytes(value: Any) -> int:
    """The size of an array, or of a tuple, list or dictionary with all such things inside it."""
    sizes, waiting = {}, [value]
    for item in waiting:
        if isinstance(item, np.ndarray):
            whole = item.base if isinstance(item.base, np.ndarray) else item
            sizes[id(whole)] = whole.nbytes
        elif isinstance(item, _CONTAINERS) and id(item) not in sizes:
            sizes[id(item)] = sys.getsizeof(item)
            waiting += item.values() if isinstance(item, dict) else item
    return sum(sizes.values())


def cached(build: Callable[..., Built], typed: bool = False) -> Callable[..., Built]:
    """For arguments that cannot change. An object that keeps large arrays has to `charge` them."""

    @functools.wraps(build, updated=())
    def build_and_charge(*arguments: Any, **options: Any) -> Built:
        built = lasting(build, *arguments, **options)
        charge(ENTRY_BYTES + (held_bytes(built) if isinstance(built, _CONTAINERS) else 0))
        return built

    cache = functools.lru_cache(None, typed)(build_and_charge)
    _caches.append(cache)
    return functools.update_wrapper(cache, build, updated=())


cached_by_type = functools.partial(cached, typed=True)  # tells 1 from 1.0 and True


class Memo(dict):
    """A dictionary in a cached entry, which calls fill with arrays."""

    nbytes, _charged_when_measured = 0, -1

    def settle(self) -> None:
        """Charge its growth. It grows with new plans, so it is measured only after one is built."""
        if self._charged_when_measured != _charged:
            before, self.nbytes = self.nbytes, held_bytes(self)
            charge(max(0, self.nbytes - before))
            self._charged_when_measured = _charged


def _has_equals(value: Any) -> bool:
    """Whether another value of its type can equal it: (1, 2) and (1.0, 2), or 0.0 and -0.0."""
    return isinstance(value, _SEVERAL_NUMBERS) or (isinstance(value, _FLOATS) and value == 0)


def _require_values(options: tuple) -> None:
    if not are_values(options):
        raise TypeError("an option that can change cannot be a key")


def cached_by_options(build: Callable[..., Built]) -> Callable[[tuple, tuple], Built]:
    """`find(layouts, options)`, which caches `build(*layouts, *options)`.

    The options are whatever a user passed. `build` gets their values, and nothing that could
    change in place is ever a key.
    """

    def build_quietly(layouts: tuple, *options: Any) -> Built:
        with np.errstate(all="ignore"):
            return build(*layouts, *options)

    @cached_by_type
    def by_equality(layouts: tuple, *options: Any) -> tuple[Built, tuple]:
        _require_values(options)
        doubtful = [
            (number, value, marshal.dumps(value, _BY_VALUE))
            for number, value in enumerate(options)
            if _has_equals(value)
        ]
        return build_quietly(layouts, *options), tuple(doubtful)

    @cached_by_type
    def by_spelling(_: bytes, layouts: tuple, *options: Any) -> Built:
        _require_values(options)
        return build_quietly(layouts, *options)

    def find(layouts: tuple, options: tuple) -> Built:
        try:
            built, doubtful = by_equality(*(layouts,) + options)  # noqa: RUF005 (this join is quicker)
            if not doubtful:
                return built
            for number, known, spelling in doubtful:
                value = options[number]
                if value is not known and marshal.dumps(value, _BY_VALUE) != spelling:
                    break
            else:
                return built
        except (TypeError, ValueError):
            pass  # no plain values; an error of `build` itself comes again below
        values = list(map(frozen, options))
        with contextlib.suppress(TypeError, ValueError):
            numbers = [value for value in values if type(value) in (tuple, float, complex)]
            return by_spelling(marshal.dumps(numbers, _BY_VALUE), layouts, *values)
        return build_quietly(layouts, *values)

    return find


class once:
    """`functools.cached_property` without Python 3.11's lock, which a forked child can inherit."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, _: Any = None) -> Any:
        value = lasting(self._compute, instance)
        setattr(instance, self._compute.__name__, value)
        return value
