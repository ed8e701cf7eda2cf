"""The operations that suites can name. Each module here lists its own in `OPERATIONS`."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from ..operation import Operation


@cache
def operations() -> dict[str, Operation]:
    modules = (import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__))
    return {operation.name: operation for module in modules for operation in module.OPERATIONS}
