"""Structures that kernels take by address.

A tuple of thirty arrays is two hundred machine words, copied at each call and unpacked by each
Python wrapper. That is slow to run and slower to compile. A `Pinned` structure is one word.
"""

import functools
import hashlib
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype
from numba.core import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)
from numba.np.arrayobj import populate_array

from surefit._runtime.compiling import first_address

_WORD = ir.IntType(64)


class Pinned:
    """A base for frozen dataclasses of ints, floats, C-ordered arrays and other `Pinned`.

    Kernels read its fields by name, and may write inside its arrays. It must outlive their calls.
    """

    address: int

    def __post_init__(self) -> None:
        words: list[int] = []
        kinds: list[Any] = []
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                if not value.flags.c_contiguous:
                    raise TypeError(f"{type(self).__name__}.{name} is not in C order.")
                words += (first_address(value), *value.shape)
                kinds.append((value.dtype, value.ndim))
            elif isinstance(value, Pinned):
                words.append(value.address)
                kinds.append(vars(value)["_numba_type_"])
            elif isinstance(value, float):
                words.append(int(np.float64(value).view(np.int64)))
                kinds.append(types.float64)
            else:
                words.append(value)
                kinds.append(types.int64)
        kind = _type_of(type(self).__name__, tuple(vars(self)), tuple(kinds))
        memory = np.array(words, np.int64)
        vars(self).update(_numba_type_=kind, _memory=memory, address=first_address(memory))


class _PinnedType(types.Type):
    def __init__(self, name: str, fields: dict[str, tuple[int, Any]]) -> None:
        self.fields = fields  # each one's first word and type
        super().__init__(f"{name}_{hashlib.sha256(repr(fields).encode()).hexdigest()[:16]}")


@functools.cache
def _type_of(name: str, field_names: tuple[str, ...], kinds: tuple[Any, ...]) -> _PinnedType:
    fields, word = {}, 0
    for field, kind in zip(field_names, kinds, strict=True):
        if isinstance(kind, tuple):
            kind = types.Array(from_dtype(kind[0]), kind[1], "C")
        fields[field] = word, kind
        word += 1 + getattr(kind, "ndim", 0)
    return _PinnedType(name, fields)


register_model(_PinnedType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _WORD))


class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _PinnedType

    def generic_resolve(self, kind: _PinnedType, name: str) -> Any:
        return types.int64 if name == "address" else kind.fields.get(name, (0, None))[1]


def _unbox(kind: _PinnedType, value: Any, boxing: Any) -> Any:
    address = boxing.pyapi.object_getattr_string(value, "address")
    word = boxing.pyapi.long_as_longlong(address)
    boxing.pyapi.decref(address)
    return NativeValue(word)


def _field(context: Any, builder: Any, kind: _PinnedType, address: Any, name: str) -> Any:
    if name == "address":
        return address
    first, field_type = kind.fields[name]

    def word(position: int) -> Any:
        start = builder.inttoptr(address, _WORD.as_pointer())
        loaded = builder.load(builder.gep(start, [_WORD(first + position)]))
        loaded.set_metadata("invariant.load", builder.module.add_metadata([]))
        return loaded

    if field_type == types.float64:
        return builder.bitcast(word(0), ir.DoubleType())
    if not isinstance(field_type, types.Array):
        return word(0)
    array = context.make_array(field_type)(context, builder)
    shape = [word(1 + axis) for axis in range(field_type.ndim)]
    strides = [_WORD(context.get_abi_sizeof(context.get_data_type(field_type.dtype)))]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    populate_array(
        array, builder.inttoptr(word(0), array.data.type), shape, strides, strides[-1], None
    )
    return array._getvalue()


def _at_address(_: Any, address: Any, example: Any) -> Any:
    return example(types.int64, example), lambda context, builder, signature, args: args[0]


infer_getattr(_Fields)
unbox(_PinnedType)(_unbox)
lower_getattr_generic(_PinnedType)(_field)
at_address = intrinsic(_at_address)  # the structure at an address, of the same type as `example`
