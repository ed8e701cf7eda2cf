"""Telling what an old commit lacks, which asv skips, from what it does wrong, which fails."""

from contextlib import contextmanager

# The library's refusal of a method that it has never heard of, in SciPy's words.
_UNKNOWN_METHOD = "Acceptable method flags"


@contextmanager
def skipping_what_is_lacking():
    try:
        yield
    except AttributeError as error:
        if not getattr(error.obj, "__name__", "").startswith("fastconv"):
            raise
        raise NotImplementedError(error) from error
    except ValueError as error:
        if _UNKNOWN_METHOD not in str(error):
            raise
        raise NotImplementedError(error) from error
