"""How the kernels are compiled, and for which CPU."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba import extending, types
from numba.core import codegen

# With leave to reorder arithmetic, a kernel's first run and its cached runs would round apart.
_EXACT_ORDER = {"contract", "nnan", "ninf", "nsz"}
# Kernels allocate nothing, so they do without numba's reference counts, which spoil inner loops.
_OPTIONS: dict[str, Any] = {"fastmath": _EXACT_ORDER, "error_model": "numpy", "_nrt": False}
_INTERNAL: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_OPTIONS}
inline: Any = numba.njit(forceinline=True, **_INTERNAL)
_COUNTED: dict[str, Any] = _INTERNAL | {"_nrt": True}
inline_view: Any = numba.njit(forceinline=True, **_COUNTED)  # only these may return an array
routine: Any = numba.njit(**_INTERNAL)
intrinsic: Any = extending.intrinsic  # its stub describes the definition, not the call

_asked: str | None = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURES = (codegen.get_host_cpu_features() if _asked is None else _asked).split(",")


def cpu_has(feature: str) -> bool:
    """Whether the CPU that numba compiles for has this feature, by LLVM's name for it."""
    return f"+{feature}" in _FEATURES


def callback(function: Callable[[Any], None]) -> Any:
    """`function(int64 pointer)` as a C function, from numba's cache if it is there."""
    # numba watches only the function's own file, so the others go into the cached name.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    function.__qualname__ += f"_{zlib.crc32(sources):x}"
    signature = types.void(types.CPointer(types.int64))
    try:
        return numba.cfunc(signature, cache=True, **_OPTIONS)(function)
    except RuntimeError:  # numba found no writable folder for its cache
        return numba.cfunc(signature, **_OPTIONS)(function)
