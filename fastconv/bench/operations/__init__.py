"""The operations that suites can name. Each module here lists its own in `OPERATIONS`.

Modules whose names start with an underscore hold what several operations share.
"""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from ..operation import Operation


@cache
def operations() -> dict[str, Operation]:
    names = (module.name for module in iter_modules(__path__) if not module.name.startswith("_"))
    modules = (import_module(f"{__name__}.{name}") for name in names)
    return {operation.name: operation for module in modules for operation in module.OPERATIONS}
