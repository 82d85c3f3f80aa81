"""How the kernels are compiled, and for which CPU."""

import pickle
import warnings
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
# Pasted into its caller before compiling. For a wrapper, which would compile its routines again.
pasted: Any = numba.njit(inline="always", **_INTERNAL)
routine: Any = numba.njit(**_INTERNAL)
intrinsic: Any = extending.intrinsic  # its stub describes the definition, not the call

_asked: str | None = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURES = (codegen.get_host_cpu_features() if _asked is None else _asked).split(",")


def cpu_has(feature: str) -> bool:
    """Whether the CPU that numba compiles for has this feature, by LLVM's name for it."""
    return f"+{feature}" in _FEATURES


def callback(function: Callable[[Any], None]) -> Any:
    """`function(int64 pointer)` as a C function, from numba's cache if it is there."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        raise ValueError("The packed runner needs numba: unset NUMBA_DISABLE_JIT, or use 'stock'.")
    # numba watches only the function's own file, so the others go into the cached name. So does
    # the CPU: unlike machines that share a folder could otherwise write to the same file.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    version = zlib.crc32(sources + ",".join(_FEATURES).encode())
    function.__qualname__ = f"{function.__name__}_{version:x}"
    signature = types.void(types.CPointer(types.int64))
    try:
        return numba.cfunc(signature, cache=True, **_OPTIONS)(function)
    except (RuntimeError, OSError, EOFError, pickle.UnpicklingError) as error:
        warnings.warn(
            f"numba cannot use its cache ({error}), so every start compiles skimqa's kernels. "
            "Set NUMBA_CACHE_DIR to an empty folder that can be written to.",
            stacklevel=1,
        )
        return numba.cfunc(signature, **_OPTIONS)(function)
