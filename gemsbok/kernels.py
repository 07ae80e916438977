"""The one way that hot loops are compiled."""

import re
import sys
from collections.abc import Callable
from functools import cache
from inspect import getsource
from typing import Any, TypeVar, cast

import numba
import xxhash
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

F = TypeVar("F", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[F], F]:
    """Compile with Numba: cached on disk, and free of the GIL so threads run beside it."""

    def compiled(function: F) -> F:
        # Numba names cache files after the function, and notices changes to its own file only.
        function.__qualname__ += f"_{_imports_digest(function.__module__)}"
        return cast(F, numba.njit(**{"cache": True, "nogil": True, **options})(function))

    return compiled


@cache
def _imports_digest(module: str) -> str:
    """Of a module's source, and of all that it imports by name from its own distribution."""
    source, package = getsource(sys.modules[module]), module.partition(".")[0]
    imported = re.findall(rf"^from ({package}\.[\w.]+) import", source, re.MULTILINE)
    return xxhash.xxh32_hexdigest("".join([source, *map(_imports_digest, imported)]).encode())


def reads(kind: str, dimensions: int = 1) -> Any:
    """The type of an array that a kernel only reads, so that it takes mapped arrays too."""
    return numba.types.Array(getattr(numba.types, kind), dimensions, "C", readonly=True)


def writes(kind: str, dimensions: int = 1) -> Any:
    return numba.types.Array(getattr(numba.types, kind), dimensions, "C")


def typed(*arguments: Any) -> Callable[[F], F]:
    """A kernel for these types alone, ready once it is imported. Scalars are given by name."""
    signature = tuple(getattr(numba.types, a) if isinstance(a, str) else a for a in arguments)

    def compiled(function: F) -> F:
        dispatcher: Any = kernel()(function)
        dispatcher.compile(signature)
        dispatcher.disable_compile()
        return cast(F, dispatcher)

    return compiled


def emit_prefetch(builder: Any, pointer: Any) -> None:
    """In LLVM IR: start to load an address, to read it as data, into the nearest cache."""
    flag, address = ir.IntType(32), ir.IntType(8).as_pointer()
    kind = ir.FunctionType(ir.VoidType(), [address, flag, flag, flag])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(pointer, address), flag(0), flag(3), flag(1)])


def _prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to load the element at a flat `offset`. Harmless outside the array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start = context.make_array(array)(context, builder, arguments[0]).data
        emit_prefetch(builder, builder.gep(start, [arguments[1]]))

    return numba.types.void(array, numba.types.intp), generate


prefetch = intrinsic(_prefetch)
