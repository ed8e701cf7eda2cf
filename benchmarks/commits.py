"""Telling what an old commit lacks, which asv skips, from what it does wrong, which fails."""

from contextlib import contextmanager

# The library's refusal of a method that it has never heard of, in SciPy's words.
_UNKNOWN_METHOD = "Acceptable method flags"


@contextmanager
def skipping_what_is_lacking():
    try:
        yield
    except (AttributeError, ModuleNotFoundError, TypeError, ValueError) as error:
        if _is_lacking(error):
            raise NotImplementedError(error) from error
        raise


def _is_lacking(error):
    if isinstance(error, TypeError):
        return "unexpected keyword argument" in str(error)
    if isinstance(error, ValueError):
        return _UNKNOWN_METHOD in str(error)
    return str(error).startswith(("module 'fastconv", "No module named 'fastconv."))
