"""A routine's annotations as Numba types, and the check of each call against them."""

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Generic,
    TypeAlias,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
)

import numpy as np
from numba import types
from numba.extending import models, register_model

from fastconv.cpu.runtime.numba_internals import TypingError, register_function
from fastconv.cpu.runtime.pointer import WORD, PointerTo, PointerType

Prototype = TypeVar("Prototype")
Dtypes: TypeAlias = dict[str, np.dtype]  # for Real and its like

field_types = functools.cache(functools.partial(get_type_hints, include_extras=True))


class AddressOf(Generic[Prototype]):
    """In annotations: `Address[f]` is a routine that is chosen at run time, or 0 for none.

    It takes the arguments of `f`: another routine, or a plain function that only states them.
    """


if TYPE_CHECKING:
    Address: TypeAlias = AddressOf[Prototype] | Any
else:
    Address = AddressOf


class AddressType(types.Type):
    def __init__(self, prototype: Callable) -> None:
        self.prototype = prototype
        super().__init__(f"Address[{prototype.__name__}]")

    @property
    def key(self) -> Any:
        return self.prototype


@register_model(AddressType)
class _AddressModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: AddressType) -> None:
        super().__init__(manager, numba_type, WORD)


for _test, _comparison in (bool, "!="), (operator.not_, "=="):
    register_function(
        _test,
        types.boolean,
        lambda _, builder, __, args, sign=_comparison: builder.icmp_signed(sign, *args, WORD(0)),
        (AddressType,),
    )


def prototype_of(annotation: Any) -> Callable | None:
    """The function in `Address[...]`, or None for any other annotation."""
    return inspect.unwrap(get_args(annotation)[0]) if get_origin(annotation) is AddressOf else None


def target_of(annotation: Any) -> Any:
    """What `Pointer[...]` points at, or None for any other annotation."""
    return get_args(annotation)[0] if get_origin(annotation) is PointerTo else None


def is_record(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, tuple)


def parameters(function: Callable) -> dict[str, Any]:
    return {name: kind for name, kind in field_types(function).items() if name != "return"}


def numba_type(annotation: Any, dtypes: Dtypes) -> types.Type:
    if annotation in (int, float):
        return types.int64 if annotation is int else types.float64
    if prototype := prototype_of(annotation):
        return AddressType(prototype)
    if is_record(annotation):
        fields = [numba_type(field, dtypes) for field in field_types(annotation).values()]
        return types.BaseTuple.from_types(fields, annotation)
    target = target_of(annotation)
    if get_origin(target) is Annotated:
        return PointerType(dtypes[target.__metadata__[0]])
    if target is Any:  # only passed on, to a routine that knows what it points at
        return PointerType(np.dtype(np.uint8))
    if target_of(target) or prototype_of(target) or is_record(target):
        return PointerType(numba_type(target, dtypes))
    return PointerType(np.dtype(np.int64 if target is int else target))


def _matches(annotation: Any, kind: types.Type, dtypes: Dtypes) -> bool:
    """Whether a value of this type suits the annotation. Adds the dtypes that it settles."""
    if is_record(annotation):
        fields = field_types(annotation).values()
        return getattr(kind, "instance_class", None) is annotation and all(
            _matches(*pair, dtypes) for pair in zip(fields, kind.types, strict=True)
        )
    target = target_of(annotation)
    if target and not isinstance(kind, PointerType):
        return False
    if get_origin(target) is Annotated:
        name = target.__metadata__[0]
        return kind.dtype is not None and dtypes.setdefault(name, kind.dtype) == kind.dtype
    if is_record(target) or target_of(target):
        return _matches(target, kind.element, dtypes)
    return target is Any or types.unliteral(kind) == numba_type(annotation, dtypes)


def checked_call(function: Callable, kinds: Sequence[types.Type]) -> tuple[list, Dtypes]:
    """The types as which to pass these arguments, and the dtypes that they choose."""
    expected, passed, dtypes = parameters(function), [], Dtypes()
    if len(kinds) != len(expected):
        raise TypingError(f"{function.__name__} takes {len(expected)} arguments, not {len(kinds)}")
    for (name, annotation), kind in zip(expected.items(), kinds, strict=True):
        is_whole = isinstance(kind, types.Integer | types.Boolean)
        if annotation in (int, float) and (
            is_whole or (isinstance(kind, types.Float) and annotation is float)
        ):
            kind = numba_type(annotation, dtypes)
        if not _matches(annotation, kind, dtypes):
            raise TypingError(f"{function.__name__} takes {annotation} for {name}, not {kind}")
        passed.append(kind)
    return passed, dtypes


@functools.cache
def serves_as(function: Callable, prototype: Callable) -> bool:
    """Whether it takes the prototype's arguments. A pointer may be more exact than there."""

    def suits(own: Any, stated: Any) -> bool:
        target, wanted = target_of(own), target_of(stated)
        is_any_number = Annotated in (get_origin(target), get_origin(wanted))
        is_looser = Any in (target, wanted) or (is_any_number and not is_record(target))
        return own == stated or bool(target and wanted and is_looser)

    own, stated = parameters(function).values(), parameters(prototype).values()
    return len(own) == len(stated) and all(map(suits, own, stated))
