"""How the kernels are compiled, and for which CPU."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba import extending, types
from numba.core import codegen

# Sums may be reordered so that they vectorise. The order depends only on the length of a row.
_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy"}
_INTERNAL: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_OPTIONS}
inline: Any = numba.njit(forceinline=True, **_INTERNAL)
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
